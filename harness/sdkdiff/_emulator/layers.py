"""A layer: the nodes that an accelerator computes as one, and the kind of kernel for it or why there is none."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import NO_LIMITS, Grid, Limits
from sdkdiff._emulator.graph import Graph, Node


class LayerKind(Enum):
    CONV = auto()
    DENSE = auto()
    AFFINE = auto()
    """A constant gain and offset, and limits: BatchNormalization, arithmetic with a constant, Relu and Clip."""
    SLOPE = auto()
    SUM = auto()
    PRODUCT = auto()
    MATMUL = auto()
    EXTREME = auto()
    CONCAT = auto()
    AVERAGE = auto()
    SOFTMAX = auto()
    NORMALISE = auto()
    LOOKUP = auto()
    MOVE = auto()
    """Picks or rearranges codes, which stay on their grid."""
    QUANTISE = auto()
    DEQUANTISE = auto()

    @property
    def has_weights(self) -> bool:
        return self in (LayerKind.CONV, LayerKind.DENSE)

    @property
    def takes_tensors(self) -> bool:
        """Every input is an operand, and a constant one is quantised like an activation."""
        return self in (LayerKind.SUM, LayerKind.PRODUCT, LayerKind.MATMUL, LayerKind.EXTREME, LayerKind.CONCAT)


class NoKernel(Exception):
    """Its message is the reason why a node stays on the host."""


_LOOKUPS = "Abs Asin Asinh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Log Mish Neg Sigmoid Sin Softplus Sqrt Tanh"
_MOVES = (
    "ArgMax DepthToSpace Flatten Gather Identity ReduceMax ReduceMin Reshape Slice SpaceToDepth Split Squeeze Tile "
    "TopK Transpose Unsqueeze Upsample"
)
_PLAIN = {
    **dict.fromkeys(_LOOKUPS.split(), LayerKind.LOOKUP),
    **dict.fromkeys(_MOVES.split(), LayerKind.MOVE),
    **dict.fromkeys(("Relu", "Clip"), LayerKind.AFFINE),
    **dict.fromkeys(("LeakyRelu", "PRelu"), LayerKind.SLOPE),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), LayerKind.AVERAGE),
    **dict.fromkeys(("Max", "Min"), LayerKind.EXTREME),
    "GlobalMaxPool": LayerKind.MOVE,
    "Concat": LayerKind.CONCAT,
    "Softmax": LayerKind.SOFTMAX,
    "Sum": LayerKind.SUM,
}
_CODE_TYPES = (np.uint8, np.int8)


def kind_of(node: Node, graph: Graph) -> LayerKind:
    """Raises NoKernel. A family's operator table narrows this further."""
    names = [*node.reads, *node.outputs]
    _need(node.op in _PLAIN or node.op in _CHECKED, f"the emulator has no fixed-point {node.op}")
    _need(all(name in graph.types or name in graph.constants for name in names), "it uses a type that is not offloaded")
    _need(all(0 not in graph.shape(name) for name in (*graph.variables(node), *node.outputs)), "a tensor is empty")
    kind = _PLAIN.get(node.op) or _CHECKED[node.op](node, graph)
    data = operands(node, kind, graph)
    _need(kind.takes_tensors or graph.variables(node) in (data, []), "its parameters are not constant")
    _need(all(0 not in graph.shape(name) for name in data), "a tensor is empty")
    allowed = (np.float32, *_CODE_TYPES) if kind in (LayerKind.MOVE, LayerKind.DEQUANTISE) else (np.float32,)
    for name in data:
        _need(graph.dtype(name) in allowed, f"it reads {graph.dtype(name)}")
    if node.op != "Clip":
        floats = (graph.constants[name] for name in node.reads if name in graph.constants)
        _need(
            all(np.isfinite(values).all() for values in floats if values.dtype.kind == "f"), "a constant is not finite"
        )
    return kind


def operands(node: Node, kind: LayerKind, graph: Graph) -> list[str]:
    """The inputs that arrive as codes."""
    if kind.takes_tensors:
        return node.inputs
    return graph.variables(node)[:1] if node.op in _ARITHMETIC or node.op in _SCATTERS else node.inputs[:1]


def _need(condition: bool, reason: str) -> None:
    if not condition:
        raise NoKernel(reason)


def _constant(node: Node, graph: Graph, position: int) -> bool:
    return node.input(position) in graph.constants


