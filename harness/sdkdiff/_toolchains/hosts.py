"""Where a worker runs. A host starts the worker's program and hands back its three streams."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sdkdiff._core.errors import SetupError
from sdkdiff._core.paths import PACKAGE_DIR

WORKER_DIR = PACKAGE_DIR / "_worker"
WORKER_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
    # One thread each: cases run side by side instead, and a process with idle threads is unsafe to fork.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
SECONDS_TO_EXIT = 5


class Process(Protocol):
    """A started worker. The streams are file descriptors that can be polled."""

    stdin: int
    stdout: int
    stderr: int

    def stop(self) -> int:
        """Hang up, make sure that nothing is left running, and return the exit code. May be called again."""

    def interrupt(self) -> None:
        """From another thread: make the worker end, so that whoever waits on it wakes up."""


class Host(Protocol):
    @property
    def shares_files(self) -> bool:
        """The worker can open this machine's paths."""

    def start(self, environment: Mapping[str, str], memory_limit: int) -> Process: ...


@dataclass(frozen=True)
class PythonHost:
    """An interpreter on this machine: our own, a built environment's, or the user's."""

    python: Path
    built: bool = False
    """We installed it, so the user's PYTHONPATH could only put another release in front of the one asked for."""
    shares_files = True

    def start(self, environment: Mapping[str, str], memory_limit: int) -> Process:
        unwanted = ("PYTHONPATH", "PYTHONHOME") if self.built else ()
        inherited = {name: value for name, value in os.environ.items() if name not in unwanted}
        try:
            return _LocalProcess([str(self.python), str(WORKER_DIR / "__main__.py")], {**inherited, **environment})
        except OSError as error:
            raise SetupError(f"cannot start {self.python}: {error.strerror}. Give a Python interpreter.") from error


class _LocalProcess:
    def __init__(self, command: list[str], environment: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, Ctrl-C reaches only sdkdiff, which then stops it in good order.
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        )
        assert self._process.stdin
        assert self._process.stdout
        assert self._process.stderr
        self._pipes = (self._process.stdin, self._process.stdout, self._process.stderr)
        self.stdin, self.stdout, self.stderr = (stream.fileno() for stream in self._pipes)

    def stop(self) -> int:
        for stream in self._pipes:
            stream.close()
        try:
            return self._process.wait(SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            return self._process.wait()

    def interrupt(self) -> None:
        self._process.terminate()
