"""Prints the names that programs can rely on. Run with a release's own Python, it made `1/interface.json`."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import sdkdiff


def _flags_in_help(*command):
    text = subprocess.run([sys.executable, "-m", *command, "--help"], capture_output=True, text=True, check=True).stdout
    spellings = re.findall(r"^  (?:(-\w), )?(--[\w-]+)(?: / (--[\w-]+))?", text, re.MULTILINE)
    return text, sorted({flag for pair in spellings for flag in pair if flag})


def _commands(*words):
    text, flags = _flags_in_help("sdkdiff", *words)
    yield " ".join(("sdkdiff", *words)), flags
    for line in text.partition("\nCommands:\n")[2].splitlines():
        if line[2:3].isalpha():
            yield from _commands(*words, line.split()[0])


def interface():
    with tempfile.TemporaryDirectory() as folder:
        sdkdiff.compare("v8.6", "v9.1", cases="t1-add-conv-relu", out=folder)
        files = sorted(path.name for path in Path(folder).iterdir())
        columns = {path.name: path.read_text().partition("\n")[0].split(",") for path in Path(folder).glob("*.csv")}
    return {
        **dict(_commands()),
        "pytest": [flag for flag in _flags_in_help("pytest")[1] if flag.startswith("--sdkdiff")],
        "import sdkdiff": sorted(sdkdiff.__all__),
        "sdkdiff.compare": list(inspect.signature(sdkdiff.compare).parameters),
        "sdkdiff.Comparison": [field.name for field in dataclasses.fields(sdkdiff.Comparison)],
        "a run folder": files,
        **dict(sorted(columns.items())),
    }


if __name__ == "__main__":
    print("{\n" + ",\n".join(f" {json.dumps(key)}: {json.dumps(names)}" for key, names in interface().items()) + "\n}")
