"""Conv, Gemm and MatMul with constant weights, seen as one kind of layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._graph.qdq_groups import QUANTISERS
from sdkdiff._repair.rewrite import Site, known, require

LAYERS = ("Conv", "Gemm", "MatMul")


@dataclass(frozen=True)
class WeightedLayer:
    node: onnx.NodeProto
    weight_shape: tuple[int, ...]
    output_axis: int
    """Of the weights. Of the first two axes, the other one is for the input's channels."""
    groups: int = 1

    @classmethod
    def of(cls, site: Site, node: onnx.NodeProto) -> "WeightedLayer":
        require(node.input[1] in site.graph.index.constants and not attribute(node, "transA"))
        shape = site.fixed_shape(node.input[1])
        if node.op_type == "Conv":
            return cls(node, shape, 0, attribute(node, "group", 1))
        require(len(shape) == 2)
        return cls(node, shape, 0 if attribute(node, "transB") else 1)

    @property
    def outputs(self) -> int:
        return self.weight_shape[self.output_axis]

    @property
    def inputs(self) -> int:
        """Channels in each group."""
        return self.weight_shape[1 - self.output_axis]

    @property
    def bias(self) -> str:
        return operand(self.node, 2)

    def channel_axis(self, site: Site) -> int:
        """Of the layer's input and output."""
        return len(site.shape(self.node.input[0])) - 1 if self.node.op_type == "MatMul" else 1

    def along(self, factors: Array, axis: int) -> Array:
        """In the shape that multiplies one axis of the weights."""
        return factors.reshape([-1 if at == axis else 1 for at in range(len(self.weight_shape))])

    def bias_values(self, site: Site) -> Array:
        """One for each output channel, with Gemm's beta in it."""
        bias = site.floats(self.bias) if self.bias else np.zeros(1)
        require(bias.shape[:-1] in ((), (1,)))
        return np.broadcast_to(bias.ravel() * attribute(self.node, "beta", 1.0), self.outputs)

    def folded(self, site: Site, scale: Array, shift: Array) -> str:
        """A new layer that gives this one's output times `scale` plus `shift`, both by channel."""
        x, old = self.node.input[:2]
        scale, shift = np.broadcast_to(scale, self.outputs), np.broadcast_to(shift, self.outputs)
        factors = self.along(scale * attribute(self.node, "alpha", 1.0), self.output_axis)
        weights = site.store(site.typed(site.floats(old) * factors), like=old)
        bias = site.typed(self.bias_values(site) * scale + shift)
        if self.node.op_type == "MatMul":
            product = site.again(self.node, x, weights)
            return site.add("Add", product, bias) if shift.any() else product
        return site.again(self.node, x, weights, site.store(bias, like=self.bias), alpha=None, beta=None)


def taken(site: Site, tensor: str, axis: int, picks: Sequence[int], *, of_outputs: bool) -> str:
    """Some channels of a constant. A quantised one stays quantised."""
    node = site.graph.producer(tensor)
    if node is None or node.op_type not in QUANTISERS:
        values = np.take(site.constant(tensor), picks, axis)
        return site.store(values, like=tensor, channels=picks if of_outputs else None)
    require(not attribute(node, "block_size"))
    rank = len(site.shape(tensor))
    by_channel = site.constant(node.input[1]).size > 1 and attribute(node, "axis", 1) % rank == axis % rank
    parameters = [np.take(site.constant(name), picks) if by_channel else name for name in node.input[1:] if name]
    return site.again(node, taken(site, node.input[0], axis, picks, of_outputs=of_outputs), *parameters)


def quantised_like(site: Site, tensor: str, neighbour: onnx.NodeProto | None, operator: str) -> str:
    """In a QDQ model, a new tensor between a node and that `operator` needs a pair of its own to run as integers."""
    if neighbour is None or neighbour.op_type != operator or not operand(neighbour, 2):
        return tensor
    # Copies, since the neighbour's own may be defined further down.
    scale, zero = (known(site.graph.constant(name)) for name in neighbour.input[1:])
    if scale.size > 1:
        return tensor
    stored = site.store(scale), site.store(zero)
    return site.add("DequantizeLinear", site.add("QuantizeLinear", tensor, *stored), *stored)
