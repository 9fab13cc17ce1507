"""The per-channel factors and offsets that a quantiser may fold into the layer before them."""

from collections.abc import Mapping

import numpy as np
import onnx

from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute
from sdkdiff._graph.index import GraphIndex
from sdkdiff._verdict.operators import DOT_PRODUCTS

BIAS_SLOT = 2
_NORMALISATION_SLOTS = 4
"""Scale, offset, mean and variance."""
_SMALLEST_GAIN = 1e-20
"""Gains are divided out again, so none may be zero."""


class Folds:
    def __init__(self, index: GraphIndex, constants: Mapping[str, Array]) -> None:
        self._index = index
        self._constants = constants
        self._known: dict[str, tuple[Array, Array] | None] = {}

    def after(self, node: onnx.NodeProto) -> tuple[Array, Array] | None:
        """The factor (shaped to multiply the weights) and the offset that the nodes after a layer apply per channel."""
        if node.output[0] not in self._known:
            self._known[node.output[0]] = self._find(node)
        return self._known[node.output[0]]

    def _find(self, node: onnx.NodeProto) -> tuple[Array, Array] | None:
        if node.op_type not in DOT_PRODUCTS or node.input[1] not in self._constants:
            return None
        shape = self._constants[node.input[1]].shape
        axis = _output_axis(node, len(shape))
        bias = self._constants.get(node.input[BIAS_SLOT]) if len(node.input) > BIAS_SLOT else None
        if axis is None or (bias is not None and bias.shape != (shape[axis],)):
            return None
        gain, shift, tensor = np.ones(shape[axis]), np.zeros(shape[axis]), node.output[0]
        while len(readers := self._index.consumers.get(tensor, [])) == 1:
            reader = self._index.nodes[readers[0]]
            step = _per_channel(reader, self._constants)
            if step is None or any(part.size not in (1, gain.size) for part in step):
                break
            gain, shift, tensor = gain * step[0], shift * step[0] + step[1], reader.output[0]
        if tensor == node.output[0] or not (np.isfinite(gain).all() and np.isfinite(shift).all()):
            return None
        gain[np.abs(gain) < _SMALLEST_GAIN] = _SMALLEST_GAIN
        return gain.reshape([-1 if other == axis else 1 for other in range(len(shape))]), shift


def _output_axis(node: onnx.NodeProto, rank: int) -> int | None:
    if node.op_type == "Conv" or attribute(node, "transB"):
        return 0
    return 1 if node.op_type == "ConvTranspose" or rank == 2 else None


def _per_channel(node: onnx.NodeProto, constants: Mapping[str, Array]) -> tuple[Array, Array] | None:
    if node.op_type == "BatchNormalization":
        found = normalisation(node, constants)
        return found and found[:2]
    operands = [constants[name] for name in node.input if name in constants]
    if (
        node.op_type not in ("Mul", "Add")
        or len(operands) != 1
        or operands[0].size != max(operands[0].shape, default=1)
    ):
        return None
    operand = operands[0].ravel().astype(np.float64)
    return (operand, np.zeros(1)) if node.op_type == "Mul" else (np.ones(1), operand)


def normalisation(node: onnx.NodeProto, constants: Mapping[str, Array]) -> tuple[Array, Array, Array] | None:
    """The factor, the offset and the standard deviation of a BatchNormalization with constant statistics."""
    parts = [constants[name].astype(np.float64) for name in node.input[1:] if name in constants]
    if len(parts) != _NORMALISATION_SLOTS or len(node.output) > 1:
        return None
    scale, offset, mean, variance = parts
    deviation = np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return scale / deviation, offset - mean * scale / deviation, deviation
