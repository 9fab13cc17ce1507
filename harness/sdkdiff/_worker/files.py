"""Samples and artefacts as files."""

import contextlib
import os
import tempfile
import zipfile
from typing import Any, Dict, Iterator, Sequence

import numpy as np

from .values import to_arrays

_CHUNK_BYTES = 1 << 20
_LARGE_OUTPUT_BYTES = 512 << 10
_ALIGNMENT = 64


class OutputFile:
    """Large outputs go to sdkdiff through a file, so that neither process need hold them all. sdkdiff deletes it."""

    def __init__(self, folder: str) -> None:
        self.path = ""
        self._folder = folder

    def keep(self, array: Any) -> Any:
        """Its place in the file, or else a copy of it."""
        if array.nbytes >= _LARGE_OUTPUT_BYTES and array.dtype.kind in "biuf":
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
