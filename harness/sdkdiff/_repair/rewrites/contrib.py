"""onnxruntime's own operators, which its optimiser and quantisers write into models, in ONNX's."""

import math

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Price, Site, require, rewrite
from sdkdiff._repair.rewrites._operators import cast, reduced, swapped, times
from sdkdiff._repair.rewrites.activations import gelu

_COMMON_BLOCK = 32
"""What onnxruntime's model builder writes, and so what every release has a kernel for."""
_ON_CODES = {"Add": 2, "Mul": 2, "Sigmoid": 1, "LeakyRelu": 1, "GlobalAveragePool": 1, "AveragePool": 1}
"""How many tensors each QLinear operator reads."""


def _microsofts(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


@rewrite("smaller-blocks", *_microsofts("MatMulNBits"))
def smaller_blocks(site: Site) -> str:
    """MatMulNBits keeps its codes, in blocks of 32 that repeat their scales."""
    node, bits = site.node, attribute(site.node, "bits", 4)
    require(attribute(node, "block_size") > _COMMON_BLOCK)
    codes, scales, zeros = _blocks(site)
    count, copies = math.ceil(attribute(node, "K") / _COMMON_BLOCK), attribute(node, "block_size") // _COMMON_BLOCK
    scales, zeros = (np.repeat(values, copies, axis=1)[:, :count] for values in (scales, zeros))
    packed = _packed(codes[:, : count * _COMMON_BLOCK], bits).reshape(len(codes), count, -1)
    points: Operand = (zeros if zeros.dtype.kind == "f" else _packed(zeros, bits)).ravel() if operand(node, 3) else ""
    weights = site.store(packed, like=node.input[1]), site.store(scales.ravel(), like=node.input[2])
    return site.again(node, node.input[0], *weights, points, *node.input[4:], block_size=_COMMON_BLOCK)


@rewrite("unpack-weights", *_microsofts("MatMulNBits"), price=Price.FLOAT)
def unpack_weights(site: Site) -> str:
    """MatMulNBits becomes a MatMul by the floats that its codes stand for."""
    node, (codes, scales, zeros) = site.node, _blocks(site)
    blocks = codes.reshape(*scales.shape, -1).astype(scales.dtype)
    weights = ((blocks - zeros[..., None].astype(scales.dtype)) * scales[..., None]).reshape(len(codes), -1)
    product = site.add("MatMul", node.input[0], weights[:, : attribute(node, "K")].T)
    return site.add("Add", product, node.input[5]) if operand(node, 5) else product


@rewrite(
    "expand-rms-norm",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
    *_microsofts("SkipSimplifiedLayerNormalization", "SkipLayerNormalization"),
)
def expand_rms_norm(site: Site) -> list[str]:
    """The normalisations of language models become ReduceMean and arithmetic, after the sum that some include."""
    node, x = site.node, site.node.input[0]
    skips, centres = node.op_type.startswith("Skip"), node.op_type == "SkipLayerNormalization"
    require(not any(node.output[1:3]))
    scale, axis = node.input[2 if skips else 1], attribute(node, "axis", -1)
    dtype, axes = site.dtype(scale), range(axis, 0 if axis < 0 else len(site.shape(x)))
    require(site.graph.opset >= 11)  # Before it, an axis cannot be counted from the end.
    for term in (node.input[1], operand(node, 4 if centres else 3)) if skips else ():
        x = site.add("Add", x, term) if term else x
    # The operators square in float32, where float16 would overflow.
    values = cast(site, x, np.float32) if dtype == np.float16 else x
    values = site.add("Sub", values, reduced(site, "ReduceMean", values, axes)) if centres else values
    epsilon = np.array(attribute(node, "epsilon", 1e-12 if skips else 1e-5), np.promote_types(dtype, np.float32))
    spread = site.add(
        "Sqrt", site.add("Add", reduced(site, "ReduceMean", site.add("Mul", values, values), axes), epsilon)
    )
    normal = site.add("Div", values, spread)
    result = site.add("Mul", cast(site, normal, dtype) if dtype == np.float16 else normal, scale)
    result = site.add("Add", result, node.input[3]) if centres and operand(node, 3) else result
    return [result, x] if any(node.output[3:]) else [result]


@rewrite("unfuse-gelu", *_microsofts("Gelu", "BiasGelu", "FastGelu", "QuickGelu"))
def unfuse_gelu(site: Site) -> str:
    """onnxruntime's kinds of Gelu become Erf, Tanh or Sigmoid, and arithmetic."""
    node, x = site.node, site.node.input[0]
    if node.op_type == "QuickGelu":
        return site.add("Mul", x, site.add("Sigmoid", times(site, x, attribute(node, "alpha", 1.702))))
    return gelu(site, site.add("Add", x, node.input[1]) if operand(node, 1) else x, by_tanh=node.op_type == "FastGelu")


@rewrite("unfuse-matmul", *_microsofts("FusedMatMul"))
def unfuse_matmul(site: Site) -> str:
    """FusedMatMul becomes Transpose, MatMul and Mul."""
    node, factors = site.node, []
    require(not attribute(node, "transBatchA") and not attribute(node, "transBatchB"))
    for name, flag in zip(node.input, ("transA", "transB"), strict=True):
        rank = len(site.shape(name)) if attribute(node, flag) else 0
        factors.append(swapped(site, name, rank, rank - 2, rank - 1) if rank > 1 else name)
    return times(site, site.add("MatMul", *factors), attribute(node, "alpha", 1))


@rewrite("contrib-as-qdq", *_microsofts(*(f"QLinear{name}" for name in _ON_CODES)))
def contrib_as_qdq(site: Site) -> str:
    """QLinearAdd and its kin become the float operator between DequantizeLinear and QuantizeLinear."""
    node, operator = site.node, site.node.op_type.removeprefix("QLinear")
    require(not attribute(node, "channels_last") and site.graph.opset >= 10)
    end = 3 * _ON_CODES[operator]
    require(operand(node, end + 1))  # The zero point gives the result its type.
    result = site.add(operator, *(site.add("DequantizeLinear", *node.input[at : at + 3]) for at in range(0, end, 3)))
    site.nodes[-1].attribute.extend(item for item in node.attribute if item.name != "channels_last")
    return site.add("QuantizeLinear", result, *node.input[end:])


def _blocks(site: Site) -> tuple[Array, Array, Array]:
    """A row for each output channel: its codes, and the scale and the zero point of each of its blocks."""
    node, bits, rows = site.node, attribute(site.node, "bits", 4), attribute(site.node, "N")
    require(bits in (2, 4, 8) and not operand(node, 4))
    codes, scales = (site.constant(name).reshape(rows, -1) for name in node.input[1:3])
    zeros = np.full(scales.shape, 1 << (bits - 1), np.uint8)
    if operand(node, 3):
        zeros = site.constant(node.input[3]).reshape(rows, -1)
        zeros = _unpacked(zeros, bits)[:, : scales.shape[1]] if zeros.dtype == np.uint8 else zeros
    return _unpacked(codes, bits), scales, zeros


def _unpacked(rows: Array, bits: int) -> Array:
    """The first code of a byte is in its lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray((rows[..., None] >> shifts) & ((1 << bits) - 1)).reshape(len(rows), -1)


def _packed(rows: Array, bits: int) -> Array:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    whole = np.pad(rows, ((0, 0), (0, -rows.shape[1] % len(shifts))))
    return np.asarray((whole.reshape(len(rows), -1, len(shifts)) << shifts).sum(axis=2), np.uint8)
