"""A layer: the nodes that an accelerator computes as one, with no tensor between them."""

import math
from dataclasses import dataclass, field

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import NO_LIMITS, Grid, Limits
from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.kinds import Kind


@dataclass(eq=False)
class Layer:
    """Its result is `clip(core * gain + offset, limits)`, where the core is what `head`, or a pattern, computes."""

    kind: Kind | None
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
