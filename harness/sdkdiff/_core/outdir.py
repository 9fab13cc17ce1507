"""The folder that a command writes to. Files that sdkdiff did not write are never overwritten or deleted."""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from sdkdiff._core.digest import file_digest
from sdkdiff._core.errors import UsageError

MANIFEST = ".sdkdiff-files.json"
_MANIFEST_FORMAT = 1
_STAGING_PREFIX = ".sdkdiff-staging-"


class OutDir:
    """A manifest in the folder lists what was written, so the next run replaces those files and no others.

    `names` are the top-level files and folders that the command may write; a clash is refused before any work is done.
    """

    def __init__(self, chosen: Path | None, command: str, names: Iterable[str] = ()) -> None:
        try:
            self.path = chosen or _new_folder(Path("reports"), command)
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise UsageError(
                f"cannot write to {chosen or 'reports'}: {error.strerror}. Choose another --out."
            ) from error
        self._made_here = chosen is None
        self._refuse_foreign([file for name in names for file in _files_under(self.path, self.path / name)])

    @contextlib.contextmanager
    def writing(self, *, replace: bool = True) -> Iterator[Path]:
        """Yields an empty folder to fill. If the block succeeds its files move in, all or none.

        With `replace`, whatever sdkdiff wrote here earlier goes; without, it stays.
        """
        try:
            with contextlib.ExitStack() as stack:
                with _locked(self.path):
                    self._clear_abandoned()
                    made = stack.enter_context(tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=self.path))
                    stack.enter_context(_locked(staging := Path(made)))
                yield staging
                with _locked(self.path):
                    self._publish(staging, replace)
        except OSError as error:
            raise UsageError(
                f"cannot write to {self.path}: {error.strerror}. Make room or choose another --out, and run it again: "
                "finished results are cached."
            ) from error

    @property
    def holds_results(self) -> bool:
        """Of an earlier command, which one that has failed must not replace."""
        return any((self.path / name).exists() for name in self._written_before())

    def discard_if_empty(self) -> None:
        if self._made_here:
            with contextlib.suppress(OSError):
                self.path.rmdir()

    def _clear_abandoned(self) -> None:
        """A staging folder that nobody holds the lock of was left by a run that was killed."""
        for staging in self.path.glob(f"{_STAGING_PREFIX}*"):
            with contextlib.suppress(OSError), _locked(staging, wait=False) as held:
                if held:
                    shutil.rmtree(staging)

    def _publish(self, staging: Path, replace: bool) -> None:
        new = {name: file_digest(staging / name) for name in _files_under(staging, staging)}
        self._refuse_foreign(new)
        ours = self._written_before()
        # Listed before it is moved, so that a kill in between leaves no file of ours that looks like the user's.
        self._write_manifest({name: [*ours.get(name, ()), *filter(None, [new.get(name)])] for name in {**ours, **new}})
        for name in new:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging / name, self.path / name)
        for name in ours.keys() - new.keys() if replace else ():
            if self._is_ours(name, ours):
                (self.path / name).unlink()
                with contextlib.suppress(OSError):
                    os.removedirs((self.path / name).parent)
        self._write_manifest({**({} if replace else ours), **{name: [checksum] for name, checksum in new.items()}})

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        ours = self._written_before()
        for name in names:
            if os.path.lexists(self.path / name) and not self._is_ours(name, ours):
                raise UsageError(
                    f"{self.path / name} is there already, and sdkdiff did not write it or it was edited since. "
                    "Move it, or choose another --out."
                )

    def _is_ours(self, name: str, ours: dict[str, list[str]]) -> bool:
        path = self.path / name
        inside = path.resolve().is_relative_to(self.path.resolve())
        return inside and name in ours and path.is_file() and not path.is_symlink() and file_digest(path) in ours[name]

    def _written_before(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads((self.path / MANIFEST).read_text())["files"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return {}

    def _write_manifest(self, files: dict[str, list[str]]) -> None:
        (self.path / MANIFEST).write_text(json.dumps({"format": _MANIFEST_FORMAT, "files": files}, sort_keys=True))


@contextlib.contextmanager
def _locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock is held. Some network file systems have no locks, and there the work goes on without."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        except OSError:
            held = False
        yield held
    finally:
        os.close(descriptor)


def _files_under(root: Path, path: Path) -> list[str]:
    found = sorted(path.rglob("*")) if path.is_dir() and not path.is_symlink() else [path]
    return [file.relative_to(root).as_posix() for file in found if file.is_symlink() or not file.is_dir()]


def _new_folder(parent: Path, command: str) -> Path:
    parent.mkdir(exist_ok=True)
    stem = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{command}"
    for attempt in itertools.count(1):
        folder = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