def _has_constant_parameters(node: Node, graph: Graph) -> None:
    _need(all(name in graph.constants for name in node.inputs[1:] if name), "its parameters are not constant")


def _is_image(node: Node, graph: Graph) -> None:
    _need(len(graph.shape(node.inputs[0])) == 4, "its input is not 4-D")


def _conv(node: Node, graph: Graph) -> LayerKind:
    _is_image(node, graph)
    _need(graph.variables(node) == node.inputs[:1], "its weights are not constant")
    if node.op == "ConvTranspose":
        explicit = node.attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        _need(explicit and "output_shape" not in node.attributes, "its padding is implicit")
    return LayerKind.CONV


def _gemm(node: Node, graph: Graph) -> LayerKind:
    _need(graph.variables(node) == node.inputs[:1], "its weights are not constant")
    _need(not node.input(2) or graph.shape(node.inputs[2])[:-1] in ((), (1,)), "its bias differs from row to row")
    return LayerKind.DENSE


def _matmul(node: Node, graph: Graph) -> LayerKind:
    return LayerKind.DENSE if _constant(node, graph, 1) and len(graph.shape(node.inputs[1])) == 2 else LayerKind.MATMUL


def _arithmetic(node: Node, graph: Graph) -> LayerKind:
    if node.op == "Div" and not _constant(node, graph, 1):
        _need(_constant(node, graph, 0) and _is_scalar(node, graph, 0), "its divisor is not constant")
        return LayerKind.LOOKUP
    if len(graph.variables(node)) == 2:
        return LayerKind.PRODUCT if node.op == "Mul" else LayerKind.SUM
    _need(node.op != "Div" or bool(graph.constants[node.inputs[1]].all()), "it divides by zero")
    return LayerKind.AFFINE


def _is_scalar(node: Node, graph: Graph, position: int) -> bool:
    same_shape = graph.shape(node.outputs[0]) == graph.shape(node.inputs[1 - position])
    return same_shape and graph.constants[node.inputs[position]].size == 1


def _power(node: Node, graph: Graph) -> LayerKind:
    _need(_constant(node, graph, 1) and _is_scalar(node, graph, 1), "its exponent is not one constant")
    return LayerKind.LOOKUP


def _batch_norm(node: Node, graph: Graph) -> LayerKind:
    _has_constant_parameters(node, graph)
    _need(len(node.outputs) == 1 and not node.attributes.get("training_mode"), "it is in training mode")
    _need(len(graph.shape(node.inputs[1])) == 1 < len(graph.shape(node.inputs[0])), "it is not per channel")
    variance = graph.constants[node.inputs[4]] + node.attributes.get("epsilon", 1e-5)
    _need(bool((variance > 0).all()), "a variance is not positive")
    return LayerKind.AFFINE


def _pool(node: Node, graph: Graph) -> LayerKind:
    _is_image(node, graph)
    _need(len(node.outputs) == 1, "it returns indices")
    return LayerKind.MOVE if node.op == "MaxPool" else LayerKind.AVERAGE


def _layer_norm(node: Node, graph: Graph) -> LayerKind:
    _need(len(node.outputs) == 1, "it returns its statistics")
    return LayerKind.NORMALISE


def _pad(node: Node, graph: Graph) -> LayerKind:
    _has_constant_parameters(node, graph)
    _need(not np.any(graph.argument(node, 2, "value", 0)), "it pads with a value other than zero")
    return LayerKind.MOVE


def _resample(node: Node, graph: Graph) -> LayerKind:
    attributes = node.attributes
    _need("cubic" not in attributes.get("mode", ""), "it is cubic")
    _need(not attributes.get("extrapolation_value"), "it extrapolates with a value other than zero")
    return LayerKind.MOVE


def _scatter(node: Node, graph: Graph) -> LayerKind:
    _need(graph.variables(node) == node.inputs[2:], "its data or indices are not constant")
    _need(not graph.constants[node.inputs[0]].any(), "its data is not zero")
    _need(node.attributes.get("reduction", "none") == "none", "it reduces")
    return LayerKind.MOVE


def _cast(node: Node, graph: Graph) -> LayerKind:
    _need(graph.dtype(node.outputs[0]) == np.float32, "it casts to a type other than float32")
    return LayerKind.MOVE


def _dropout(node: Node, graph: Graph) -> LayerKind:
    _has_constant_parameters(node, graph)
    _need(len(node.outputs) == 1 and not graph.argument(node, 2, "", False), "it is in training mode")
    return LayerKind.MOVE


