"""Running the user's command with the recorders in reach of every Python that it starts."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from sdkdiff import _worker

_PACKAGE = "_sdkdiff_worker"
_SITECUSTOMIZE = f"""import sys

if sys.version_info >= (3, 6):
    __import__("{_PACKAGE}.recorders.hook", fromlist=["start"]).start()
"""


@contextlib.contextmanager
def spool(most_calls: int) -> Iterator[Path]:
    """A folder with the recorders, to which they also write. As a copy, they leave no bytecode anywhere else."""
    with tempfile.TemporaryDirectory(prefix="sdkdiff-record-", ignore_cleanup_errors=True) as made:
        folder = Path(made)
        shutil.copytree(Path(_worker.__file__).parent, folder / _PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        (folder / "most_calls").write_text(str(most_calls))
        yield folder


def run(command: Sequence[str], environment: Mapping[str, str], folder: Path, meanwhile: Callable[[], object]) -> int:
    """Its exit code, negative for a signal. Raises OSError if it cannot be started."""
    path = os.pathsep.join(filter(None, (str(folder), environment.get("PYTHONPATH"))))
    child = subprocess.Popen(command, env={**environment, "PYTHONPATH": path}, close_fds=False)

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT or not _shares_a_terminal():  # Which sends Ctrl-C to the child itself.
            child.send_signal(number)

    # An application that runs until it is stopped is recorded too.
    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        meanwhile()
        return child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _shares_a_terminal() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
