"""Moving masks and boxes as their picture was moved when it was resized for the model."""

from dataclasses import dataclass

import numpy as np

from sdkdiff._cases.case import UNLABELLED_PIXEL
from sdkdiff._core.outcome import Array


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
        scale, offset = self._placement(height, width)
        columns, rows = (
            np.floor((np.arange(size) + 0.5 - offset[axis]) / scale[axis]).astype(int)
            for axis, size in enumerate((self.width, self.height))
        )
        inside = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
        taken = masks[:, rows.clip(0, height - 1)][:, :, columns.clip(0, width - 1)]
        return np.where(inside, taken, np.uint8(UNLABELLED_PIXEL))
