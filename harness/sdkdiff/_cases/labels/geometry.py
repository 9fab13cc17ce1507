"""Moving masks and boxes as their picture was moved when it was resized for the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sdkdiff._cases.case import UNLABELLED_PIXEL
from sdkdiff._cases.images import SUFFIXES, height_and_width
from sdkdiff._cases.picture_file import QUARTER_TURNS, orientation
from sdkdiff._cases.resizing import Place, Resizing
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.settings import UserSettings

PLACE_UNKNOWN = (
    "Only preprocess knows where a picture lies in the input. Have it return `tensor, (x1, y1, x2, y2)`, "
    "with the whole picture's corners in the input's pixels."
)
_STRETCH = 1.1
"""Rounding a small picture's sides changes its proportions by less."""


def in_proportion(one: Sequence[float], other: Sequence[float]) -> bool:
    """Each is a height and a width."""
    ours, theirs = one[0] * other[1], one[1] * other[0]
    return max(ours, theirs) <= _STRETCH * min(ours, theirs)


def turned_upright(corners: Array, height: float, width: float, orientation: int) -> Array:
    """Rows of x1, y1, x2, y2 in a picture as it is stored, of that size, moved as EXIF's `orientation` moves it."""
    xs, ys = corners[:, 0::2], corners[:, 1::2]
    xs = width - xs[:, ::-1] if orientation in (2, 3, 7, 8) else xs
    ys = height - ys[:, ::-1] if orientation in (3, 4, 6, 7) else ys
    return np.stack((ys, xs) if orientation in QUARTER_TURNS else (xs, ys), axis=-1).reshape(-1, 4)


@dataclass(frozen=True)
class Frame:
    """The model's view of a picture."""

    height: int
    width: int
    resizing: Resizing | Place = field(default_factory=Resizing)
    """How the picture is resized, or where the user's function says that it put it."""

    @property
    def is_stretched(self) -> bool:
        return isinstance(self.resizing, Resizing) and self.resizing.way == "stretch"

    def _place(self, picture: Sequence[float]) -> Place:
        size = self.height, self.width
        return self.resizing if isinstance(self.resizing, Place) else self.resizing.place(picture, size)

    def boxes(self, corners: Array, others: Array, picture: Sequence[float]) -> Array:
        """Rows of x1, y1, x2, y2 in fractions of a picture of that size, with their `others`. A crop may lose some."""
        left, top, width, height = self._place(picture)
        table = np.hstack([corners * [width, height, width, height] + [left, top, left, top], others])
        if min(left, top) < 0 or left + width > self.width or top + height > self.height:
            table[:, :4] = table[:, :4].clip(0, [self.width, self.height] * 2)
            return table[(table[:, 2:4] > table[:, :2]).all(axis=1)]
        return table

    def masks(self, masks: Array, picture: Sequence[float] | None = None) -> Array:
        """Each pixel takes the class of the nearest. Padding is unlabelled. `picture` is its size, if it is known."""
        height, width = masks.shape[1:]
        place = self._place(picture or (height, width))
        is_as_fed = place == (0, 0, width, height) or not in_proportion((height, width), picture or (height, width))
        if is_as_fed and (height, width) == (self.height, self.width):
            return masks
        rows = np.floor((np.arange(self.height) + 0.5 - place.top) / (place.height / height)).astype(int)
        columns = np.floor((np.arange(self.width) + 0.5 - place.left) / (place.width / width)).astype(int)
        inside = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
        taken = masks[:, rows.clip(0, height - 1)][:, :, columns.clip(0, width - 1)]
        return np.where(inside, taken, np.uint8(UNLABELLED_PIXEL))


@dataclass(frozen=True)
class Views:
    """How a case's samples were made of their pictures."""

    shapes: Sequence[tuple[int, ...]]
    """Of the first input of each sample."""
    origins: Sequence[Path]
    settings: UserSettings
    places: Mapping[Path, Place]
    """What the user's `preprocess` said."""

    @property
    def are_stretched(self) -> bool:
        return not self.settings.preprocess and Resizing.of(self.settings).way == "stretch"

    def frames(self, subject: Path, notes: list[str]) -> list[Frame]:
        if any(len(shape) < 3 for shape in self.shapes):
            raise CaseError(f"{subject}: describes pictures, and the model's first input is not one.")
        if self.settings.preprocess:
            pictures = [origin for origin in self.origins if origin.suffix.lower() in SUFFIXES]
            if not all(origin in self.places for origin in pictures):
                raise CaseError(f"{subject}: cannot be placed. {PLACE_UNKNOWN}")
            if turned := [origin for origin in pictures if orientation(origin) != 1]:
                notes.append(
                    f"{len(turned)} picture(s), such as {turned[0]}, are turned by EXIF. Their labels fit only if "
                    "preprocess turns them upright, as cv2.imread does and Image.open does not."
                )
        resizing = Resizing.of(self.settings)
        return [
            Frame(*height_and_width(shape, self.settings), self.places.get(origin, resizing))
            for shape, origin in zip(self.shapes, self.origins, strict=True)
        ]
