"""A convolution without one of its features: dilation, strides, groups, or the cropping of a transposed one."""

import numpy as np

from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Price, rewrite
from sdkdiff._repair.rewrites._layers import Layer
from sdkdiff._repair.rewrites._operators import TO_THE_END, integers, sliced
from sdkdiff._repair.rewrites._windows import pads_of, window_of
from sdkdiff._repair.site import Site, known, require

_MOST_WEIGHTS = 1 << 24
"""Beyond it, a layer that is mostly zeros is larger than a typical edge model."""


@rewrite("dilation-as-zeros", "Conv", price=Price.ARITHMETIC)
def dilation_as_zeros(site: Site) -> str:
    """A dilated kernel becomes a larger one with zeros between its weights."""
    layer, window, old = Layer.of(site, site.node), window_of(site), site.node.input[1]
    spans = [axis.span for axis in window]
    require(any(axis.dilation > 1 for axis in window) and np.prod([*layer.weight_shape[:2], *spans]) <= _MOST_WEIGHTS)
    weights = np.zeros((*layer.weight_shape[:2], *spans), site.dtype(old))
    weights[tuple(slice(None, None, step) for step in (1, 1, *(axis.dilation for axis in window)))] = site.constant(old)
    stored = site.store(weights, like=old)
    return site.again(site.node, site.node.input[0], stored, layer.bias, dilations=None, kernel_shape=spans)


@rewrite("groups-as-zeros", "Conv", price=Price.ARITHMETIC)
def groups_as_zeros(site: Site) -> str:
    """A grouped or depthwise Conv becomes a full one whose other weights are zero."""
    layer, old = Layer.of(site, site.node), site.node.input[1]
    require(layer.groups > 1 and layer.groups * np.prod(layer.weight_shape) <= _MOST_WEIGHTS)
    by_group = site.constant(old).reshape(layer.groups, -1, *layer.weight_shape[1:])
    weights = np.zeros((*by_group.shape[:2], layer.groups, *by_group.shape[2:]), by_group.dtype)
    weights[range(layer.groups), :, range(layer.groups)] = by_group
    stored = site.store(weights.reshape(layer.outputs, -1, *layer.weight_shape[2:]), like=old)
    return site.again(site.node, site.node.input[0], stored, layer.bias, group=None)


@rewrite("strides-as-slice", "Conv", "MaxPool", "AveragePool", price=Price.ARITHMETIC)
def strides_as_slice(site: Site) -> str:
    """The node computes every position, and a Slice keeps those that its strides would."""
    window = window_of(site)
    require(
        site.graph.opset >= 10 and any(axis.stride > 1 for axis in window) and not attribute(site.node, "ceil_mode")
    )
    dense = site.again(site.node, *site.node.input, strides=None, auto_pad=None, pads=pads_of(window))
    rank = len(window)
    bounds = ([0] * rank, [TO_THE_END] * rank, range(2, rank + 2), [axis.stride for axis in window])
    return site.add("Slice", dense, *map(integers, bounds))


@rewrite("crop-as-slice", "ConvTranspose")
def crop_as_slice(site: Site) -> str:
    """ConvTranspose gives its whole result, and a Slice does what its pads or output shape did."""
    node, kernel = site.node, site.fixed_shape(site.node.input[1])[2:]
    rank, mode, wanted = len(kernel), attribute(node, "auto_pad", "NOTSET"), attribute(node, "output_shape")
    strides, dilations = (attribute(node, name, [1] * rank) for name in ("strides", "dilations"))
    pads = attribute(node, "pads", [0] * 2 * rank)
    for at in range(rank) if wanted or mode.startswith("SAME") else ():
        total = (kernel[at] - 1) * dilations[at] + 1 + attribute(node, "output_padding", [0] * rank)[at] - strides[at]
        if wanted:
            total += known(site.shape(node.input[0])[2 + at]) * strides[at] - wanted[at - rank]
        pads[at] = total // 2 if mode == "SAME_UPPER" else total - total // 2
        pads[at + rank] = total - pads[at]
    require(any(pads) and min(pads) >= 0)
    whole = site.again(node, *node.input[:2], operand(node, 2), auto_pad=None, pads=None, output_shape=None)
    return sliced(site, whole, pads[:rank], [-pad or TO_THE_END for pad in pads[rank:]], range(2, rank + 2))
