"""A user's `preprocess` function, which runs in a process of its own so that it can hang or crash harmlessly."""

import contextlib
import os
import select
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from sdkdiff._cases import limits
from sdkdiff._cases.files import checked_size, locate
from sdkdiff._cases.resizing import Place
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._worker import wire
from sdkdiff._worker.job import signal_name

_SECONDS_FOR_A_PICTURE = 300


class Preprocessor:
    """The process starts with the first picture and lasts as long as this does: a long set is read again and again."""

    def __init__(self, named: Path) -> None:
        """`named` ends in FILE.py:FUNCTION."""
        file, _, self._function = (part.strip() for part in str(named).rpartition(":"))
        self._file, self.name = locate(file, Path()), named.name
        checked_size(self._file, limits.TEXT_BYTES, "a text file")
        self.places: dict[Path, Place] = {}
        """Of the pictures for which the function has said where they lie in the input."""
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._last: tuple[Path | None, Any] = None, None

    def tensor(self, picture: Path, input_name: str) -> Array:
        """Raises CaseError."""
        with self._lock:
            if self._last[0] != picture:  # A model with several inputs asks for each.
                self._last = picture, self._call(picture)
            result = self._last[1]
        if isinstance(result, dict) and input_name not in result:
            raise CaseError(f"{picture}: {self.name} gave {', '.join(result)}, and not the input {input_name}.")
        tensor: Array = result[input_name] if isinstance(result, dict) else result
        return tensor

    def _call(self, picture: Path) -> Any:
        checked_size(picture, limits.TENSOR_BYTES, "one picture")
        reply = self._exchange(picture)
        if "error" in reply:
            raise CaseError(f"{picture}: {self.name} failed: {reply['error']}")
        if reply["corners"]:
            left, top, right, bottom = reply["corners"]
            self.places[picture] = Place(left, top, right - left, bottom - top)
        return reply["result"]

    def _exchange(self, picture: Path) -> Any:
        process = self._process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        replies, deadline = process.stdout.fileno(), time.monotonic() + _SECONDS_FOR_A_PICTURE
        ready = select.poll()
        ready.register(replies, select.POLLIN)

        def read(size: int) -> bytearray:
            data = bytearray()
            while len(data) < size:
                if not ready.poll(max(deadline - time.monotonic(), 0) * 1000):
                    raise TimeoutError
                if not (more := os.read(replies, min(size - len(data), wire.PIPE_BYTES))):
                    raise EOFError
                data += more
            return data

        try:
            process.stdin.write(os.fsencode(picture.absolute()).hex().encode() + b"\n")
            return wire.read_message(read)
        except (EOFError, BrokenPipeError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            code = _stop(process)
            problem = f"it died of {signal_name(-code)}." if code < 0 else f"it ended its process, with code {code}."
        except TimeoutError:
            _stop(process)
            problem = f"it gave no answer within {_SECONDS_FOR_A_PICTURE:g} s."
        self._process = None
        return {"error": problem}

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", f"{__name__}_process", str(self._file.absolute()), self._function]
        process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            start_new_session=True,
        )
        weakref.finalize(self, _stop, process)
        return process


def _stop(process: subprocess.Popen[bytes]) -> int:
    with process:
        process.kill()
    return process.returncode
