"""YOLO's `data.yaml`: where a data set's validation pictures are, and what its classes are called."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sdkdiff._cases import limits
from sdkdiff._cases.files import checked_size, locate, no_such_path
from sdkdiff._core.errors import CaseError
from sdkdiff._core.textfiles import read_yaml

SUFFIXES = (".yaml", ".yml")


def is_dataset(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in SUFFIXES and not path.is_dir()


class DatasetYaml:
    """Its `download` is a script, and is never run."""

    def __init__(self, path: Path) -> None:
        checked_size(path, limits.TEXT_BYTES, "a text file")
        if not isinstance(table := read_yaml(path), dict):
            raise CaseError(f"{path}: is not YOLO's data.yaml, which has lines such as `val: images/val`.")
        self._path = path
        self._keys: Mapping[str, Any] = {key.strip().lower(): value for key, value in table.items()}

    def pictures(self, notes: list[str]) -> list[Path]:
        """The folders or lists of the validation set."""
        written = self._keys.get("val") or self._keys.get("validation")
        entries = written if isinstance(written, list) else [written]
        if not all(entry and isinstance(entry, str) for entry in entries):
            raise CaseError(f"{self._path}: must say where its pictures are, as in `val: images/val`.")
        return [self._located(str(entry).strip(), notes) for entry in entries]

    def _located(self, entry: str, notes: list[str]) -> Path:
        folder, root = self._path.parent, str(self._keys.get("path") or ".").strip()
        # Ultralytics starts a relative `path` from the current folder, or from its `datasets`.
        roots = [locate(root, base) for base in (folder, Path(), Path("datasets"), folder / ".." / "datasets")]
        for base in (*roots, folder):
            # Roboflow writes ../valid/images for a folder that is beside the file.
            for spelling in (entry, entry.replace("\\", "/").removeprefix("../")):
                if os.path.exists(found := locate(spelling, base)):
                    if base not in roots:
                        notes.append(f"{self._path}: its path, {root}, has no {entry}, so {found} was read.")
                    return found
        raise CaseError(f"{self._path}: val: {no_such_path(locate(entry, roots[0]))}")

    def names(self) -> tuple[str, ...]:
        """Empty if it gives none."""
        names = self._keys.get("names") or []
        if isinstance(names, dict):
            by_number = {int(key): name for key, name in names.items() if key.strip().isdecimal()}
            names = [by_number.get(number) for number in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
            raise CaseError(f"{self._path}: names must be a list, or lines such as `0: person` that count up from 0.")
        if names and (count := str(self._keys.get("nc") or len(names)).strip()) != str(len(names)):
            raise CaseError(f"{self._path}: has {len(names)} names, and nc is {count}. Make them agree.")
        return tuple(names)

    @property
    def has_keypoints(self) -> bool:
        return bool(self._keys.get("kpt_shape"))
