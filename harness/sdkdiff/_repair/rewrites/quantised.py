"""Other forms of the same quantisation."""

import numpy as np
import onnx

from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Price, Site, require, rewrite
from sdkdiff._repair.rewrites._operators import cast, clipped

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


@rewrite("explicit-zero-point", "QuantizeLinear", "DequantizeLinear")
def explicit_zero_point(site: Site) -> str:
    """A zero point that is left out is given."""
    node = site.node
    require(not operand(node, 2))
    codes = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
    return site.again(node, *node.input[:2], np.zeros(site.fixed_shape(node.input[1]), site.dtype(codes)))


@rewrite("dequantise-as-arithmetic", "DequantizeLinear", price=Price.FLOAT)
def dequantise_as_arithmetic(site: Site) -> str:
    """DequantizeLinear becomes Cast, Sub and Mul."""
    codes, (scale, zero) = site.node.input[0], _parameters(site)
    require(site.dtype(site.node.output[0]) == np.float32 and site.dtype(codes).kind in "iu")
    values = cast(site, codes, np.float32)
    return site.add("Mul", site.add("Sub", values, zero) if zero.any() else values, scale)


@rewrite("quantise-as-arithmetic", "QuantizeLinear", price=Price.FLOAT)
def quantise_as_arithmetic(site: Site) -> str:
    """QuantizeLinear becomes Div, Round, Add, Clip and Cast."""
    x, dtype, (scale, zero) = site.node.input[0], site.dtype(site.node.output[0]), _parameters(site)
    require(site.dtype(x) == np.float32 and dtype.kind in "iu" and site.graph.opset >= _FIRST_OPSET_WITH_ROUND)
    steps = site.add("Round", site.add("Div", x, scale))
    limits = (np.array(limit, np.float32) for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    codes = clipped(site, site.add("Add", steps, zero) if zero.any() else steps, *limits)
    return cast(site, codes, dtype)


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


@rewrite("integer-layer-as-float", "MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv", price=Price.FLOAT)
def integer_layer_as_float(site: Site) -> str:
    """A layer on codes becomes the float operator on their values. Its sums are exact up to 2 ** 24."""
    node, is_conv = site.node, "Conv" in site.node.op_type
    is_scaled = node.op_type.startswith("QLinear")
    x, x_zero, weights, zero = (operand(node, slot) for slot in ((0, 2, 3, 5) if is_scaled else (0, 2, 1, 3)))
    trailing = len(site.shape(weights)) - 2 if is_conv else 0

    def centred(codes: str, zero: str, trailing: int) -> Operand:
        offsets = _by_channel(site.constant(zero), trailing) if zero in site.graph.index.constants else None
        if codes in site.graph.index.initializers and (offsets is not None or not zero):
            return site.constant(codes).astype(np.float32) - (0 if offsets is None else offsets)
        values = cast(site, codes, np.float32)
        return site.add("Sub", values, cast(site, zero, np.float32) if offsets is None else offsets) if zero else values

    require(not x_zero or site.shape(x_zero) in ((), (1,)))
    operands = [centred(x, x_zero, 0), centred(weights, zero, trailing + is_conv)]
    if operand(node, 8):
        operands.append(site.constant(node.input[8]).astype(np.float32))
    sums = site.add("Conv" if is_conv else "MatMul", *operands)
    site.nodes[-1].attribute.extend(node.attribute)
    if not is_scaled:
        return cast(site, sums, np.int32)
    scale = _by_channel(site.constant(node.input[1]) * site.constant(node.input[4]), trailing)
    return site.add("QuantizeLinear", site.add("Mul", sums, scale), *node.input[6:8])


@rewrite("round-in-float", "DequantizeLinear", price=Price.FLOAT)
def round_in_float(site: Site) -> str:
    """A quantising pair becomes Div, Clip, Round and Mul, with no integers between them."""
    codes, (scale, zero) = site.node.input[0], _parameters(site)
    source, dtype = site.absorb(codes, "QuantizeLinear"), site.dtype(codes)
    require(_has_parameters_of(site, source) and dtype.kind in "iu" and zero.size == 1)
    require(site.dtype(source.input[0]) == np.float32 and site.graph.opset >= _FIRST_OPSET_WITH_ROUND)
    limits = (np.array(limit - zero, np.float32) for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return site.add("Mul", site.add("Round", clipped(site, site.add("Div", source.input[0], scale), *limits)), scale)


@rewrite("expand-dynamic-quantiser", "DynamicQuantizeLinear")
def expand_dynamic_quantiser(site: Site) -> list[str]:
    """DynamicQuantizeLinear becomes two reductions, arithmetic and QuantizeLinear."""
    x, nought = site.node.input[0], np.zeros((), np.float32)
    low, high = (site.add(end, site.add(f"Reduce{end}", x, keepdims=0), nought) for end in ("Min", "Max"))
    # A tensor of zeros has no range, and any scale will do for it.
    span = site.add("Sub", high, low)
    scale = site.add(
        "Where",
        site.add("Equal", span, nought),
        np.ones((), np.float32),
        site.add("Div", span, np.array(255, np.float32)),
    )
    zero = cast(site, site.add("Round", site.add("Div", site.add("Neg", low), scale)), np.uint8)
    return [site.add("QuantizeLinear", x, scale, zero), scale, zero]


def _by_channel(values: Array, trailing: int) -> Array:
    """As float32 that broadcasts along the axis with so many after it."""
    require(values.ndim <= 1)
    return values.astype(np.float32).reshape([-1] + [1] * trailing if values.size > 1 else [])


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
