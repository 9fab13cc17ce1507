"""The folders that sdkdiff installs into. One counts only once it is marked ready, and one process builds it."""

import contextlib
import fcntl
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from sdkdiff._core.digest import digest
from sdkdiff._core.errors import SetupError
from sdkdiff._core.paths import home_dir
from sdkdiff._core.progress import activity

_READY_MARK = "sdkdiff-ready"


def folder_for(name: str, version: str, contents: object) -> Path:
    return home_dir() / "envs" / f"{name}-{version}-{digest(contents)[:8]}".replace("/", "_")


_turns: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def is_ready(folder: Path) -> bool:
    return (folder / _READY_MARK).is_file()


def build_once(folder: Path, title: str, size_mb: int, ready: Callable[[], bool], build: Callable[[int], None]) -> None:
    """`build` gets the lock's descriptor to hand on, so an installer that outlives a killed sdkdiff still holds it."""
    if ready():
        return
    size = f" (about {size_mb} MB on disk)" if size_mb else ""
    try:
        # Of the threads that need it, only one says so. Another process's install is announced as it is waited for.
        with _turns[folder]:
            if ready():
                return
            with activity(f"Installing {title}{size}"), locked(folder) as lock:
                if not ready():
                    delete(folder)
                    build(lock)
                    (folder / _READY_MARK).touch()
    except OSError as error:
        raise SetupError(
            f"cannot install {title} in {folder.parent}: {error.strerror}. "
            "Set SDKDIFF_HOME to a writable folder with free space."
        ) from error


def delete(folder: Path) -> None:
    (folder / _READY_MARK).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[int]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()
