"""A window as arithmetic between shifted slices of its input, one for each place in the kernel."""

import functools
import itertools
import math

import numpy as np

from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Price, Site, require, rewrite
from sdkdiff._repair.rewrites._layers import WeightedLayer
from sdkdiff._repair.rewrites._operators import (
    TO_THE_END,
    joined,
    padded,
    reshaped,
    sliced,
    times,
    with_one_free_size,
)
from sdkdiff._repair.rewrites._windows import Axis, pads_of, window_of

_MOST_TAPS = 49


@rewrite("pool-as-slices", "MaxPool", "AveragePool", "LpPool", price=Price.ARITHMETIC)
def pool_as_slices(site: Site) -> str:
    """A pool becomes the Max or the sum of Slices, along one axis after the other."""
    node, x, window = site.node, site.node.input[0], window_of(site)
    is_max, power = node.op_type == "MaxPool", attribute(node, "p", 2)
    require(sum(axis.kernel for axis in window) <= _MOST_TAPS and site.dtype(x).kind == "f")
    if node.op_type == "LpPool":
        x = site.add("Pow", site.add("Abs", x), site.typed(power))
    if is_max and any(axis.dilation > 1 for axis in window):  # Such a window can step over the edge itself.
        x = _with_border(site, x, window, "constant", float(np.finfo(site.typed(0).dtype).min))
    else:
        x = _with_border(site, x, window, "edge" if is_max else "constant")
    for at, axis in enumerate(window, 2):
        if axis.kernel > 1 or axis.stride > 1:
            x = joined(
                site, "Max" if is_max else "Add", [_tap(site, x, {at: (axis, tap)}) for tap in range(axis.kernel)]
            )
    if node.op_type != "AveragePool":
        return x if is_max else site.add("Pow", x, site.typed(1 / power))
    with_padding = bool(attribute(node, "count_include_pad"))
    counts = functools.reduce(np.multiply.outer, [axis.counts(with_padding=with_padding) for axis in window])
    require(counts.all())
    return (
        times(site, x, 1 / counts.item())
        if counts.size == 1
        else site.add("Mul", x, site.typed(1 / counts[None, None]))
    )


@rewrite("conv-as-slices", "Conv", price=Price.ARITHMETIC)
def conv_as_slices(site: Site) -> str:
    """A Conv of any rank becomes a sum of 1x1 Convs on Slices."""
    node, layer, window = site.node, WeightedLayer.of(site, site.node), window_of(site)
    require(math.prod(axis.kernel for axis in window) <= _MOST_TAPS)
    weights, x, parts = site.constant(node.input[1]), _with_border(site, node.input[0], window, "constant"), list[str]()
    is_planar = len(window) == 2
    require(not is_planar or x != node.input[0] or any(axis.kernel * axis.stride > 1 for axis in window))
    by_tap = weights.reshape(*weights.shape[:2], -1)
    for number, taps in enumerate(itertools.product(*(range(axis.kernel) for axis in window))):
        shifted = _tap(site, x, dict(enumerate(zip(window, taps, strict=True), 2)))
        planes = shifted if is_planar else reshaped(site, shifted, [0, 0, 1, -1])
        kernel = site.store(by_tap[:, :, number, None, None], like=node.input[1])
        parts.append(
            site.add("Conv", planes, kernel, "" if parts else operand(node, 2), group=layer.groups, kernel_shape=[1, 1])
        )
    total = joined(site, "Add", parts)
    return total if is_planar else reshaped(site, total, with_one_free_size(site.shape(node.output[0])))


def _with_border(site: Site, x: str, window: list[Axis], mode: str, value: float = 0) -> str:
    pads, rank = pads_of(window), len(window)
    return padded(site, x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], mode, value) if any(pads) else x


def _tap(site: Site, x: str, places: dict[int, tuple[Axis, int]]) -> str:
    """What one place of the kernel sees. Ends count from the back, so the input's size may be dynamic."""
    starts = [tap * axis.dilation for axis, tap in places.values()]
    ends = [(tap + 1 - axis.kernel) * axis.dilation or TO_THE_END for axis, tap in places.values()]
    return sliced(site, x, starts, ends, list(places), [axis.stride for axis, _ in places.values()])
