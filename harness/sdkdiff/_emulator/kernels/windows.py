"""The geometry of sliding windows over the last two axes, shared by convolution and pooling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.graph import Node


@dataclass(frozen=True)
class Sweep:
    """Windows along one axis. `after` is the declared padding, which the last window may overhang in ceil mode."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def extent(self) -> int:
        """The padded length that the windows cover."""
        return (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def taps_within(self, start: int, stop: int) -> Array:
        """For each window, how many of its taps fall on the positions from `start` to before `stop`."""
        positions = np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before
        return np.asarray(((positions >= start) & (positions < stop)).sum(axis=1))


def sweeps(node: Node, kernel: Sequence[int], size: Sequence[int]) -> tuple[Sweep, Sweep]:
    rows, columns = (_sweep(node, axis, kernel[axis], size[axis]) for axis in (0, 1))
    return rows, columns


def _sweep(node: Node, axis: int, kernel: int, size: int) -> Sweep:
    attributes = node.attributes
    stride, dilation = (attributes.get(name, (1, 1))[axis] for name in ("strides", "dilations"))
    reach = (kernel - 1) * dilation + 1
    mode = attributes.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        count = -(-size // stride)
        total = max(0, (count - 1) * stride + reach - size)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return Sweep(kernel, stride, dilation, before, total - before, count)
    before, after = (0, 0) if mode == "VALID" else attributes.get("pads", (0, 0, 0, 0))[axis::2]
    room = size + before + after - reach
    count = max(0, room // stride) + 1
    # In ceil mode a partial window counts, unless it would start in the padding.
    if attributes.get("ceil_mode") and room > 0 and room % stride and count * stride < size + before:
        count += 1
    return Sweep(kernel, stride, dilation, before, after, count)


def padded(codes: Array, rows: Sweep, columns: Sweep, fill: float = 0.0) -> Array:
    """The area that the windows cover. Negative padding crops."""
    if not (rows.before or columns.before) and rows.extent <= codes.shape[2] and columns.extent <= codes.shape[3]:
        return codes
    result = np.full((*codes.shape[:2], rows.extent, columns.extent), fill, codes.dtype)
    inside = result[:, :, max(rows.before, 0) :, max(columns.before, 0) :]
    source = codes[:, :, max(-rows.before, 0) :, max(-columns.before, 0) :][:, :, : inside.shape[2], : inside.shape[3]]
    inside[:, :, : source.shape[2], : source.shape[3]] = source
    return result


def windows(codes: Array, rows: Sweep, columns: Sweep, fill: float = 0.0) -> Array:
    """A view with the axes batch, channel, kernel row, kernel column, output row and output column."""
    area = padded(codes, rows, columns, fill)
    *outer, down, across = area.strides
    return as_strided(
        area,
        (*area.shape[:2], rows.kernel, columns.kernel, rows.count, columns.count),
        (*outer, down * rows.dilation, across * columns.dilation, down * rows.stride, across * columns.stride),
        writeable=False,
    )


def taps(view: Array) -> Iterator[Array]:
    """Of a view made by `windows`, what each position in the kernel sees."""
    return (view[:, :, row, column] for row in range(view.shape[2]) for column in range(view.shape[3]))
