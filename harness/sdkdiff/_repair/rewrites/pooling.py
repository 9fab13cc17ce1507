"""Pools as other operators, and large pools as small ones."""

import functools
import math

import numpy as np

from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import rewrite
from sdkdiff._repair.rewrites._operators import reduced
from sdkdiff._repair.rewrites._windows import pads_of, window_of
from sdkdiff._repair.site import Site, known, require


@rewrite("average-as-conv", "AveragePool")
def average_as_conv(site: Site) -> str:
    """AveragePool becomes a depthwise Conv, and a Mul where windows at the border divide by less."""
    x, window = site.node.input[0], window_of(site)
    channels, kernel = known(site.shape(x)[1]), [axis.kernel for axis in window]
    with_padding = bool(attribute(site.node, "count_include_pad"))
    counts = functools.reduce(np.multiply.outer, [axis.counts(with_padding=with_padding) for axis in window])
    require(counts.all())
    weights = site.typed(np.full((channels, 1, *kernel), 1 / math.prod(kernel)))
    geometry = {name: attribute(site.node, name) for name in ("kernel_shape", "strides", "dilations")}
    mean = site.add("Conv", x, weights, like=x, group=channels, pads=pads_of(window), **geometry)
    factors = math.prod(kernel) / counts
    return mean if (factors == 1).all() else site.add("Mul", mean, site.typed(factors[None, None]))


@rewrite("pool-by-axis", "MaxPool", "AveragePool")
def pool_by_axis(site: Site) -> str:
    """A pool over a plane becomes one over rows and one over columns."""
    x, window = site.node.input[0], window_of(site)
    rank = len(window)
    require(sum(axis.kernel > 1 for axis in window) > 1)
    for at, axis in enumerate(window):

        def only(value: int, others: int, at: int = at) -> list[int]:
            return [value if other == at else others for other in range(rank)]

        geometry = {"kernel_shape": only(axis.kernel, 1), "strides": only(axis.stride, 1)}
        dilations = only(axis.dilation, 1) if axis.dilation > 1 else None
        pads = only(axis.before, 0) + only(axis.after, 0)
        x = site.again(site.node, x, auto_pad=None, pads=pads, dilations=dilations, **geometry)
        site.encodings.pop(x, None)
    return x


@rewrite("maxpool-as-chain", "MaxPool")
def maxpool_as_chain(site: Site) -> str:
    """A large MaxPool becomes a chain of 3x3 ones, as in YOLO's SPPF."""
    x, window = site.node.input[0], window_of(site)
    require(any(axis.kernel > 3 for axis in window) and all(axis.dilation == 1 for axis in window))
    kernels, pads = [axis.kernel for axis in window], pads_of(window)
    while max(kernels) > 1:
        step = [min(kernel, 3) for kernel in kernels]
        kernels = [kernel - size + 1 for kernel, size in zip(kernels, step, strict=True)]
        # Each takes its share of the padding, and leaves no more than the later ones can take.
        used = [
            max(min(pad, size // 2), pad - left + 1)
            for pad, size, left in zip(pads, step * 2, kernels * 2, strict=True)
        ]
        pads = [pad - taken for pad, taken in zip(pads, used, strict=True)]
        strides = [axis.stride for axis in window] if max(kernels) == 1 else None
        x = site.add("MaxPool", x, like=x, kernel_shape=step, pads=used, strides=strides)
    return x


@rewrite("pool-in-stages", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
def pool_in_stages(site: Site) -> str:
    """A pool whose windows do not overlap becomes several with small windows."""
    x, operator = site.node.input[0], site.node.op_type.removeprefix("Global")
    if operator == site.node.op_type:
        window = window_of(site)
        require(not any(pads_of(window)) and all(axis.span == axis.kernel for axis in window))
        require(all(axis.kernel in (axis.stride, axis.size) for axis in window))
        sizes = [axis.kernel for axis in window]
    else:
        sizes = [known(size) for size in site.shape(x)[2:]]
    while max(sizes) > 1:
        step = [_factor(size) for size in sizes]
        x = site.add(operator, x, like=x, kernel_shape=step, strides=step)
        sizes = [size // factor for size, factor in zip(sizes, step, strict=True)]
    require(len(site.nodes) > (operator == site.node.op_type))
    return x


@rewrite("global-pool-as-reduce", "GlobalMaxPool", "GlobalAveragePool")
def global_pool_as_reduce(site: Site) -> str:
    """A global pool becomes ReduceMean or ReduceMax."""
    x = site.node.input[0]
    operator = "ReduceMax" if site.node.op_type == "GlobalMaxPool" else "ReduceMean"
    return reduced(site, operator, x, list(range(2, len(site.shape(x)))))


def _factor(size: int) -> int:
    """The largest up to 4, which every accelerator pools well, else the smallest."""
    return next(factor for factor in (4, 3, 2, *range(5, size + 1), 1) if size % factor == 0)
