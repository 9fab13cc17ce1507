"""Content digests: the same content gives the same name on every machine."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sdkdiff._core.mapped import let_go
from sdkdiff._core.paths import PACKAGE_DIR

Stamp = tuple[int, ...]
_SCALARS = (str, int, float, type(None), np.generic, Path)


def digest(*parts: object) -> str:
    """A digest of nested scalars, bytes, arrays, sequences, mappings and dataclasses."""
    hasher = hashlib.sha256()
    _feed(hasher, parts)
    return hasher.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(path: str | Path) -> Stamp:
    """It changes when the file is written or replaced, or a folder's entries change. Empty if there is none."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@functools.cache
def code_digest(*packages: str) -> str:
    """A digest of our own source in the named sub-packages, so that cached results die with the code."""
    return digest([path.read_bytes() for name in packages for path in sorted((PACKAGE_DIR / name).rglob("*.py"))])


@functools.cache
def _name_of(dtype: np.dtype[np.generic]) -> str:
    """numpy works it out anew each time, which takes longer than digesting a small array."""
    return str(dtype)


def _feed(hasher: "hashlib._Hash", part: object) -> None:
    if isinstance(part, _SCALARS):
        hasher.update(f"{part!r};".encode())
    elif isinstance(part, bytes):
        hasher.update(b"bytes%d;" % len(part))
        hasher.update(part)
    elif isinstance(part, np.ndarray):
        hasher.update(f"{_name_of(part.dtype)}{part.shape};".encode())
        is_plain = not part.dtype.hasobject
        hasher.update(part.ravel().view(np.uint8).data if is_plain and part.size else repr(part.tolist()).encode())
        let_go([part])
    elif isinstance(part, (list, tuple)):
        hasher.update(b"list%d;" % len(part))
        for item in part:
            _feed(hasher, item)
    elif isinstance(part, (dict, Mapping)):
        _feed(hasher, sorted(part.items(), key=lambda item: str(item[0])))
    elif dataclasses.is_dataclass(part):
        _feed(hasher, [getattr(part, field.name) for field in dataclasses.fields(part)])
    else:
        raise TypeError(f"cannot digest a {type(part).__name__}")
