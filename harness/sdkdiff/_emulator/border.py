"""The buffers through which the host and a subgraph hand tensors to each other."""

import math
from typing import Any

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid


class BorderBuffer:
    """Raw memory for one tensor, as planes with a margin that holds the code of zero.

    Element (c, h, w) is at `c * channel_pitch + (margin + h) * line_pitch + margin + w`. A tensor of any rank is
    planes of its last two axes.
    """

    def __init__(self, shape: tuple[int, ...], grid: Grid, margin: int) -> None:
        *outer, height, width = (1, 1, *shape)
        self._shape = shape
        self._planes = (math.prod(outer), height, width)
        self._zero_point = grid.zero_point
        self._margin = margin
        self.element = np.dtype(f"<{'i' if grid.signed else 'u'}{1 if grid.bits <= 8 else 2}")
        self.line_pitch = width + 2 * margin
        self.channel_pitch = (height + 2 * margin) * self.line_pitch
        self.memory = np.full(self._planes[0] * self.channel_pitch, self._zero_point, self.element)

    def write(self, codes: Array, element: np.dtype[Any] | None = None) -> None:
        """`element` is the type that the writer takes the buffer to hold."""
        self._interior(element or self.element)[...] = (codes + self._zero_point).astype(np.int32).reshape(self._planes)

    def read(self) -> Array:
        return np.subtract(self._interior(self.element), self._zero_point, dtype=np.float32).reshape(self._shape)

    def _interior(self, element: np.dtype[Any]) -> Array:
        channels, height, width = self._planes
        margin = self._margin
        padded = self.memory.view(element)[: self.memory.size].reshape(channels, height + 2 * margin, self.line_pitch)
        return padded[:, margin : margin + height, margin : margin + width]
