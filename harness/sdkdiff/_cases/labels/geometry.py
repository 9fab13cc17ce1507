"""Moving masks and boxes as their picture was moved when it was resized for the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdkdiff._cases.case import UNLABELLED_PIXEL
from sdkdiff._cases.images import height_and_width
from sdkdiff._cases.picture_file import QUARTER_TURNS
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.settings import UserSettings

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
    resize: str

    def _placement(self, height: float, width: float) -> tuple[Array, Array]:
        """The scale and the offset, each for x and y."""
        ours, theirs = np.array([self.width, self.height]), np.array([width, height])
        scale = ours / theirs
        if self.resize != "stretch":
            scale[:] = scale.max() if self.resize == "crop" else scale.min()
        return scale, (ours - theirs * scale) / 2

    def corners(self, corners: Array, height: float, width: float) -> Array:
        """Rows of x1, y1, x2, y2 in a picture of that size."""
        scale, offset = self._placement(height, width)
        moved: Array = corners * np.tile(scale, 2) + np.tile(offset, 2)
        return moved.clip(0, [self.width, self.height] * 2) if self.resize == "crop" else moved

    def masks(self, masks: Array) -> Array:
        """Each pixel takes the class of the nearest. Padding is unlabelled."""
        height, width = masks.shape[1:]
        if (height, width) == (self.height, self.width):
            return masks
        scale, offset = self._placement(height, width)
        columns, rows = (
            np.floor((np.arange(size) + 0.5 - offset[axis]) / scale[axis]).astype(int)
            for axis, size in enumerate((self.width, self.height))
        )
        inside = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
        taken = masks[:, rows.clip(0, height - 1)][:, :, columns.clip(0, width - 1)]
        return np.where(inside, taken, np.uint8(UNLABELLED_PIXEL))


def frames_of(shapes: Sequence[tuple[int, ...]], settings: UserSettings, subject: Path) -> list[Frame]:
    """From the shape of each sample's first input."""
    if any(len(shape) < 3 for shape in shapes):
        raise CaseError(f"{subject}: describes pictures, and the model's first input is not one.")
    return [Frame(*height_and_width(shape, settings), settings.resize) for shape in shapes]
