"""Where a user's case is, and which of the files there are its parts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._cases.files import folded, listing
from sdkdiff._cases.input_list import INPUT_LIST
from sdkdiff._cases.settings import CASE_FILE
from sdkdiff._core.errors import CaseError

MODEL_FILE = "model.onnx"
TFLITE_FILE = "model.tflite"
SOURCE_TFLITE = "source.tflite"
"""A source model that is not also the case's own `.tflite` model."""
MODEL_SUFFIXES = (".onnx", ".tflite")
COMPANION_SUFFIXES = (".encodings", ".tflite", ".ENCODINGS", ".TFLITE")
SIGNS_OF_A_CASE = (CASE_FILE, "inputs", "calibration", INPUT_LIST, "test_data_set_0")


@dataclass(frozen=True)
class Location:
    name: str
    model: Path
    owns_folder: bool
    """Whether the other files in the model's folder belong to this case."""
    confined: bool = False
    """Someone else made the folder, so it may not name any file outside itself."""
    notes: tuple[str, ...] = ()
    """What the search that found it wants the user to know."""
    longer_name: str = ""
    """To go by if another case has its name."""

    @property
    def is_tflite(self) -> bool:
        return self.model.suffix.lower() == ".tflite"

    def entries(self) -> dict[str, Path]:
        """The case's files by folded name. A bare model has only those that share its name."""
        if self.owns_folder:
            return {folded(name): path for name, path in listing(self.model.parent).items()}
        # Probed rather than listed, since the folder may hold ten thousand other models.
        companions = (self.model.with_suffix(suffix) for suffix in COMPANION_SUFFIXES)
        return {folded(path.name): path for path in companions if os.path.lexists(path)}

    def companion(self, entries: Mapping[str, Path], suffix: str, unless: str) -> Path | None:
        """The file of this kind that has the model's name, or else the only one whose name does not end in `unless`."""
        if named := entries.get(folded(self.model.stem) + suffix):
            return named
        others = {name.removesuffix(".onnx") + suffix for name in entries if name.endswith(".onnx")}
        found = [path for name, path in entries.items() if name.endswith(suffix) and not name.endswith(unless)]
        found = [path for path in found if folded(path.name) not in others]
        if len(found) > 1:
            names = " and ".join(path.name for path in found)
            raise CaseError(f"{self.model.parent}: holds {names}. Rename the one to use {self.model.stem}{suffix}.")
        return found[0] if found else None

    def stray_parts(self) -> list[Path]:
        """The makings of a case folder beside a bare model, which it does not get."""
        folder = self.model.parent
        if self.owns_folder or os.path.lexists(folder / MODEL_FILE):
            return []
        return [folder / name for name in SIGNS_OF_A_CASE if os.path.lexists(folder / name)]


def whole_folder(model: Path) -> Location:
    return Location(os.path.basename(os.path.abspath(model.parent)), model, owns_folder=True)
