"""COCO's JSON for object detection."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, FiniteFloat, PositiveFloat

from sdkdiff._cases.images import SUFFIXES
from sdkdiff._cases.labels.geometry import Frame, in_proportion, turned_upright
from sdkdiff._cases.labels.matching import by_file
from sdkdiff._cases.labels.table import class_name
from sdkdiff._cases.picture_file import QUARTER_TURNS, orientation, upright_size
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.outcome import Array
from sdkdiff._core.textfiles import validate

_LONGEST_MESSAGE = 400
_TURNED = "are turned by EXIF and were labelled as they are stored, so their boxes were turned with them"
_MISSHAPEN = "have other proportions than the labels give them. Check that the boxes are for the same view"
_UNDECIDED = "are turned or mirrored by EXIF, which their sizes do not show. Their boxes are taken to be upright"


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: PositiveFloat
    height: PositiveFloat


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Category(BaseModel):
    id: int
    name: Annotated[str, AfterValidator(class_name)]


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_boxes(
    data: Mapping[str, Any],
    path: Path,
    origins: Sequence[Path],
    frames: Sequence[Frame],
    classes: Sequence[str],
    notes: list[str],
) -> tuple[list[Array | None], tuple[str, ...]]:
    """Each sample's boxes, and the classes' names. Without `classes`, they are numbered in the order of their ids."""
    try:
        file = validate(_File, data, path)
    except UsageError as error:
        raise CaseError(str(error)[:_LONGEST_MESSAGE]) from error
    categories = sorted(file.categories, key=lambda category: category.id)
    for category in (category for category in categories if classes and category.name not in classes):
        raise CaseError(f"{path}: has the category {category.name}, which the list of classes lacks.")
    numbers = {each.id: classes.index(each.name) if classes else at for at, each in enumerate(categories)}
    images = {image.id for image in file.images}
    rows = defaultdict(list)
    for at, box in enumerate(file.annotations, start=1):
        if box.category_id not in numbers or box.image_id not in images:
            raise CaseError(f"{path}: annotation {at} has a category_id or an image_id that the file does not list.")
        x, y, width, height = box.bbox
        rows[box.image_id].append((x, y, x + width, y + height, numbers[box.category_id], box.iscrowd))

    doubts: dict[str, list[Path]] = defaultdict(list)

    def boxes(image: _Image, origin: Path, frame: Frame) -> Array:
        table, size = np.array(rows[image.id], np.float64).reshape(-1, 6), (image.height, image.width)
        if doubt := _doubt(size, origin, frame):
            doubts[doubt].append(origin)
        if doubt == _TURNED:
            table[:, :4], size = turned_upright(table[:, :4], *size, orientation(origin)), size[::-1]
        table[:, :4] = frame.corners(table[:, :4], *size)
        return table[(table[:, 2:4] > table[:, :2]).all(axis=1)] if frame.resize == "crop" else table

    matched = by_file([(image.file_name, image) for image in file.images], origins, path, notes)
    placed = zip(matched, origins, frames, strict=True)
    samples = [None if image is None else boxes(image, origin, frame) for image, origin, frame in placed]
    notes.extend(f"{len(found)} picture(s), such as {found[0]}, {doubt}." for doubt, found in doubts.items())
    return samples, tuple(classes) or tuple(category.name for category in categories)


def _doubt(size: tuple[float, float], origin: Path, frame: Frame) -> str:
    """Some labelling tools obey EXIF and some do not, and only the height and width that they wrote tell which."""
    if origin.suffix.lower() not in SUFFIXES:
        return ""
    upright, turn = upright_size(origin), orientation(origin)
    if turn in QUARTER_TURNS and not in_proportion(upright, upright[::-1]):
        if in_proportion(size[::-1], upright):
            return _TURNED
    elif turn != 1 and in_proportion(size, upright):
        return _UNDECIDED
    is_as_fed = frame.resize == "stretch" and size == (frame.height, frame.width)
    return "" if is_as_fed or in_proportion(size, upright) else _MISSHAPEN
