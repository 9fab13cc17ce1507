"""One matrix product in the form of another operator, which an SDK computes with another kernel."""

import math

from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import rewrite
from sdkdiff._repair.rewrites._layers import Layer
from sdkdiff._repair.rewrites._operators import reshaped, transposed
from sdkdiff._repair.rewrites._windows import pads_of, window_of
from sdkdiff._repair.site import Site, known, require


@rewrite("dense-as-conv", "Gemm", "MatMul")
def dense_as_conv(site: Site) -> str:
    """Gemm or MatMul becomes a 1x1 Conv."""
    layer, (x, old) = Layer.of(site, site.node), site.node.input[:2]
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
    layer, window, (x, old) = Layer.of(site, site.node), window_of(site), site.node.input[:2]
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

    def scaled(tensor: str, factor: float) -> str:
        return tensor if factor == 1 else site.add("Mul", tensor, site.typed(factor))

    product = scaled(site.add("MatMul", x, weights), attribute(node, "alpha", 1))
    bias = operand(node, 2)
    return site.add("Add", product, scaled(bias, attribute(node, "beta", 1))) if bias else product


@rewrite("matmul-as-gemm", "MatMul")
def matmul_as_gemm(site: Site) -> str:
    """MatMul by a matrix becomes Gemm on the input's rows."""
    layer, (x, weights) = Layer.of(site, site.node), site.node.input
    is_matrix = len(site.shape(x)) == 2
    rows = x if is_matrix else reshaped(site, x, [-1, layer.inputs])
    result = site.add("Gemm", rows, weights, site.typed([0] * layer.outputs), like=site.node.output[0])
    return result if is_matrix else reshaped(site, result, _output_shape(site, layer))


def _output_shape(site: Site, layer: Layer) -> list[int]:
    """For a Reshape, which can work out one dynamic axis."""
    leading = (None,) if site.node.op_type == "Gemm" else site.shape(site.node.input[0])[:-1]
    require(leading.count(None) <= 1 and math.prod(size for size in leading if size is not None))
    return [-1 if size is None else known(size) for size in (*leading, layer.outputs)]
