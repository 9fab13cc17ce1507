"""The entry point: which commands there are, and what each way of ending prints and returns."""

import contextlib
import gc
import importlib
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from sdkdiff._cli import watchdog
from sdkdiff._core.errors import OUR_BUG, UsageError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""At Python's own 700, start-up keeps collecting among modules that never become garbage."""
_COMMANDS = (
    *("record", "compare", "matrix", "explain", "repair", "bisect", "reduce", "bundle", "replay", "fuzz"),
    *("merge", "history", "accept", "rejudge", "toolchains", "cases"),
)


def build_app(arguments: Sequence[str]) -> typer.Typer:
    """With just the command that `arguments` start with, if they do: making all the others' flags takes time."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in [name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS:
        command = getattr(importlib.import_module(f"sdkdiff._cli.commands.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(context_settings={"allow_interspersed_args": name != "record"})(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"sdkdiff {version('sdkdiff')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find which ONNX or TFLite models an SDK upgrade broke, why, and what to send the vendor."""


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Our threads are per case; BLAS's would only spin.
    sys.stdout, sys.stderr = _forgiving(sys.stdout), _forgiving(sys.stderr)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    logging.basicConfig(format="sdkdiff: %(message)s")
    code = _exit_code()
    gc.freeze()  # Spares the collections that Python makes on its way out.
    watchdog.exit_with(code)


def _exit_code() -> int:
    try:
        if sys.argv[1:2] != ["record"]:  # Which waits for the user's command, however long that takes to stop.
            watchdog.watch()
        build_app(sys.argv[1:])(prog_name="sdkdiff")
    except SystemExit as ending:
        return int(ending.code or 0)
    except UsageError as error:
        print(f"sdkdiff: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except Exception:
        # Python's own exit code would be 1, which says that a regression was found.
        traceback.print_exc()
        print(f"sdkdiff: {OUR_BUG}.", file=sys.stderr)
    return EXIT_USAGE


class _ForgivingFile(io.FileIO):
    """A closed pipe or a full disk loses what is printed, and nothing else: the verdict is in the files."""

    _lost = False

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            if not self._lost:
                return super().write(data)
        except OSError as error:
            self._lost = True
            if not isinstance(error, BrokenPipeError):
                with contextlib.suppress(OSError):
                    os.write(2, f"sdkdiff: cannot print: {error.strerror}. Files are still written.\n".encode())
        return memoryview(data).nbytes


def _forgiving(stream: TextIO | None) -> TextIO:
    """Python gives None for a stream that was closed before it started."""
    file = _ForgivingFile(stream.fileno(), "w", closefd=False) if stream else _ForgivingFile(os.devnull, "w")
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=True)
