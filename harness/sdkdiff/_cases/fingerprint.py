"""A digest of a small case's files, which takes a fraction of the time that reading the case does."""

import os
from collections.abc import Iterator

from sdkdiff._cases.case import Fingerprint
from sdkdiff._cases.location import COMPANION_SUFFIXES, Location
from sdkdiff._core.digest import Stamp, digest, stamp_of
from sdkdiff._core.settings import UserSettings

_SELF_CONTAINED = (".onnx", ".pb", ".npy", ".npz")
"""Any other file, such as `case.toml` or an input list, may name files elsewhere."""
_EXTERNAL_DATA_KEY = b"location"
_MOST_BYTES = 4 << 20
_DEEPEST = 3


class _NotCovered(Exception):
    """The case may depend on more than can be seen here."""


def fingerprint(location: Location, options: UserSettings) -> Fingerprint | None:
    """Equal only for equal cases. None for any case whose content is not all in plain sight."""
    if options.paths():
        return None
    stamps: dict[str, Stamp] = {}
    try:
        contents, room = [], _MOST_BYTES
        for name, path in _files(location, stamps):
            stamps[path] = stamp_of(path)
            with open(path, "rb", buffering=0) as file:
                room -= os.fstat(file.fileno()).st_size
                if room < 0 or _EXTERNAL_DATA_KEY in (data := file.readall()):
                    return None
            contents.append((name, data))
    except (_NotCovered, OSError):
        return None
    about = (location.name, location.model.name, location.owns_folder, location.notes, options)
    return Fingerprint(digest(about, contents), stamps)


def _files(location: Location, stamps: dict[str, Stamp]) -> Iterator[tuple[str, str]]:
    model = str(location.model)
    if location.owns_folder:
        yield from _files_under(os.path.dirname(model) or ".", "", _DEEPEST, stamps)
        return
    stem = os.path.splitext(model)[0]
    if (
        not os.path.isfile(model)
        or location.stray_parts()
        or any(os.path.lexists(stem + suffix) for suffix in COMPANION_SUFFIXES)
    ):
        raise _NotCovered
    stamps.update(dict.fromkeys((stem + suffix for suffix in COMPANION_SUFFIXES), ()))
    yield "", model


def _files_under(folder: str, prefix: str, depth: int, stamps: dict[str, Stamp]) -> Iterator[tuple[str, str]]:
    stamps[folder] = stamp_of(folder)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if not entries:
        raise _NotCovered
    for entry in entries:
        if depth and entry.is_dir():
            yield from _files_under(entry.path, f"{prefix}{entry.name}/", depth - 1, stamps)
        elif entry.is_file() and entry.name.lower().endswith(_SELF_CONTAINED):
            yield prefix + entry.name, entry.path
        else:
            raise _NotCovered
