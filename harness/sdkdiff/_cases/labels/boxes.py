"""What every format of true boxes shares: numbering the classes as the model does, and placing boxes in its input."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdkdiff._cases.images import SUFFIXES
from sdkdiff._cases.labels.geometry import Frame, in_proportion, turned_upright
from sdkdiff._cases.picture_file import QUARTER_TURNS, orientation, upright_size
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Array

CROWD, DIFFICULT = 1, 2
"""Kinds of box that need not be found, and that it is no mistake to find."""
GROUPING = ""
"""In place of the first class's name, if it only groups the others. Some models have a score for it, and some none."""
_TURNED = "are turned by EXIF and were labelled as they are stored, so their boxes were turned with them"
_MISSHAPEN = "have other proportions than the labels give them. Check that the boxes are for the same view"
_STRETCHED = "are arrays, and their boxes were stretched to the input. If they were padded or cropped, give --resize"
_UNDECIDED = "are turned or mirrored by EXIF, which their sizes do not show. Their boxes are taken to be upright"


def finite_number(text: str, complaint: str) -> float:
    """Raises ValueError with the complaint."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(complaint)
    return number


class Annotation(NamedTuple):
    """Of one picture."""

    rows: Sequence[Sequence[float]]
    """x1, y1, x2, y2, the class in the labels' own order, and 0 or a kind of box."""
    size: tuple[float, float] | None = None
    """The height and width that the rows are in. None for fractions of the upright picture."""


@dataclass(frozen=True)
class Boxes:
    """As a file or folder has them."""

    path: Path
    annotations: Sequence[Annotation | None]
    """For each sample."""
    names: tuple[str, ...]
    """Empty if the classes have only numbers."""

    @property
    def used(self) -> set[int]:
        return {int(row[4]) for each in self.annotations if each for row in each.rows}

    def numbering(self, given: Sequence[str], exported: Sequence[str], notes: list[str]) -> dict[int, int]:
        """The model's number for each class that has a box, by the user's list, or else by the model's own."""
        classes, same = given or exported, {number: number for number in self.used}
        if not classes:
            return same
        if not self.names:
            if (highest := max(same, default=0)) >= len(classes):
                raise CaseError(f"{self.path}: has class {highest}, and the model has 0 to {len(classes) - 1}.")
            return same
        positions = _positions(self.names, classes)
        wanted: Collection[int] = [at for at, name in enumerate(self.names) if name != GROUPING] if given else same
        if not (lacking := [self.names[at] for at in sorted(wanted) if at not in positions]):
            return positions
        skipped = self.names.count(GROUPING)
        in_order = {at: at - skipped for at in range(skipped, len(self.names))}
        if given or len(in_order) != len(classes) or not positions.items() <= in_order.items():
            whose = "the list of classes" if given else "the model's metadata"
            advice = suggest(lacking[0], classes) + ("" if given else " --classes renames the model's.")
            raise CaseError(f"{self.path}: has the category {lacking[0]}, which {whose} lacks. {advice}")
        notes.append(f"The model has no class called {lacking[0]}, so those of {self.path.name} go by their order.")
        return in_order

    def placed(
        self, numbers: dict[int, int], origins: Sequence[Path], frames: Sequence[Frame], notes: list[str]
    ) -> list[Array | None]:
        doubts: dict[str, list[Path]] = defaultdict(list)

        def table_of(annotation: Annotation, origin: Path, frame: Frame) -> Array:
            table = np.array(annotation.rows, np.float64).reshape(-1, 6)
            table[:, 4] = [numbers[int(number)] for number in table[:, 4]]
            size, is_picture = annotation.size or (1, 1), origin.suffix.lower() in SUFFIXES
            if annotation.size and (doubt := _doubt(size, origin, frame)):
                doubts[doubt].append(origin)
                if doubt == _TURNED:
                    table[:, :4] = turned_upright(table[:, :4], size[0], size[1], orientation(origin))
                    size = size[1], size[0]
            fractions = table[:, :4] / np.tile(size[::-1], 2)
            return frame.boxes(fractions, table[:, 4:], upright_size(origin) if is_picture else size)

        each = zip(self.annotations, origins, frames, strict=True)
        samples = [None if own is None else table_of(own, origin, frame) for own, origin, frame in each]
        notes.extend(f"{len(found)} picture(s), such as {found[0]}, {doubt}." for doubt, found in doubts.items())
        return samples


def _positions(names: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """Of those of `names` that are among `classes`, as they are written or else but for case and word breaks."""

    def loosely(name: str) -> str:
        return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())

    exact = {name: at for at, name in reversed(list(enumerate(classes)))}
    loose = {loosely(name): at for name, at in exact.items()}
    found = {at: exact.get(name, loose.get(loosely(name))) for at, name in enumerate(names)}
    return {at: position for at, position in found.items() if position is not None}


def _doubt(size: tuple[float, float], origin: Path, frame: Frame) -> str:
    """Some labelling tools obey EXIF and some do not, and only the height and width that they wrote tell which."""
    if origin.suffix.lower() not in SUFFIXES:
        return _STRETCHED if frame.is_stretched and not in_proportion(size, (frame.height, frame.width)) else ""
    upright, turn = upright_size(origin), orientation(origin)
    if turn in QUARTER_TURNS and not in_proportion(upright, upright[::-1]):
        if in_proportion(size[::-1], upright):
            return _TURNED
    elif turn != 1 and in_proportion(size, upright):
        return _UNDECIDED
    is_as_fed = frame.is_stretched and size == (frame.height, frame.width)
    return "" if is_as_fed or in_proportion(size, upright) else _MISSHAPEN
