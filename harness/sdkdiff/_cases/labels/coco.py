"""COCO's JSON for object detection."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, FiniteFloat, PositiveFloat

from sdkdiff._cases.labels.boxes import CROWD, GROUPING, Annotation, Boxes
from sdkdiff._cases.labels.matching import by_file
from sdkdiff._cases.labels.table import class_name
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.textfiles import validate

_LONGEST_MESSAGE = 400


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
    supercategory: object = None


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_boxes(
    data: Mapping[str, Any], path: Path, origins: Sequence[Path], classes: Sequence[str], notes: list[str]
) -> Boxes:
    """The classes are in the order of their ids. `classes` are the model's, if they are known."""
    try:
        file = validate(_File, data, path)
    except UsageError as error:
        raise CaseError(str(error)[:_LONGEST_MESSAGE]) from error
    categories = sorted(file.categories, key=lambda category: category.id)
    numbers = {category.id: at for at, category in enumerate(categories)}
    images = {image.id for image in file.images}
    rows = defaultdict(list)
    for at, box in enumerate(file.annotations, start=1):
        if box.category_id not in numbers or box.image_id not in images:
            raise CaseError(f"{path}: annotation {at} has a category_id or an image_id that the file does not list.")
        x, y, width, height = box.bbox
        rows[box.image_id].append((x, y, x + width, y + height, numbers[box.category_id], CROWD * box.iscrowd))
    names = [category.name for category in categories]
    if _only_groups(categories, file.annotations):
        if not classes:
            notes.append(
                f"{path.name}: the category {names[0]} only groups the others. It counts as class 0 unless the model "
                "has one score fewer than there are categories, or --classes leaves it out."
            )
        names[0] = GROUPING
    matched = by_file([(image.file_name, image) for image in file.images], origins, path, notes)
    annotations = [Annotation(rows[image.id], (image.height, image.width)) if image else None for image in matched]
    return Boxes(path, annotations, tuple(names))


def _only_groups(categories: Sequence[_Category], annotations: Sequence[_Annotation]) -> bool:
    """Roboflow puts a category first that has no box, and alone has the supercategory "none". Names do not tell."""
    if len(categories) < 2 or any(box.category_id == categories[0].id for box in annotations):
        return False
    first, *others = (str(category.supercategory).strip(" .").lower() in ("none", "") for category in categories)
    return first and not any(others)
