import contextlib
import importlib
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from sdkdiff._cli import USERS_ENVIRONMENT
from sdkdiff._core.errors import OUR_BUG, UsageError

_NOT_FOUND, _NOT_STARTED, _BY_SIGNAL = 127, 126, 128
"""As a shell exits."""


def record(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Such as: -- python convert.py")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write a case folder for each model.")] = Path("recorded"),
    calls: Annotated[int, Option(min=1, metavar="N", help="Keep at most this many calls of each model.")] = 32,
) -> None:
    """Run your own script unchanged, and keep each model that it builds or runs as a case for `compare`.

    A case has the script's options, calibration samples, inputs and outputs. Exits as the command does.
    """
    from sdkdiff._record.command import run, spool

    _check_writable(out)
    with spool(calls) as folder:
        try:
            code = run(command, USERS_ENVIRONMENT, folder, _warm_up)
        except OSError as error:
            print(f"sdkdiff: cannot start {command[0]}: {error.strerror}.", file=sys.stderr)
            raise Exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_STARTED) from None
        try:
            _write_cases(folder, out, command, calls)
        except Exception:
            traceback.print_exc()
            print(f"sdkdiff: the recording is lost; {OUR_BUG}.", file=sys.stderr)
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    raise Exit(code if code >= 0 else _BY_SIGNAL - code)


def _warm_up() -> None:
    """While the command runs, so that little is left to do after it."""
    from sdkdiff._toolchains import catalogue

    importlib.import_module("sdkdiff._record.summary")
    catalogue.names()


def _check_writable(out: Path) -> None:
    """Before a conversion that may take an hour. The folder is not made yet: the command may look around."""
    nearest = next(path for path in (out.absolute(), *out.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"cannot write to {out}: {nearest} is not a folder that can be written. Choose another --out.")


def _write_cases(spool: Path, out: Path, command: Sequence[str], most_calls: int) -> None:
    """All is said on the standard error, since the standard output is the command's."""
    from sdkdiff._core.textfiles import printable
    from sdkdiff._record.cases import Written, name_of, write_build
    from sdkdiff._record.spool import read_builds
    from sdkdiff._record.summary import summary

    builds, notes = read_builds(spool, out)
    written: list[Written] = []
    for build in builds:
        try:
            taken = [each.folder for each in written]
            written.append(write_build(build, out, printable(shlex.join(command)), most_calls, taken))
        except UsageError as error:
            notes.append(f"{name_of(build)}: {error}")
    present = sorted(path for path in out.glob("[!.]*") if path.is_dir() or path.suffix in (".onnx", ".tflite"))
    others = [path for path in present if all(path != each.folder for each in written)]
    print(*map(printable, summary(written, notes, out, others)), sep="\n", file=sys.stderr)
