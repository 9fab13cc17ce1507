"""Standard output and error that cannot change a command's exit code."""

import contextlib
import io
import os
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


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


def forgiving(stream: TextIO | None) -> TextIO:
    """Python gives None for a stream that was closed before it started."""
    file = _ForgivingFile(stream.fileno(), "w", closefd=False) if stream else _ForgivingFile(os.devnull, "w")
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=True)
