import os
import subprocess
import sys
import textwrap

import pytest

from benchmarks.recording import python_of


@pytest.fixture
def record(sdkdiff, tmp_path):
    """Records a script into `cases`, in the environment of a toolchain or else in our own."""

    def run(script, *arguments, on=None, flags=(), name="script.py", env=None, form="onnx"):
        python, variables = python_of(on, form) if on else (sys.executable, {})
        (tmp_path / name).write_text(textwrap.dedent(script))
        command = ("record", "--out", "cases", *flags, "--", python, name, *arguments)
        return sdkdiff(*command, env={**variables, **(env or {})})

    return run


@pytest.fixture
def bare(tmp_path):
    """What a script prints with no sdkdiff about."""

    def run(name, *arguments, on=None):
        python, variables = python_of(on) if on else (sys.executable, {})
        command, environment = [python, name, *arguments], {**os.environ, **variables}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        ).stdout

    return run


@pytest.fixture
def compare(sdkdiff):
    """The exit code, and the screen as one line."""

    def run(a, b, *flags, cases="cases"):
        done = sdkdiff("compare", a, b, "--cases", cases, "--out", "run", *flags, env={"COLUMNS": "400"})
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    return run
