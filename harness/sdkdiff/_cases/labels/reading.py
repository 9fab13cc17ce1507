"""Telling the form of a file or folder of labels, and pairing them with a case's samples."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdkdiff._cases import arrays, images
from sdkdiff._cases.case import LabelKind, Labels
from sdkdiff._cases.dataset_yaml import DatasetYaml, is_dataset
from sdkdiff._cases.files import read_json, read_limited_text, walk
from sdkdiff._cases.labels import coco, masks, stored, voc, yolo
from sdkdiff._cases.labels.boxes import Boxes
from sdkdiff._cases.labels.geometry import Views
from sdkdiff._cases.labels.masks import MaskSet
from sdkdiff._cases.labels.matching import by_file, sample_test
from sdkdiff._cases.labels.table import TableReader, class_name
from sdkdiff._cases.sample_set import OnDemand
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.textfiles import check_depth

_Samples = Sequence[Array | None]


@dataclass(frozen=True)
class LabelReader:
    path: Path
    views: Views
    task_kind: object
    classes: tuple[str, ...]
    """The user's own list."""
    exported: tuple[str, ...]
    """The classes in the model's metadata. Unlike the user's, they give way to labels that call them otherwise."""
    has_keypoints: bool
    notes: list[str]

    @property
    def origins(self) -> Sequence[Path]:
        return self.views.origins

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
        if is_dataset(self.path):
            dataset = DatasetYaml(self.path)
            return self._yolo((), tuple(map(class_name, dataset.names())), dataset.has_keypoints)
        if suffix == voc.SUFFIX:
            return self._voc([self.path], self.path.parent)
        if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".pkl", *images.SUFFIXES):
            raise CaseError(
                f"{self.path}: labels cannot be read from it. Save them as a CSV with the columns file,label."
            )
        entries = TableReader(self.path, self._is_text, self._is_sample, self.notes).read()
        if entries[0].file:
            return self._named([(entry.file, entry.label) for entry in entries])
        return self._in_order([entry.label for entry in entries])

    @property
    def _is_text(self) -> bool:
        return self.task_kind == "match"

    @functools.cached_property
    def _is_sample(self) -> Callable[[str], bool]:
        return sample_test(self.origins)

    def _boxes(self, boxes: Boxes) -> Labels:
        numbers = boxes.numbering(self.classes, self.exported, self.notes)
        samples = boxes.placed(numbers, self.origins, self.views.frames(self.path, self.notes), self.notes)
        return self._labels(samples, LabelKind.BOXES, self.classes or self.exported or boxes.names)

    def _yolo(self, files: Sequence[Path], names: tuple[str, ...] = (), has_keypoints: bool = False) -> Labels:
        matched = yolo.paired(self.path, files, self.origins, self.notes)
        return self._boxes(
            yolo.read_boxes(self.path, matched, names, has_keypoints=has_keypoints or self.has_keypoints)
        )

    def _voc(self, files: Sequence[Path], top: Path) -> Labels:
        """By each file's own name: the `filename` inside is often that of before the pictures were renamed."""
        pairs = [(file.relative_to(top).as_posix(), file) for file in files]
        boxes = voc.read_boxes(self.path, by_file(pairs, self.origins, self.path, self.notes), self.origins)
        if len(boxes.names) > 1 and not (self.classes or self.exported):
            self.notes.append(f"The classes of {self.path.name} are in alphabetical order. --classes gives another.")
        return self._boxes(boxes)

    def _labels(self, samples: _Samples, kind: LabelKind | None = None, classes: Sequence[str] = ()) -> Labels:
        kind = kind or (LabelKind.TEXT if self._is_text else LabelKind.CLASSES)
        if kind is LabelKind.CLASSES:
            samples = [None if own is None else np.array(list(map(class_name, own)), object) for own in samples]
            given = {label for own in samples if own is not None for label in own}
            # ImageNet's folders have other names than its classes have in an export, and are in their order.
            if not self.classes and all(label in self.exported or label.isdecimal() for label in given):
                classes = self.exported
        if kind is LabelKind.TEXT:
            if not any(text.strip() for own in samples if own is not None for text in own):
                raise CaseError(f"{self.path}: all its texts are empty, so no character could be got wrong.")
            self.notes.extend(not_used(["the list of classes"] if self.classes else [], "The labels are text."))
        pictures = all(origin.suffix.lower() in images.SUFFIXES for origin in self.origins)
        held = samples if isinstance(samples, OnDemand) else tuple(samples)
        return Labels(kind, held, tuple(classes) or self.classes, pictures)

    def _named(self, pairs: Sequence[tuple[str, str]]) -> Labels:
        matched = by_file(pairs, self.origins, self.path, self.notes)
        return self._labels([None if label is None else np.array([label], object) for label in matched])

    def _split(self, rows: Array, what: str = "label(s) with no file names") -> list[Array]:
        """One row for each sample, or for each element of each sample's batch."""
        batches = [shape[0] if shape else 1 for shape in self.views.shapes]
        if len(rows) not in (len(batches), sum(batches)):
            rows_too = f", of {sum(batches)} rows in all" if sum(batches) != len(batches) else ""
            raise CaseError(
                f"{self.path}: has {len(rows)} {what}, and the case has {len(batches)} sample(s){rows_too}. "
                "Give one for each, or name the samples, as a CSV with the columns file,label does."
            )
        return np.split(rows, len(rows) if len(rows) == len(batches) else np.cumsum(batches)[:-1])

    def _in_order(self, labels: Sequence[str]) -> Labels:
        return self._labels(self._split(np.array(labels, object)))

    def _array(self, array: Array) -> Labels:
        if self._holds_masks(array):
            found = self._split(masks.as_masks(array, self.path), f"mask(s) in an array of shape {list(array.shape)}")
            return self._labels(self._mask_set.from_arrays(found), LabelKind.MASKS)
        return self._labels(self._split(self._row_labels(array), f"label(s) in an array of shape {list(array.shape)}"))

    def _holds_masks(self, array: Array) -> bool:
        return sum(size > 1 for size in array.shape[1:]) > 1 or self.task_kind == "segmentation"

    def _row_labels(self, array: Array) -> Array:
        if array.ndim > 1 and array.size > len(array) and array.dtype.kind in "biuf":
            table = array.reshape(len(array), -1)
            if np.isin(table, (0, 1)).all() and (table.sum(axis=1) == 1).all():
                array = table.argmax(axis=1)
        if array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.rint(array))).all():
            raise CaseError(f"{self.path}: holds fractions or NaN, not classes. Stored outputs go with --outputs.")
        whole = array.astype(np.int64) if array.dtype.kind in "bf" else array
        return np.array(list(map(str, whole.ravel())), object)

    def _npz(self, held: Mapping[str, Array]) -> Labels:
        if stored.FORMAT_KEY in held:
            return stored.stored_labels(held, self.path, len(self.origins))
        names = [name for name in held if len(held) == 1 or name.lower() in ("labels", "label", "y", "target")]
        if len(names) != 1:
            raise CaseError(f"{self.path}: holds {', '.join(held) or 'nothing'}. Name the one to use labels.")
        array = held[names[0]]
        for files in (each for each in held.values() if each is not array and each.dtype.hasobject):
            if files.shape == array.shape[:1] and files.ndim and any(map(self._is_sample, files)):
                return self._named_rows(files, array)
        return self._array(array)

    def _named_rows(self, files: Array, array: Array) -> Labels:
        labels = self._row_labels(array) if not self._holds_masks(array) else ()
        if len(labels) != len(files):
            advice = "Give masks as a folder, with a file for each sample."
            raise CaseError(f"{self.path}: names its samples, and has not one class or text for each. {advice}")
        return self._named(list(zip(files, labels, strict=True)))

    def _json(self) -> Labels:
        data = read_json(self.path, pairs_hook=self._json_object)
        if isinstance(data, dict) and "annotations" in data:
            return self._boxes(
                coco.read_boxes(data, self.path, self.origins, self.classes or self.exported, self.notes)
            )
        check_depth(data, self.path)
        items = list(data.values()) if isinstance(data, dict) else data
        if not isinstance(items, list) or not all(isinstance(item, str | int | float | None) for item in items):
            raise CaseError(f"{self.path}: is not COCO's format, a list of labels, or an object from file to label.")
        if isinstance(data, dict):
            blank = (None,) if self._is_text else (None, "")
            return self._named([(file, str(label)) for file, label in data.items() if label not in blank])
        if None in items:
            advice = "To leave a sample out, write an object from file to label."
            raise CaseError(f"{self.path}: label {items.index(None) + 1} is null. {advice}")
        return self._in_order(list(map(str, items)))

    def _json_object(self, pairs: list[tuple[str, object]]) -> dict[str, object]:
        last = dict(pairs)
        for key, value in pairs if len(last) < len(pairs) else ():
            if value != last[key]:
                raise CaseError(f"{self.path}: gives {key} twice, with different values. Keep one.")
        return last

    def _folder(self) -> Labels:
        top = Path(os.path.abspath(self.path))
        inside = [Path(os.path.abspath(origin)) for origin in self.origins]
        files = [path for listed in walk(self.path, lambda _: True) for path in listed.files]
        if self._is_text and (texts := [path for path in files if path.suffix.lower() == ".txt"]):
            return self._named([(str(path.relative_to(self.path)), read_limited_text(path).strip()) for path in texts])
        samples = [path.relative_to(top) for path in inside if path.is_relative_to(top)]
        holds_samples = len(samples) == len(inside)
        found = [] if holds_samples else masks.of_classes(files)
        # Classes and masks may have boxes or captions beside them.
        is_another_form = found or (holds_samples and len({path.parts[0] for path in samples if path.parts[1:]}) > 1)
        if self.task_kind == "detection" or not (self.task_kind or is_another_form):
            texts = list(filter(yolo.is_label_file, files))
            xml = [path for path in files if path.suffix.lower() == voc.SUFFIX]
            if any(self._is_sample(path.name) for path in texts):
                self.notes.extend(not_used(xml, "The labels were read from the .txt files."))
                return self._yolo(texts)
            if any(self._is_sample(path.name) for path in xml):
                return self._voc(xml, self.path)
        if holds_samples:
            return self._class_folders(samples)
        if not found:
            raise CaseError(
                f"{self.path}: holds neither the samples, in a folder for each class, nor masks as .png files, "
                f"nor boxes in .txt or .xml files that are named as the samples, such as {self.origins[0].stem}.txt."
            )
        return self._mask_files(found)

    def _class_folders(self, samples: Sequence[Path]) -> Labels:
        if not any(len(path.parts) > 1 for path in samples):
            raise CaseError(f"{self.path}: holds the samples, but not in a folder for each class.")
        pairs = [(str(path), path.parts[0]) for path in dict.fromkeys(samples) if len(path.parts) > 1]
        labels, folders = self._named(pairs), sorted({class_name(folder) for _, folder in pairs})
        are_numbers = labels.kind is LabelKind.CLASSES and not labels.classes and all(map(str.isdecimal, folders))
        has_two_orders = are_numbers and list(map(int, folders)) != list(range(len(folders)))
        return dataclasses.replace(labels, folders=tuple(folders)) if has_two_orders else labels

    def _mask_files(self, found: Sequence[Path]) -> Labels:
        def sample_name(mask: str) -> str:
            return mask if self._is_sample(mask) else masks.sample_name(mask)

        pairs = [(path.relative_to(self.path).as_posix(), path) for path in found]
        matched = by_file(pairs, self.origins, self.path, self.notes, sample_name)
        return self._labels(self._mask_set.from_files(matched), LabelKind.MASKS)

    @property
    def _mask_set(self) -> MaskSet:
        return MaskSet(self.path, self.views, self.notes)
