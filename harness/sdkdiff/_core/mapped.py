"""Arrays that stay in a file, and take memory only while they are looked at."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

_MOST_MAPPED = 100
"""Each holds a file descriptor, of which a process may have as few as 256."""
_mapped: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_paths: weakref.WeakKeyDictionary[mmap.mmap, str] = weakref.WeakKeyDictionary()


def map_file(path: str) -> mmap.mmap:
    """The file may then be deleted, but not cut short."""
    with open(path, "rb") as file:
        _mapped.add(data := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return data


def buffer_of(path: str) -> mmap.mmap | np.ndarray[Any, Any]:
    """For `np.ndarray(shape, dtype, buffer, offset)`: the file mapped or, if too many are, read."""
    return map_file(path) if len(_mapped) < _MOST_MAPPED else np.fromfile(path, np.uint8)


def taken_over(path: str) -> mmap.mmap | np.ndarray[Any, Any]:
    """The `buffer_of` a temporary file, which is deleted once no array lies in it."""
    data = buffer_of(path) if os.path.getsize(path) else np.zeros(0, np.uint8)  # A full disk leaves it empty.
    if isinstance(data, mmap.mmap):
        _paths[data] = path
        weakref.finalize(data, _delete, path)
    else:
        _delete(path)
    return data


def _delete(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def place_of(array: np.ndarray[Any, Any]) -> dict[str, Any] | None:
    """Where another process finds it, if it lies in a file that was taken over and is still there."""
    file = array.base
    if not (isinstance(file, mmap.mmap) and os.path.exists(path := _paths.get(file, ""))):
        return None
    offset = array.ctypes.data - np.frombuffer(file, np.uint8).ctypes.data
    return {"path": path, "offset": offset, "shape": array.shape, "dtype": array.dtype.str}


def let_go(arrays: Iterable[np.ndarray[Any, Any]]) -> None:
    """Gives back the memory of any files that they lie in. Their values are read again when they are next used."""
    files = set()
    for array in arrays:
        owner: object = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap):
            files.add(owner)
    for file in files:
        file.madvise(mmap.MADV_DONTNEED)
