"""The sliding window of a Conv or a pool, with `auto_pad` and `ceil_mode` worked out."""

import math
from dataclasses import dataclass

import numpy as np
import onnx

from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Site, known
from sdkdiff._repair.rewrites._operators import setting


@dataclass(frozen=True)
class Axis:
    size: int | None
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    """The padding that the node asks for."""
    end: int
    """The padding at the end that gives the same windows without `ceil_mode`."""

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def counts(self, *, with_padding: bool) -> Array:
        """How many elements each window of an AveragePool divides by: one number if all agree."""
        low, high = (self.before, self.after) if with_padding else (0, 0)
        if self.before <= low and self.end <= high:
            return np.array([self.kernel])
        size = known(self.size)
        starts = np.arange(-self.before, size + self.end - self.span + 1, self.stride)
        places = starts[:, None] + np.arange(self.kernel) * self.dilation
        return np.asarray(((places >= -low) & (places < size + high)).sum(axis=1))


def window_of(site: Site) -> list[Axis]:
    node = site.node
    kernel = attribute(node, "kernel_shape") or site.fixed_shape(node.input[1])[2:]
    rank, mode = len(kernel), attribute(node, "auto_pad", "NOTSET")
    sizes = (site.graph.shape(node.input[0]) or (None,) * (rank + 2))[2:]
    strides, dilations = (attribute(node, name, [1] * rank) for name in ("strides", "dilations"))
    pads = attribute(node, "pads", [0] * 2 * rank) if mode == "NOTSET" else [0] * 2 * rank
    axes = []
    for at, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span, before, after = (kernel[at] - 1) * dilations[at] + 1, pads[at], pads[at + rank]
        if mode.startswith("SAME"):
            total = max(span - 1 - ((known(size) - 1) % stride if stride > 1 else 0), 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        end = after
        if attribute(node, "ceil_mode") and stride > 1:
            # A window that would start in the padding at the end is left out.
            last = min(math.ceil((known(size) + before + after - span) / stride), (known(size) + before - 1) // stride)
            end = max(last * stride + span - known(size) - before, 0)
        axes.append(Axis(size, kernel[at], stride, dilations[at], before, after, end))
    return axes


def pads_of(window: list[Axis]) -> list[int]:
    """As the attribute of a node without `ceil_mode`."""
    return [axis.before for axis in window] + [axis.end for axis in window]


def overhangs_counted_padding(site: Site, window: list[Axis]) -> bool:
    """Then some of the padding counts towards an average and some does not, which no plain `pads` can say."""
    return bool(attribute(site.node, "count_include_pad")) and any(axis.end > axis.after for axis in window)


def pad_widths(site: Site, pad: onnx.NodeProto) -> tuple[list[int], list[int]]:
    given = known(setting(site, pad, "pads", 1)).reshape(2, -1)
    if (axes := setting(site, pad, "axes", 3)) is not None:
        spread = np.zeros((2, len(site.shape(pad.input[0]))), np.int64)
        spread[:, axes] = given
        given = spread
    return given[0].tolist(), given[1].tolist()
