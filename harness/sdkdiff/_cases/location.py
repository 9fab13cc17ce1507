"""Where a user's case is, which of the files there are its parts, and whether they have changed."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._cases.case import Fingerprint
from sdkdiff._cases.files import folded, listing
from sdkdiff._cases.samples import INPUT_LIST
from sdkdiff._cases.settings import CASE_FILE
from sdkdiff._core.digest import Stamp, digest, stamp_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outdir import MANIFEST
from sdkdiff._core.settings import UserSettings

MODEL_FILE = "model.onnx"
TFLITE_FILE = "model.tflite"
SOURCE_TFLITE = "source.tflite"
"""A source model that is not also the case's own `.tflite` model."""
MODEL_SUFFIXES = (".onnx", ".tflite")
COMPANION_SUFFIXES = (".encodings", ".tflite", ".ENCODINGS", ".TFLITE")
SIGNS_OF_A_CASE = (CASE_FILE, "inputs", "calibration", INPUT_LIST, "test_data_set_0", "prompts.txt")
_SELF_CONTAINED = (".onnx", ".pb", ".npy", ".npz")
"""Any other file, such as `case.toml` or an input list, may name files elsewhere."""
_EXTERNAL_DATA_KEY = b"location"
_MOST_BYTES = 4 << 20
_DEEPEST = 3


@dataclass(frozen=True)
class CaseLocation:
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
    described_in: Path | None = None
    """Rockchip's YAML file, which names the model and stands for a `case.toml`."""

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
        if self.owns_folder or self.described_in or os.path.lexists(folder / MODEL_FILE):
            return []
        return [folder / name for name in SIGNS_OF_A_CASE if os.path.lexists(folder / name)]


def whole_folder(model: Path) -> CaseLocation:
    return CaseLocation(os.path.basename(os.path.abspath(model.parent)), model, owns_folder=True)


def is_own_output(folder: Path) -> bool:
    return os.access(f"{folder}/{MANIFEST}", os.F_OK, follow_symlinks=False)


class _NotCovered(Exception):
    """The case may depend on more than can be seen here."""


def fingerprint(location: CaseLocation, options: UserSettings) -> Fingerprint | None:
    """A digest of a small case's files, which takes a fraction of the time that reading the case does.

    Equal only for equal cases. None for any case whose content is not all in plain sight.
    """
    if options.paths() or location.described_in:
        return None
    stamps: dict[str, Stamp] = {}
    try:
        contents, room = [], _MOST_BYTES
        for name, path in _files(location, stamps):
            stamps[path] = stamp_of(path)
            with open(path, "rb", buffering=0) as file:
                room -= os.fstat(file.fileno()).st_size
                if room < 0 or _EXTERNAL_DATA_KEY in (data := file.readall()):
                    return None
            contents.append((name, data))
    except (_NotCovered, OSError):
        return None
    about = (location.name, location.model.name, location.owns_folder, location.notes, options)
    return Fingerprint(digest(about, contents), stamps)


def _files(location: CaseLocation, stamps: dict[str, Stamp]) -> Iterator[tuple[str, str]]:
    model = str(location.model)
    if location.owns_folder:
        yield from _files_under(os.path.dirname(model) or ".", "", _DEEPEST, stamps)
        return
    stem = os.path.splitext(model)[0]
    if (
        not os.path.isfile(model)
        or location.stray_parts()
        or any(os.path.lexists(stem + suffix) for suffix in COMPANION_SUFFIXES)
    ):
        raise _NotCovered
    stamps.update(dict.fromkeys((stem + suffix for suffix in COMPANION_SUFFIXES), ()))
    yield "", model


def _files_under(folder: str, prefix: str, depth: int, stamps: dict[str, Stamp]) -> Iterator[tuple[str, str]]:
    stamps[folder] = stamp_of(folder)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if not entries:
        raise _NotCovered
    for entry in entries:
        if depth and entry.is_dir():
            yield from _files_under(entry.path, f"{prefix}{entry.name}/", depth - 1, stamps)
        elif entry.is_file() and entry.name.lower().endswith(_SELF_CONTAINED):
            yield prefix + entry.name, entry.path
        else:
            raise _NotCovered
