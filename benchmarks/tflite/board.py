"""The name of the `command` toolchain that runs `faulty_board.py`."""

import shlex
from pathlib import Path

import flatbuffers

from benchmarks.recording import python_of


def board_in(folder: Path) -> str:
    """A fault's three words may follow it. LiteRT's environment lacks `flatbuffers`, so it is lent ours."""
    (folder / "flatbuffers").symlink_to(Path(flatbuffers.__file__).parent)
    words = ("env", f"PYTHONPATH={folder}", python_of("litert")[0], Path(__file__).with_name("faulty_board.py"))
    (script := folder / "board").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    script.chmod(0o755)
    return f"command:run={script}"
