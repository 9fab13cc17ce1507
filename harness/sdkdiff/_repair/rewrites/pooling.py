"""Windows in other forms: padding moved between a Pad, attributes and Concat, and pools as other or smaller ones."""

import functools
import math

import numpy as np
import onnx

from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import integers, padded, reduced, setting
from sdkdiff._repair.rewrites._windows import Axis, overhangs_counted_padding, pad_widths, pads_of, window_of

_WINDOWED = ("Conv", "MaxPool", "AveragePool")


@rewrite("explicit-pads", *_WINDOWED)
def explicit_pads(site: Site) -> str:
    """`auto_pad` and `ceil_mode` become plain `pads`."""
    window = window_of(site)
    require(attribute(site.node, "ceil_mode") or attribute(site.node, "auto_pad", "NOTSET") != "NOTSET")
    require(not overhangs_counted_padding(site, window))
    return _with_pads(site, site.node.input[0], window, pads_of(window))


@rewrite("pads-as-node", *_WINDOWED)
def pads_as_node(site: Site) -> str:
    """A node's own padding becomes a Pad before it."""
    node, window = site.node, window_of(site)
    pads, rank = pads_of(window), len(window)
    require(any(pads) and not overhangs_counted_padding(site, window))
    require(node.op_type != "AveragePool" or attribute(node, "count_include_pad"))
    # A copy of the edge never changes a maximum, and unlike minus infinity it can be quantised.
    is_max = node.op_type == "MaxPool"
    require(not is_max or all(axis.dilation == 1 for axis in window))
    x = padded(site, node.input[0], [0, 0, *pads[:rank], 0, 0, *pads[rank:]], "edge" if is_max else "constant")
    return _with_pads(site, x, window, [0] * 2 * rank)


@rewrite("pad-into-attributes", "Conv", "AveragePool")
def pad_into_attributes(site: Site) -> str:
    """A Pad of zeros becomes padding of the node after it."""
    node, window = site.node, window_of(site)
    pad = site.absorb(node.input[0], "Pad")
    before, after = pad_widths(site, pad)
    require(_value(site, pad) == 0 and not any((*before[:2], *after[:2])) and min(*before, *after) >= 0)
    own, is_pool = pads_of(window), node.op_type == "AveragePool"
    require(
        not is_pool or (not attribute(node, "ceil_mode") and (attribute(node, "count_include_pad") or not any(own)))
    )
    pads = [first + second for first, second in zip(own, (*before[2:], *after[2:]), strict=True)]
    return _with_pads(site, pad.input[0], window, pads, count_include_pad=1 if is_pool else None)


@rewrite("pad-as-concat", "Pad")
def pad_as_concat(site: Site) -> str:
    """A Pad with a constant becomes a Concat with blocks of it, on each axis."""
    x, value, (before, after) = site.node.input[0], _value(site, site.node), pad_widths(site, site.node)
    require(min(*before, *after) >= 0 and any((*before, *after)))
    shape, dtype = list(site.fixed_shape(x)), site.dtype(x)
    for axis, widths in enumerate(zip(before, after, strict=True)):
        if any(widths):
            first, last = (np.full([*shape[:axis], width, *shape[axis + 1 :]], value, dtype) for width in widths)
            parts: list[Operand] = [first, x] if widths[0] else [x]
            if widths[1]:
                parts.append(last)
            x = site.add("Concat", *parts, like=site.node.output[0], axis=axis)
            shape[axis] += sum(widths)
    return x


@rewrite("pad-all-axes", "Pad")
def pad_all_axes(site: Site) -> str:
    """A Pad that lists its axes gives widths for all of them."""
    require(operand(site.node, 3))
    before, after = pad_widths(site, site.node)
    return site.again(site.node, site.node.input[0], integers([*before, *after]), operand(site.node, 2))


def _with_pads(site: Site, x: str, window: list[Axis], pads: list[int], **changes: int | None) -> str:
    # Runtimes refuse a pool with a window that could hold only padding.
    require(site.node.op_type == "Conv" or all(pad < axis.kernel for pad, axis in zip(pads, window * 2, strict=True)))
    return site.again(site.node, x, *site.node.input[1:], auto_pad=None, ceil_mode=None, pads=pads, **changes)


def _value(site: Site, pad: onnx.NodeProto) -> float:
    require(attribute(pad, "mode", "constant") == "constant")
    value = setting(site, pad, "value", 2)
    return 0 if value is None else value.item()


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
