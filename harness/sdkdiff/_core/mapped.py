"""Arrays that stay in a file, and take memory only while they are looked at."""

import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np


def map_file(path: str) -> mmap.mmap:
    """For `np.ndarray(shape, dtype, buffer, offset)`. The file may then be deleted, but not cut short."""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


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
