"""Listing and opening users' files, whatever system they were saved on."""

import functools
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sdkdiff._cases import limits, unread
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.textfiles import nested_too_deeply, read_text_and_guess

_LFS_START = b"version https://git-lfs"
_LFS_LONGEST = 1024
_CLUTTER = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini"})


@functools.lru_cache(maxsize=256)  # A thousand case folders hold the same few names.
def natural_key(name: str) -> tuple[tuple[tuple[str, int], ...], str]:
    """Orders `2.npy` before `10.npy`."""
    parts = re.findall(r"([^0-9]*)([0-9]{0,30})", name.casefold())
    return tuple((text, int(digits or -1)) for text, digits in parts), name


def listing(folder: Path) -> dict[str, Path]:
    """A folder's entries by name, in natural order, without hidden files and what file managers leave behind."""
    return {path.name: path for path in entries_of(folder)}


def entries_of(folder: Path) -> dict[Path, bool]:
    """The same entries, and whether each is a folder."""
    known = unread.listings()
    if folder not in known:
        try:
            with os.scandir(folder) as found:
                kept = [each for each in found if not each.name.startswith(".") and each.name.lower() not in _CLUTTER]
        except OSError as error:
            raise CaseError(f"{folder}: cannot be read ({error.strerror}). Check the path.") from error
        kept.sort(key=lambda entry: natural_key(entry.name))
        known[folder] = {folder / entry.name: _is_folder(entry) for entry in kept}
    return known[folder]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def leads_back(path: Path, trail: Iterable[Path]) -> bool:
    """Whether `path` is a link to one of the folders that led to it, or to a folder above those."""
    return path.is_symlink() and any(folder.resolve().is_relative_to(path.resolve()) for folder in trail)


class Listed(NamedTuple):
    folder: Path
    files: list[Path]
    """A link that leads nowhere counts as one."""
    folders: list[Path]
    readable: bool = True


def walk(top: Path, enters: Callable[[Path], bool]) -> Iterator[Listed]:
    """`top` and the folders below it, in order. Links are followed, but never in a circle."""
    pending: list[tuple[Path, ...]] = [(top,)]
    while pending:
        trail = pending.pop()
        try:
            found = entries_of(trail[-1]).items()
        except CaseError:
            yield Listed(trail[-1], [], [], readable=False)
            continue
        inner = [path for path, is_folder in found if is_folder]
        yield Listed(trail[-1], [path for path, is_folder in found if not is_folder], inner)
        pending.extend((*trail, path) for path in reversed(inner) if not leads_back(path, trail) and enters(path))


@functools.lru_cache(maxsize=256)
def folded(name: str) -> str:
    """The form in which Windows and macOS compare file names."""
    return unicodedata.normalize("NFC", name).casefold()


def locate(written: str, base: Path) -> Path:
    """The path that a text file in `base` means, even if it was written on a system with other rules.

    If there is no such file, the result is the path as written.
    """
    literal = base / os.path.expanduser(written)
    if os.path.exists(literal):
        return literal
    found = base / os.path.expanduser(written.replace("\\", "/"))
    if os.path.exists(found):
        return found
    current = Path(found.anchor)
    for part in found.parts[bool(found.anchor) :]:
        if not os.path.exists(current / part) and os.path.isdir(current):
            part = next((name for name in listing(current) if folded(name) == folded(part)), part)
        current /= part
    return current if os.path.exists(current) else found


def check_within(path: Path, folder: Path | None) -> None:
    if folder is not None and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise CaseError(f"{folder}: names {path}, which is outside it. A case in an archive must hold all its files.")


def no_such_path(path: Path) -> str:
    """A message about a path that does not exist, with its nearest neighbours."""
    missing = next((step for step in reversed(path.parents) if not os.path.isdir(step)), path)
    try:
        advice = suggest(missing.name, listing(missing.parent))
    except CaseError:
        advice = "Check the path."
    where = "" if missing == path else f", since there is no folder {missing}"
    return f"{path}: no such file or folder{where}. {advice}"


def checked_size(path: Path, limit: int, what: str) -> int:
    """The size of a regular file that is within `limit` and is not a stand-in left by Git LFS."""
    if not os.path.isfile(path):
        raise CaseError(f"{path}: is not a regular file." if os.path.exists(path) else no_such_path(path))
    try:
        with open(path, "rb", buffering=0) as file:
            size, start = os.fstat(file.fileno()).st_size, file.read(len(_LFS_START))
    except OSError as error:
        raise CaseError(f"{path}: cannot be read ({error.strerror}).") from error
    unread.record(path)
    limits.check_size(path, size, limit, what)
    if size <= _LFS_LONGEST and start == _LFS_START:
        raise CaseError(f"{path}: is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return size


def read_bytes(path: Path, limit: int, what: str) -> bytes:
    checked_size(path, limit, what)
    return path.read_bytes()


def read_limited_text(path: Path) -> str:
    checked_size(path, limits.TEXT_BYTES, "a text file")
    text, guess = read_text_and_guess(path)
    unread.record_guess(guess)
    return text


def read_json(path: Path, advice: str = "", pairs_hook: Callable[[list[tuple[str, Any]]], Any] | None = None) -> Any:
    try:
        return json.loads(read_limited_text(path), object_pairs_hook=pairs_hook)
    except RecursionError:
        raise nested_too_deeply(path) from None
    except ValueError as error:
        raise CaseError(f"{path}: not valid JSON: {error}. {advice}".strip()) from error
