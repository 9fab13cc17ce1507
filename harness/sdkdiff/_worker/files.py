"""Samples and artefacts as files."""

import collections
import contextlib
import mmap
import os
import tempfile
import zipfile
from typing import Any, Counter, Dict, Iterator, Sequence, Tuple

import numpy as np

from .values import to_arrays

_CHUNK_BYTES = 1 << 20
_LARGE_OUTPUT_BYTES = 512 << 10
_ALIGNMENT = 64
_BLOCK = 1 << 15


class SharedFiles:
    """Opens the arrays that sdkdiff sends as their places in the output files of earlier jobs."""

    def __init__(self) -> None:
        self._views: Dict[Tuple[str, int], mmap.mmap] = {}
        self._uses: Counter[Tuple[str, int]] = collections.Counter()

    def array(self, path: str, offset: int, shape: Sequence[int], dtype: str) -> Any:
        """A driver may edit a sample in place, so no two arrays share memory, and none writes to the file."""
        self._uses[path, offset] += 1
        view = path, self._uses[path, offset]
        if view not in self._views:
            with open(path, "rb") as file:
                self._views[view] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return np.ndarray(shape, dtype, self._views[view], offset)

    def fill_in(self, sample: Dict[str, Any]) -> None:
        sample.update({name: self.array(**value) for name, value in sample.items() if isinstance(value, dict)})


class OutputFile:
    """Large outputs go to sdkdiff through a file, so that neither process need hold them all. sdkdiff deletes it."""

    def __init__(self, folder: str) -> None:
        self.path = ""
        self.known: Sequence[Any] = ()
        """Arrays that sdkdiff has already. Most layers of a CPU runtime give the very bits that the reference does."""
        self._folder = folder

    def keep(self, array: Any) -> Any:
        """Its number among those `known`, its place in the file, or else a copy of it."""
        if array.nbytes >= _LARGE_OUTPUT_BYTES and array.dtype.kind in "biuf":
            for number, known in enumerate(self.known):
                if same_bits(array, known):
                    return {"known": number}
            with contextlib.suppress(OSError):  # A full disk only costs memory.
                if not self.path:
                    descriptor, self.path = tempfile.mkstemp(dir=self._folder)
                    os.close(descriptor)
                with open(self.path, "ab") as file:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    place = {"shape": array.shape, "dtype": array.dtype.str, "offset": file.tell()}
                    file.write(np.ascontiguousarray(array).data)
                return place
        return array.copy()


def same_bits(first: Any, second: Any) -> bool:
    """Of two arrays of numbers. It stops at the first block that differs."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    word = np.uint8 if first.nbytes % 8 else np.uint64
    ours, theirs = (array.ravel().view(word) for array in (first, second))
    return all((ours[at : at + _BLOCK] == theirs[at : at + _BLOCK]).all() for at in range(0, ours.size, _BLOCK))


def write_npz(path: str, sample: Dict[str, Any]) -> None:
    # np.savez takes the names as keyword arguments, so it cannot store a tensor called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in to_arrays(sample).items():
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)


def read_npz(path: str) -> Dict[str, Any]:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def read_folder(folder: str) -> Dict[str, bytes]:
    """Every file under it, by relative path."""
    files = {}
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (os.path.join(parent, name) for name in names):
            with open(path, "rb") as file:
                files[os.path.relpath(path, folder)] = file.read()
    return files


def chunks_of(pieces: Sequence[Any]) -> Iterator[bytes]:
    """The content of a file that is given in pieces: bytes, or the path, offset and length of a part of another."""
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
            continue
        path, offset, length = piece[:3]
        with open(path, "rb") as file:
            file.seek(offset)
            for start in range(0, length, _CHUNK_BYTES):
                yield file.read(min(length - start, _CHUNK_BYTES))


def write_folder(folder: str, files: Dict[str, bytes]) -> str:
    for name, content in files.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
    return folder