def _quantising(node: Node, graph: Graph) -> LayerKind:
    _has_constant_parameters(node, graph)
    scale = graph.constants[node.inputs[1]]
    _need(scale.size == 1 and scale.dtype == np.float32 and scale.item() > 0, "it has no single, positive scale")
    codes, values = (node.outputs[0], node.inputs[0])[:: 1 if node.op == "QuantizeLinear" else -1]
    _need(
        graph.dtype(codes) in _CODE_TYPES and graph.dtype(values) == np.float32, "it is not between float32 and 8 bits"
    )
    return LayerKind.QUANTISE if node.op == "QuantizeLinear" else LayerKind.DEQUANTISE


_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_SCATTERS = ("ScatterND", "ScatterElements")
_CHECKED: dict[str, Callable[[Node, Graph], LayerKind]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _conv),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("Resize", "GridSample"), _resample),
    **dict.fromkeys(_SCATTERS, _scatter),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantising),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Dropout": _dropout,
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "MatMul": _matmul,
    "Pad": _pad,
    "Pow": _power,
}


@dataclass(eq=False)
class Layer:
    """Its result is `clip(core * gain + offset, limits)`, where the core is what `head`, or a pattern, computes."""

    kind: LayerKind | None
    """None for a node that the engine cannot compute."""
    nodes: list[Node]
    inputs: list[str]
    pattern: str = ""
    on_host: str = ""
    """The reason, if it is not offloaded."""
    gain: Array = field(default_factory=lambda: np.ones(()))
    offset: Array = field(default_factory=lambda: np.zeros(()))
    limits: Limits = NO_LIMITS
    quantised_to: Grid | None = None
    """The grid of the QuantizeLinear that ends it."""
    core_outputs: list[str] = field(init=False)
    bits: int = 8
    weight_bits: int = 8

    def __post_init__(self) -> None:
        self.core_outputs = self.outputs

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def outputs(self) -> list[str]:
        return self.nodes[-1].outputs

    @property
    def reads(self) -> list[str]:
        return self.head.reads if self.kind is None else self.inputs

    def absorb(self, node: Node, graph: Graph) -> None:
        """Take over the effect of an affine node, an activation or a QuantizeLinear."""
        if node.op == "QuantizeLinear":
            self.quantised_to = quantising_grid(node, graph)
        elif node.op in ("Relu", "Clip"):
            low, high = _limits(node, graph)
            self.limits = (min(max(self.limits[0], low), high), min(max(self.limits[1], low), high))
        else:
            gain, offset = gain_and_offset(node, graph)
            self.gain, self.offset = self.gain * gain, self.offset * gain + offset
        if node is not self.head:
            self.nodes.append(node)


def quantising_grid(node: Node, graph: Graph) -> Grid:
    """The grid of a QuantizeLinear or DequantizeLinear with one scale."""
    codes = node.outputs[0] if node.op == "QuantizeLinear" else node.inputs[0]
    zero_point = int(np.ravel(graph.argument(node, 2, "", 0))[0])
    return Grid.for_type(graph.dtype(codes), graph.constants[node.inputs[1]].item(), zero_point)


def gain_and_offset(node: Node, graph: Graph) -> tuple[Array, Array]:
    """Both broadcast against the node's one variable input."""
    constants = [graph.constants[name].astype(np.float64) for name in node.inputs if name in graph.constants]
    if node.op == "BatchNormalization":
        scale, bias, mean, variance = constants
        shape = (-1, *[1] * (len(graph.shape(node.inputs[0])) - 2))
        gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return gain.reshape(shape), (bias - mean * gain).reshape(shape)
    (constant,) = constants
    one, zero = np.ones(()), np.zeros(())
    if node.op == "Sub":
        return (-one, constant) if node.inputs[0] in graph.constants else (one, -constant)
    if node.op == "Add":
        return one, constant
    return (constant if node.op == "Mul" else 1 / constant), zero


def _limits(node: Node, graph: Graph) -> Limits:
    if node.op == "Relu":
        return 0.0, math.inf
    low, high = graph.argument(node, 1, "min", -math.inf), graph.argument(node, 2, "max", math.inf)
    return float(np.fmax(np.ravel(low)[0], -math.inf)), float(np.fmin(np.ravel(high)[0], math.inf))
