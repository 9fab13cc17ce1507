"""Other forms of the same quantisation."""

import numpy as np
import onnx
from onnx import helper

from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Price, Site, require, rewrite
from sdkdiff._repair.rewrites._operators import clipped

_FIRST_OPSET_WITH_ROUND, _FIRST_OPSET_WITH_AXES = 11, 13


@rewrite("flip-signedness", "DequantizeLinear")
def flip_signedness(site: Site) -> str:
    """An activation's uint8 codes become int8, or the reverse, with the zero point moved by 128."""
    node, (codes, scale) = site.node, site.node.input[:2]
    dtype = site.dtype(codes)
    require(dtype in (np.uint8, np.int8) and codes not in site.graph.index.constants and operand(node, 2))
    zero = site.constant(node.input[2])
    flipped = (zero.view(np.uint8) ^ np.uint8(128)).view(np.int8 if dtype == np.uint8 else np.uint8)
    grouping = {name: attribute(node, name) for name in ("axis", "block_size")}
    source = site.graph.producer(codes)
    if (
        source
        and source.op_type == "QuantizeLinear"
        and _has_parameters_of(site, source)
        and site.graph.only_reader(codes)
    ):
        x = site.absorb(codes, "QuantizeLinear").input[0]
    else:
        x = site.add(node.op_type, *node.input, **grouping)
    stored = site.store(flipped)
    return site.again(node, site.add("QuantizeLinear", x, scale, stored, **grouping), scale, stored)


@rewrite("dequantise-as-arithmetic", "DequantizeLinear", price=Price.FLOAT)
def dequantise_as_arithmetic(site: Site) -> str:
    """DequantizeLinear becomes Cast, Sub and Mul."""
    codes, (scale, zero) = site.node.input[0], _parameters(site)
    require(site.dtype(site.node.output[0]) == np.float32 and site.dtype(codes).kind in "iu")
    values = site.add("Cast", codes, to=onnx.TensorProto.FLOAT)
    return site.add("Mul", site.add("Sub", values, zero) if zero.any() else values, scale)


@rewrite("quantise-as-arithmetic", "QuantizeLinear", price=Price.FLOAT)
def quantise_as_arithmetic(site: Site) -> str:
    """QuantizeLinear becomes Div, Round, Add, Clip and Cast."""
    x, dtype, (scale, zero) = site.node.input[0], site.dtype(site.node.output[0]), _parameters(site)
    require(site.dtype(x) == np.float32 and dtype.kind in "iu" and site.graph.opset >= _FIRST_OPSET_WITH_ROUND)
    steps = site.add("Round", site.add("Div", x, scale))
    limits = (np.array(limit, np.float32) for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    codes = clipped(site, site.add("Add", steps, zero) if zero.any() else steps, *limits)
    return site.add("Cast", codes, to=helper.np_dtype_to_tensor_dtype(dtype))


@rewrite("qlinear-as-qdq", "QLinearConv", "QLinearMatMul")
def qlinear_as_qdq(site: Site) -> str:
    """QLinearConv and QLinearMatMul become the float operator between DequantizeLinear and QuantizeLinear."""
    node, is_conv = site.node, site.node.op_type == "QLinearConv"
    scales = [site.constant(node.input[slot]) for slot in (1, 4)]
    by_channel = scales[1].size > 1
    require(scales[0].size == 1 and scales[1].ndim <= 1)
    require(not by_channel or site.graph.opset >= _FIRST_OPSET_WITH_AXES)
    x = site.add("DequantizeLinear", *node.input[:3])
    weights = site.add("DequantizeLinear", *node.input[3:6], axis=(0 if is_conv else -1) if by_channel else None)
    if bias := operand(node, 8):
        scale = np.asarray(scales[0].reshape(()) * scales[1])
        bias = site.add(
            "DequantizeLinear", bias, scale, np.zeros(scale.shape, np.int32), axis=0 if by_channel else None
        )
    result = site.add("Conv" if is_conv else "MatMul", x, weights, bias)
    site.nodes[-1].attribute.extend(node.attribute)
    return site.add("QuantizeLinear", result, *node.input[6:8])


def _has_parameters_of(site: Site, other: onnx.NodeProto) -> bool:
    node = site.node
    if not operand(other, 2) or list(node.attribute) != list(other.attribute):
        return False
    return all(np.array_equal(site.constant(node.input[slot]), site.constant(other.input[slot])) for slot in (1, 2))


def _parameters(site: Site) -> tuple[Array, Array]:
    """The scale and the zero point, as float32 that broadcasts."""
    node = site.node
    require(not attribute(node, "block_size"))
    scale = site.constant(node.input[1])
    zero = site.constant(node.input[2]) if operand(node, 2) else np.zeros(scale.shape)
    shape: list[int] = []
    if scale.size > 1:
        rank = len(site.shape(node.input[0]))
        shape = [-1] + [1] * (rank - 1 - attribute(node, "axis", 1) % rank)
    return scale.astype(np.float32).reshape(shape), zero.astype(np.float32).reshape(shape)
