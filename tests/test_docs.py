"""The manual is true: its `console` blocks run as written, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LONG_TO_RUN = ("ci.md", "diagnosis.md", "emulation.md", "fuzzing.md", "reproducers.md")
NEED_A_LARGE_SDK = ("README.md", "tflite.md", "your-model.md")


def examples(page):
    """(command, exit code, lines that its output must hold), in order. `...` and `…` stand for any text.

    As in a shell, a command goes on in the lines that start with `> `.
    """
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            typed = re.match(r".*(\n> .*)*", example)[0]
            command, lines = typed.replace("\n> ", "\n"), example[len(typed) :].splitlines()
            exit_code = re.search(r"# exits (\d+)$", command)
            yield command, int(exit_code[1]) if exit_code else 0, lines


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.name in LONG_TO_RUN + NEED_A_LARGE_SDK), id=page.name)
        for page in PAGES
        if any(examples(page))
    ],
)
def test_examples_run_as_written(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "COLUMNS": "400"}
    for command, exit_code, lines in examples(page):
        done = subprocess.run(["bash", "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True)
        printed = done.stdout + done.stderr
        assert done.returncode == exit_code, f"{command}\n{printed}"
        for piece in (piece for line in lines for piece in re.split(r"\.\.\.|…", line)):
            assert " ".join(piece.split()) in " ".join(printed.split()), f"{command}\n{printed}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
