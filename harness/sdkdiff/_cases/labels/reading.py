"""Telling the form of a file or folder of labels, and pairing them with a case's samples."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdkdiff._cases import arrays, images
from sdkdiff._cases.case import LabelKind, Labels
from sdkdiff._cases.files import read_limited_text, walk
from sdkdiff._cases.labels import coco, masks, stored
from sdkdiff._cases.labels.geometry import Frame
from sdkdiff._cases.labels.matching import by_file
from sdkdiff._cases.labels.table import read_table
from sdkdiff._cases.settings import CaseSettings
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.textfiles import check_depth, nested_too_deeply

_Samples = Sequence[Array | None]
_AS_FLOAT = re.compile(r"[0-9]+([.,][0-9]*([eE][-+][0-9]+)?|[eE][-+][0-9]+)")


@dataclass(frozen=True)
class LabelReader:
    path: Path
    shapes: Sequence[tuple[int, ...]]
    """Of the first input of each sample."""
    origins: Sequence[Path]
    settings: CaseSettings
    classes: tuple[str, ...]
    notes: list[str]

    def read(self) -> Labels:
        suffix = self.path.suffix.lower()
        if self.path.is_dir():
            return self._folder()
        if suffix == ".npz":
            return self._npz(arrays.read_npz(self.path))
        if suffix in (".npy", ".pb"):
            return self._array(arrays.read_npy(self.path) if suffix == ".npy" else arrays.read_pb(self.path))
        if suffix == ".json":
            return self._json()
        if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".pkl", ".xml", *images.SUFFIXES):
            raise CaseError(
                f"{self.path}: labels cannot be read from it. Save them as a CSV with the columns file,label."
            )
        entries = read_table(self.path, is_text=self._is_text)
        if entries[0].file:
            return self._named([(entry.file, entry.label) for entry in entries])
        return self._in_order(np.array([entry.label for entry in entries], object))

    @property
    def _is_text(self) -> bool:
        return self.settings.task.get("kind") == "match"

    def _labels(self, samples: _Samples, kind: LabelKind | None = None, classes: Sequence[str] = ()) -> Labels:
        kind = kind or (LabelKind.TEXT if self._is_text else LabelKind.CLASSES)
        if kind is LabelKind.CLASSES:
            samples = [None if own is None else np.array(list(map(_plain, own)), object) for own in samples]
        pictures = all(origin.suffix.lower() in images.SUFFIXES for origin in self.origins)
        return Labels(kind, tuple(samples), tuple(classes) or self.classes, pictures)

    def _named(self, pairs: Sequence[tuple[str, str]]) -> Labels:
        matched = by_file(pairs, self.origins, self.path, self.notes)
        return self._labels([None if label is None else np.array([label], object) for label in matched])

    def _split(self, rows: Array) -> list[Array]:
        """One row for each sample, or for each element of each sample's batch."""
        batches = [shape[0] if shape else 1 for shape in self.shapes]
        if len(rows) not in (len(batches), sum(batches)):
            rows_too = f", of {sum(batches)} rows in all" * (sum(batches) != len(batches))
            raise CaseError(
                f"{self.path}: has {len(rows)} label(s) with no file names, and the case has {len(batches)} "
                f"sample(s){rows_too}. Give one for each, or a CSV with the columns file,label."
            )
        return np.split(rows, len(rows) if len(rows) == len(batches) else np.cumsum(batches)[:-1])

    def _in_order(self, labels: Array) -> Labels:
        return self._labels(self._split(labels))

    def _array(self, array: Array) -> Labels:
        if array.ndim > 2 or self.settings.task.get("kind") == "segmentation":
            return self._masks(self._split(masks.as_masks(array, self.path)))
        is_table = array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf"
        if is_table and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
            array = array.argmax(axis=1)
        if array.dtype.kind in "bf" and not np.array_equal(array, np.rint(array)):
            raise CaseError(f"{self.path}: holds fractions, not classes. Stored outputs go with --outputs.")
        whole = array.astype(np.int64) if array.dtype.kind in "bf" else array
        return self._in_order(np.array(list(map(str, whole.ravel())), object))

    def _npz(self, held: Mapping[str, Array]) -> Labels:
        if stored.FORMAT_KEY in held:
            return stored.stored_labels(held, self.path, len(self.shapes))
        names = [name for name in held if len(held) == 1 or name.lower() in ("labels", "label", "y", "target")]
        if len(names) != 1:
            raise CaseError(f"{self.path}: holds {', '.join(held) or 'nothing'}. Name the one to use labels.")
        return self._array(held[names[0]])

    def _json(self) -> Labels:
        try:
            data = json.loads(read_limited_text(self.path))
        except RecursionError:
            raise nested_too_deeply(self.path) from None
        except ValueError as error:
            raise CaseError(f"{self.path}: not valid JSON: {error}.") from error
        if isinstance(data, dict) and "annotations" in data:
            samples, classes = coco.read_boxes(data, self.path, self.origins, self._frames, self.classes, self.notes)
            return self._labels(samples, LabelKind.BOXES, classes)
        check_depth(data, self.path)
        items = list(data.values()) if isinstance(data, dict) else data
        if not isinstance(items, list) or not all(isinstance(item, str | int | float) for item in items):
            raise CaseError(f"{self.path}: is not COCO's format, a list of labels, or an object from file to label.")
        texts = list(map(str, items))
        return (
            self._named(list(zip(data, texts, strict=True)))
            if isinstance(data, dict)
            else self._in_order(np.array(texts, object))
        )

    def _folder(self) -> Labels:
        top = Path(os.path.abspath(self.path))
        inside = [Path(os.path.abspath(origin)) for origin in self.origins]
        files = [path for listed in walk(self.path, lambda _: True) for path in listed.files]
        if self._is_text and (texts := [path for path in files if path.suffix.lower() == ".txt"]):
            return self._named([(str(path.relative_to(self.path)), read_limited_text(path).strip()) for path in texts])
        if all(path.is_relative_to(top) for path in inside):
            return self._class_folders([path.relative_to(top) for path in inside])
        found = [path for path in files if path.suffix.lower() in masks.SUFFIXES]
        if not found:
            raise CaseError(
                f"{self.path}: holds neither the samples, in a folder for each class, nor masks as .png files."
            )
        pairs = [(masks.sample_name(path.relative_to(self.path)), path) for path in found]
        matched = by_file(pairs, self.origins, self.path, self.notes)
        return self._masks([None if path is None else masks.read_mask(path) for path in matched])

    def _class_folders(self, samples: Sequence[Path]) -> Labels:
        if not any(len(path.parts) > 1 for path in samples):
            raise CaseError(f"{self.path}: holds the samples, but not in a folder for each class.")
        return self._named([(str(path), path.parts[0]) for path in dict.fromkeys(samples) if len(path.parts) > 1])

    def _masks(self, found: _Samples) -> Labels:
        samples = masks.with_white_as_foreground(found)
        if self.settings.images.resize != "stretch":
            samples = [
                None if own is None else frame.masks(own) for own, frame in zip(samples, self._frames, strict=True)
            ]
        return self._labels(samples, LabelKind.MASKS)

    @property
    def _frames(self) -> list[Frame]:
        if any(len(shape) < 3 for shape in self.shapes):
            raise CaseError(f"{self.path}: describes pictures, and the model's first input is not one.")
        sizes = (images.height_and_width(shape, self.settings.images) for shape in self.shapes)
        return [Frame(*size, self.settings.images.resize) for size in sizes]


def _plain(label: str) -> str:
    """A class as it was meant: spreadsheets and numpy.savetxt write 7 as 7.0, 7,0 or 7.000e+00."""
    text = unicodedata.normalize("NFKC", label).strip()
    number = float(text.replace(",", ".")) if _AS_FLOAT.fullmatch(text) else None
    return str(int(number)) if number is not None and number.is_integer() else text


def read_classes(path: Path) -> tuple[str, ...]:
    """The classes' names, one a line, in the order of the model's scores."""
    names = tuple(map(_plain, read_limited_text(path).strip().split("\n")))
    if not all(names):
        raise CaseError(f"{path}: is empty or has an empty line, which would shift the classes after it. Name each.")
    return names
