"""A convolution without one of its features, or as a matrix product and back: an SDK then uses another kernel."""

import numpy as np

from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Price, Site, require, rewrite
from sdkdiff._repair.rewrites._layers import WeightedLayer
from sdkdiff._repair.rewrites._operators import TO_THE_END, integers, reshaped, times, transposed, with_one_free_size
from sdkdiff._repair.rewrites._windows import pads_of, window_of

_MOST_WEIGHTS = 1 << 24
"""Beyond it, a layer that is mostly zeros is larger than a typical edge model."""


@rewrite("dilation-as-zeros", "Conv", price=Price.ARITHMETIC)
def dilation_as_zeros(site: Site) -> str:
    """A dilated kernel becomes a larger one with zeros between its weights."""
    layer, window, old = WeightedLayer.of(site, site.node), window_of(site), site.node.input[1]
    spans = [axis.span for axis in window]
    require(any(axis.dilation > 1 for axis in window) and np.prod([*layer.weight_shape[:2], *spans]) <= _MOST_WEIGHTS)
    weights = np.zeros((*layer.weight_shape[:2], *spans), site.dtype(old))
    weights[tuple(slice(None, None, step) for step in (1, 1, *(axis.dilation for axis in window)))] = site.constant(old)
    stored = site.store(weights, like=old)
    return site.again(site.node, site.node.input[0], stored, layer.bias, dilations=None, kernel_shape=spans)


@rewrite("groups-as-zeros", "Conv", price=Price.ARITHMETIC)
def groups_as_zeros(site: Site) -> str:
    """A grouped or depthwise Conv becomes a full one whose other weights are zero."""
    layer, old = WeightedLayer.of(site, site.node), site.node.input[1]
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


@rewrite("dense-as-conv", "Gemm", "MatMul")
def dense_as_conv(site: Site) -> str:
    """Gemm or MatMul becomes a 1x1 Conv."""
    layer, (x, old) = WeightedLayer.of(site, site.node), site.node.input[:2]
    require(attribute(site.node, "alpha", 1) == 1)
    values = site.constant(old).T if layer.output_axis else site.constant(old)
    weights = site.store(site.typed(values[:, :, None, None]), like=old)
    bias = site.typed(layer.bias_values(site)) if layer.bias else ""
    planes = reshaped(site, x, [-1, layer.inputs, 1, 1])
    result = site.add("Conv", planes, weights, bias, like=site.node.output[0], kernel_shape=[1, 1])
    site.heirs[site.node.name] = site.nodes[-1].name
    return reshaped(site, result, _output_shape(site, layer))


@rewrite("conv-as-matmul", "Conv")
def conv_as_matmul(site: Site) -> str:
    """A 1x1 Conv becomes a MatMul between two Transposes."""
    layer, window, (x, old) = WeightedLayer.of(site, site.node), window_of(site), site.node.input[:2]
    require(layer.groups == 1 and not any(pads_of(window)) and all(axis.kernel == axis.stride == 1 for axis in window))
    spatial = range(2, len(window) + 2)
    weights = site.store(site.constant(old).reshape(layer.outputs, layer.inputs).T, like=old)
    result = site.add("MatMul", transposed(site, x, [0, *spatial, 1]), weights)
    if layer.bias:
        result = site.add("Add", result, layer.bias, like=site.node.output[0])
    return transposed(site, result, [0, len(window) + 1, *(axis - 1 for axis in spatial)])


@rewrite("gemm-as-matmul", "Gemm")
def gemm_as_matmul(site: Site) -> str:
    """Gemm becomes MatMul, with Mul and Add for its factors and bias."""
    node, (x, weights) = site.node, site.node.input[:2]
    if attribute(node, "transA"):
        x = transposed(site, x, [1, 0])
    if attribute(node, "transB"):
        is_plain = weights in site.graph.index.constants and not site.graph.is_quantised_constant(weights)
        weights = site.store(site.constant(weights).T, like=weights) if is_plain else transposed(site, weights, [1, 0])
    product = times(site, site.add("MatMul", x, weights), attribute(node, "alpha", 1))
    bias = operand(node, 2)
    return site.add("Add", product, times(site, bias, attribute(node, "beta", 1))) if bias else product


@rewrite("matmul-as-gemm", "MatMul")
def matmul_as_gemm(site: Site) -> str:
    """MatMul by a matrix becomes Gemm on the input's rows."""
    layer, (x, weights) = WeightedLayer.of(site, site.node), site.node.input
    is_matrix = len(site.shape(x)) == 2
    rows = x if is_matrix else reshaped(site, x, [-1, layer.inputs])
    result = site.add("Gemm", rows, weights, site.typed([0] * layer.outputs), like=site.node.output[0])
    return result if is_matrix else reshaped(site, result, _output_shape(site, layer))


def _output_shape(site: Site, layer: WeightedLayer) -> list[int]:
    leading = (None,) if site.node.op_type == "Gemm" else site.shape(site.node.input[0])[:-1]
    return with_one_free_size((*leading, layer.outputs))
