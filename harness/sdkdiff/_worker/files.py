"""Samples as files, for drivers whose SDK is another program."""

import zipfile
from typing import Any, Dict

import numpy as np


def write_npz(path: str, sample: Dict[str, Any]) -> None:
    # np.savez takes the names as keyword arguments, so it cannot store a tensor called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in sample.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)


def read_npz(path: str) -> Dict[str, Any]:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
