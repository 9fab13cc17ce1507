"""YOLO's labels: a text file for each picture, with a line of `class x y width height`, in fractions, for each box."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sdkdiff._cases import images
from sdkdiff._cases.files import entries_of, folded, locate, read_limited_text
from sdkdiff._cases.labels.boxes import Annotation, Boxes, finite_number
from sdkdiff._cases.labels.matching import by_file
from sdkdiff._cases.labels.table import read_classes
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError

SUFFIX = ".txt"
_CLASS_LISTS = ("classes.txt", "_darknet.labels", "obj.names")
"""As labelImg, Roboflow and CVAT leave them among the labels."""
_BOX, _TRIANGLE = 4, 6
"""Counts of coordinates."""
_OVERHANG = 0.01
_MOST_CLASSES = 100_000
_BACKGROUND = "have no label file, so they count as showing no object, as in YOLO"


def usual_files(pictures: Sequence[Path]) -> dict[Path, Path]:
    """Each picture's label file, if it has one: with `labels` for the last `images` in its path, or else beside it."""
    found: dict[Path, Path] = {}
    by_folder: dict[Path, dict[str, Path]] = {}
    for picture in pictures:
        if picture.parent not in by_folder:
            files = [path for folder in _label_folders(picture.parent) for path in _label_files(folder)]
            by_folder[picture.parent] = {folded(path.stem): path for path in reversed(files)}
        if picture.suffix.lower() in images.SUFFIXES and (file := by_folder[picture.parent].get(folded(picture.stem))):
            found[picture] = file
    return found


def _label_folders(pictures: Path) -> list[Path]:
    parts = Path(os.path.abspath(pictures)).parts
    last = max((at for at, part in enumerate(parts) if folded(part) in ("images", "jpegimages")), default=0)
    sibling = [locate("/".join(("labels", *parts[last + 1 :])), Path(*parts[:last]))] if last else []
    return [folder for folder in (*sibling, Path(*parts)) if folder.is_dir()]


def _label_files(folder: Path) -> list[Path]:
    return [path for path, is_folder in entries_of(folder).items() if not is_folder and is_label_file(path)]


def is_label_file(path: Path) -> bool:
    name = folded(path.name)
    return name.endswith(SUFFIX) and name not in _CLASS_LISTS and not name.startswith("readme")


def paired(path: Path, files: Sequence[Path], origins: Sequence[Path], notes: list[str]) -> list[Path | None]:
    """Each sample's label file. `path` is a data.yaml, or a folder that holds `files`, perhaps of other splits too."""
    if array := next((origin for origin in origins if origin.suffix.lower() not in images.SUFFIXES), None):
        raise CaseError(f"{path}: YOLO's labels are in fractions of a picture, and {array} is none. Give the pictures.")
    found = usual_files(origins)
    if path.is_dir() and not (found and all(file.is_relative_to(os.path.abspath(path)) for file in found.values())):
        pairs = [(file.relative_to(path).as_posix(), file) for file in files]
        matched = by_file(pairs, origins, path, notes, unlabelled_count=True)
    elif found:
        matched, used = [found.get(origin) for origin in origins], set(found.values())
        beside = (file for folder in sorted({file.parent for file in used}) for file in _label_files(folder))
        notes.extend(not_used([file for file in beside if file not in used], "No sample is a picture of that name."))
    else:
        raise CaseError(
            f"{path}: no picture, such as {origins[0]}, has a {SUFFIX} file in a labels folder beside its images "
            "folder. Give the labels' folder to --labels, and this file to --classes."
        )
    if bare := [origin for origin, file in zip(origins, matched, strict=True) if file is None]:
        notes.append(f"{len(bare)} picture(s), such as {bare[0]}, {_BACKGROUND}.")
    return matched


def read_boxes(path: Path, files: Sequence[Path | None], names: tuple[str, ...], *, has_keypoints: bool) -> Boxes:
    folders = [*dict.fromkeys(file.parent for file in files if file), *([path] if path.is_dir() else [])]
    lists = [each for folder in folders for each in entries_of(folder) if folded(each.name) in _CLASS_LISTS]
    names = names or (read_classes(lists[0]) if lists else ())
    annotations = [Annotation(_rows(file, len(names), has_keypoints) if file else ()) for file in files]
    return Boxes(path, annotations, names)


def _rows(file: Path, class_count: int, has_keypoints: bool) -> list[tuple[float, ...]]:
    rows = []
    for number, line in enumerate(read_limited_text(file).split("\n"), start=1):
        if words := _words(line.partition("#")[0]):
            try:
                rows.append(_row(words, class_count or _MOST_CLASSES, has_keypoints))
            except ValueError as error:
                raise CaseError(f"{file}, line {number}: {error}.") from None
    return list(dict.fromkeys(rows))  # Ultralytics too counts a repeated line once.


def _words(line: str) -> list[str]:
    """Commas separate only where nothing else does. Otherwise they are decimal commas."""
    words = [word.strip(",\"'") for word in re.split(r"[\s;]+", line.replace("\N{MINUS SIGN}", "-"))]
    words = list(filter(None, words))
    return words[0].split(",") if len(words) == 1 else words


def _row(words: Sequence[str], class_count: int, has_keypoints: bool) -> tuple[float, ...]:
    kind, *values = map(_number, words)
    if not (kind.is_integer() and 0 <= kind < class_count):
        known = f"0 to {class_count - 1}" if class_count < _MOST_CLASSES else "whole numbers from 0"
        raise ValueError(f"its class is {words[0]}, and the classes are {known}")
    values = values[:_BOX] if has_keypoints else values
    if len(values) != _BOX and (len(values) < _TRIANGLE or len(values) % 2):
        advice = "Write `class x y width height`, or a class and a polygon. Keypoints need kpt_shape in a data.yaml"
        raise ValueError(f"has {len(words)} number(s). {advice}")
    if outside := [value for value in values if not -_OVERHANG <= value <= 1 + _OVERHANG]:
        raise ValueError(f"{outside[0]:g} is not from 0 to 1. Divide pixels by the picture's width and height")
    if len(values) > _BOX:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), kind, 0
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2, kind, 0


def _number(word: str) -> float:
    complaint = f"{word[:40]!r} is not a number. Write `class x y width height`, with the class's number"
    return finite_number(word.replace(",", "."), complaint)
