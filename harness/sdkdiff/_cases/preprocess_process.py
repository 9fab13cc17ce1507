"""The process that calls a user's `preprocess` function. It gets a picture's path on each line, in hexadecimal."""

import functools
import os
import runpy
import select
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sdkdiff._worker import wire


def main(file: str, name: str) -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "wb")
    for descriptor in (0, 1):  # The function may print at will.
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    threading.Thread(target=_end_with_pipe, args=(requests.fileno(),), daemon=True).start()
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.dirname(file))
    sys.argv = [file]
    for line in requests:
        try:
            reply = wire.encode_message(_reply(_function(file, name)(os.fsdecode(bytes.fromhex(line)))))
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            where = f"line {lines[-1]}: " if lines else ""
            reply = wire.encode_message({"error": " ".join(f"{where}{type(error).__name__}: {error}".split())})
        replies.writelines(reply)
        replies.flush()


def _end_with_pipe(descriptor: int) -> None:
    """However sdkdiff ends, a function that hangs does not outlive it."""
    closed = select.poll()
    closed.register(descriptor, select.POLLHUP)
    closed.poll()
    os.killpg(0, signal.SIGKILL)


@functools.cache
def _function(file: str, name: str) -> Callable[[str], object]:
    function: Callable[[str], object] | None = runpy.run_path(file).get(name)
    if not callable(function):
        raise NameError(f"it defines no function called {name}")
    return function


def _reply(result: object) -> dict[str, Any]:
    corners: list[float] = []
    if isinstance(result, tuple):
        result, *rest = result
        if len(rest) == 1 and np.shape(np.array(rest[0], object)) == (4,):
            corners = list(map(float, rest[0]))
        if not (corners and np.isfinite(corners).all() and corners[0] < corners[2] and corners[1] < corners[3]):
            raise ValueError("a tuple must be `tensor, (x1, y1, x2, y2)`, with the picture's corners in the input")
    if isinstance(result, Mapping):
        return {"result": {str(name): _array(value) for name, value in result.items()}, "corners": corners}
    return {"result": _array(result), "corners": corners}


def _array(value: object) -> object:
    if (array := np.asarray(value)).dtype.hasobject:
        raise TypeError(f"it must return an array, or a dict of arrays by input, and gave {type(value).__name__}")
    return array


if __name__ == "__main__":
    main(*sys.argv[1:])
