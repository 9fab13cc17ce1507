"""A digest of a small case's files, which takes a fraction of the time that reading the case does."""

import os
from collections.abc import Iterator

from sdkdiff._cases.location import COMPANION_SUFFIXES, Location
from sdkdiff._cases.settings import InputOptions
from sdkdiff._core.digest import digest

_SELF_CONTAINED = (".onnx", ".pb", ".npy", ".npz")
"""Any other file, such as `case.toml` or an input list, may name files elsewhere."""
_EXTERNAL_DATA_KEY = b"location"
_MOST_BYTES = 4 << 20
_DEEPEST = 3


class _NotCovered(Exception):
    """The case may depend on more than can be seen here."""


def fingerprint(location: Location, options: InputOptions) -> str | None:
    """Equal only for equal cases. None for any case whose content is not all in plain sight."""
    if options.paths():
        return None
    try:
        contents, room = [], _MOST_BYTES
        for name, path in _files(location):
            with open(path, "rb") as file:
                data = file.read(room + 1)
            room -= len(data)
            if room < 0 or _EXTERNAL_DATA_KEY in data:
                return None
            contents.append((name, data))
    except (_NotCovered, OSError):
        return None
    return digest(location.name, location.model.name, location.owns_folder, location.notes, contents, options)


def _files(location: Location) -> Iterator[tuple[str, str]]:
    model = str(location.model)
    if location.owns_folder:
        yield from _files_under(os.path.dirname(model) or ".", "", _DEEPEST)
        return
    stem = os.path.splitext(model)[0]
    if (
        not os.path.isfile(model)
        or location.stray_parts()
        or any(os.path.lexists(stem + suffix) for suffix in COMPANION_SUFFIXES)
    ):
        raise _NotCovered
    yield "", model


def _files_under(folder: str, prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if not entries:
        raise _NotCovered
    for entry in entries:
        if depth and entry.is_dir():
            yield from _files_under(entry.path, f"{prefix}{entry.name}/", depth - 1)
        elif entry.is_file() and entry.name.lower().endswith(_SELF_CONTAINED):
            yield prefix + entry.name, entry.path
        else:
            raise _NotCovered
