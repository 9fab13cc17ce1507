"""Telling one copy of a vendor's tools from another, so that neither is served the other's cached results."""

import hashlib
import os
from typing import Iterable, List

# Scripts and version files are read. A library of hundreds of megabytes is known by its size and date.
_MOST_BYTES_READ = 1 << 20


def fingerprint(paths: Iterable[str], *words: str) -> str:
    """Of `words`, and of each path: a file, or the files directly in a folder."""
    found = hashlib.sha256(repr(words).encode())
    for path in paths:
        found.update(os.fsencode(os.path.realpath(path)))
        for file in filter(os.path.isfile, _members(path)):
            status = os.stat(file)
            found.update(repr((os.path.basename(file), status.st_size, status.st_mtime)).encode())
            if status.st_size <= _MOST_BYTES_READ and os.access(file, os.R_OK):
                with open(file, "rb") as content:
                    found.update(content.read())
    return found.hexdigest()


def _members(path: str) -> List[str]:
    return [os.path.join(path, name) for name in sorted(os.listdir(path))] if os.path.isdir(path) else [path]
