"""The constants of one node as a toolchain of a given precision would store them."""

import math
from collections.abc import Mapping

import numpy as np
import onnx

from sdkdiff._cases.case import Encoding
from sdkdiff._core.numerics import Numerics
from sdkdiff._core.outcome import Array
from sdkdiff._graph.index import GraphIndex
from sdkdiff._verdict.operators import DOT_PRODUCTS, is_data
from sdkdiff._verdict.twins.schemes import Grid, Scheme

_BIAS_SLOT = 2
_LEAST_CLIPPED = 15
_NORMALISATION_SLOTS = 4


def stored_slots(node: onnx.NodeProto, constants: Mapping[str, Array]) -> list[int]:
    if node.op_type == "BatchNormalization":
        return [1, 2, 3] if _normalisation(node, constants) else []
    return [slot for slot, name in enumerate(node.input) if name in constants and is_data(node, slot)]


class Weights:
    def __init__(
        self, index: GraphIndex, constants: Mapping[str, Array], numerics: Numerics, encodings: Mapping[str, Encoding]
    ) -> None:
        self._index = index
        self._constants = constants
        self._numerics = numerics
        self._encodings = encodings
        self._folds: dict[str, tuple[Array, Array] | None] = {}

    def rounded(self, node: onnx.NodeProto, scheme: Scheme, bits: int, input_step: float) -> dict[int, Array]:
        """By input slot. `input_step` is that of the node's first input, or 0 if it has none."""
        if node.op_type == "BatchNormalization":
            return self._normalised(node, scheme, bits, input_step)
        slots = stored_slots(node, self._constants)
        if node.op_type in DOT_PRODUCTS and slots[0] == 1:
            return self._layer(node, scheme, bits, input_step)
        return {slot: self._alone(node.input[slot], scheme, bits) for slot in slots}

    def _alone(self, name: str, scheme: Scheme, bits: int) -> Array:
        values, encoding = self._constants[name], self._encodings.get(name)
        if encoding and encoding.is_float:
            return values.astype(np.float16)
        if encoding and len(encoding.scales) > 1:
            return scheme.snap_per_channel(_wide(values), encoding)
        if encoding and encoding.scales:
            return scheme.encoded_grid(encoding).snap(_wide(values))
        grid = scheme.grid_for(values, encoding.bits if encoding else bits, self._numerics.min_range)
        return grid.snap(_wide(values))

    def _layer(self, node: onnx.NodeProto, scheme: Scheme, bits: int, input_step: float) -> dict[int, Array]:
        weight = _wide(self._constants[node.input[1]])
        bias = self._constants.get(node.input[_BIAS_SLOT]) if len(node.input) > _BIAS_SLOT else None
        fold = self._fold(node) if scheme.folds and node.input[1] not in self._encodings else None
        if fold is None:
            weight = self._clipped(weight, scheme, bits)
            grid = self._fitting(scheme.grid_for(weight, bits, self._numerics.min_range), bias, input_step)
            rounded = self._alone(node.input[1], scheme, bits) if node.input[1] in self._encodings else None
            result = {1: grid.snap(weight) if rounded is None else rounded}
            if bias is not None:
                result[_BIAS_SLOT] = self._bias(bias, scheme, grid.step * input_step)
            return result
        # Rounding the folded weights and dividing the factors out again spares any change to the graph.
        gain, shift = fold
        channel_gain = gain.reshape(-1).astype(weight.dtype)
        folded_bias = shift.reshape(-1) + (0 if bias is None else bias * channel_gain)
        folded = self._clipped(weight * gain.astype(weight.dtype), scheme, bits)
        grid = self._fitting(scheme.grid_for(folded, bits, self._numerics.min_range), folded_bias, input_step)
        result = {1: grid.snap(folded) / gain.astype(weight.dtype)}
        if bias is not None:
            result[_BIAS_SLOT] = (self._bias(folded_bias, scheme, grid.step * input_step) - shift) / channel_gain
        return result

    def _normalised(self, node: onnx.NodeProto, scheme: Scheme, bits: int, input_step: float) -> dict[int, Array]:
        """A BatchNormalization is one factor and one offset per channel, if the quantiser works those out first."""
        normalisation = _normalisation(node, self._constants)
        assert normalisation is not None
        gain, shift, deviation = normalisation
        if not scheme.folds:
            grid = scheme.grid_for(gain * deviation, bits)
            offset = self._bias(self._constants[node.input[2]], scheme, grid.step * input_step)
            return {1: grid.snap(gain * deviation), 2: offset}
        grid = self._fitting(scheme.grid_for(gain, bits), shift, input_step)
        producer = self._index.producer.get(node.input[0])
        if producer is None or not self._fold(self._index.nodes[producer]):
            gain = grid.snap(gain)
        return {1: gain * deviation, 2: self._bias(shift, scheme, grid.step * input_step), 3: np.zeros_like(gain)}

    def _clipped(self, weight: Array, scheme: Scheme, bits: int) -> Array:
        """TI's rule for 8-bit weights with far outliers, in half of the twins of a toolchain that declares it."""
        if not (self._numerics.weight_clipping and bits == 8 and scheme.fixed_ranges):
            return weight
        largest = float(np.abs(weight).max(initial=0))
        usual = max(16 * float(np.median(np.abs(weight))), _LEAST_CLIPPED) if largest > _LEAST_CLIPPED else largest
        limit = 2.0 ** math.ceil(math.log2(usual)) - 1 if largest > usual else math.inf
        return weight.clip(-limit, limit)

    def _fitting(self, grid: Grid, bias: Array | None, input_step: float) -> Grid:
        """The weights' grid, made coarser if the bias would not fit its width at the accumulator's scale."""
        if bias is None or not input_step or self._numerics.bias_scale != "accumulator":
            return grid
        needed = float(np.abs(bias).max(initial=0)) / (2 ** (self._numerics.bias_bits - 1) - 1) / input_step
        return Grid(needed, grid.zero, grid.bits) if needed > grid.step else grid

    def _bias(self, bias: Array, scheme: Scheme, accumulator_step: float) -> Array:
        bias, numerics = bias.astype(np.float64), self._numerics
        if numerics.bias_scale != "accumulator":
            return scheme.grid_for(bias, numerics.bias_bits, numerics.min_range).snap(bias)
        return np.rint(bias / accumulator_step) * accumulator_step if accumulator_step else bias

    def _fold(self, node: onnx.NodeProto) -> tuple[Array, Array] | None:
        if node.output[0] not in self._folds:
            self._folds[node.output[0]] = self._find_fold(node)
        return self._folds[node.output[0]]

    def _find_fold(self, node: onnx.NodeProto) -> tuple[Array, Array] | None:
        """The factor (shaped to multiply the weights) and the offset that the nodes after a layer apply per channel."""
        if node.op_type not in DOT_PRODUCTS or node.input[1] not in self._constants:
            return None
        shape = self._constants[node.input[1]].shape
        axis = _output_axis(node, len(shape))
        bias = self._constants.get(node.input[_BIAS_SLOT]) if len(node.input) > _BIAS_SLOT else None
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
        gain[np.abs(gain) < 1e-20] = 1e-20
        return gain.reshape([-1 if other == axis else 1 for other in range(len(shape))]), shift


def _wide(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _output_axis(node: onnx.NodeProto, rank: int) -> int | None:
    if node.op_type == "Conv" or any(attribute.name == "transB" and attribute.i for attribute in node.attribute):
        return 0
    return 1 if node.op_type == "ConvTranspose" or rank == 2 else None


def _per_channel(node: onnx.NodeProto, constants: Mapping[str, Array]) -> tuple[Array, Array] | None:
    if node.op_type == "BatchNormalization":
        normalisation = _normalisation(node, constants)
        return normalisation and normalisation[:2]
    operands = [constants[name] for name in node.input if name in constants]
    if (
        node.op_type not in ("Mul", "Add")
        or len(operands) != 1
        or operands[0].size != max(operands[0].shape, default=1)
    ):
        return None
    operand = operands[0].ravel().astype(np.float64)
    return (operand, np.zeros(1)) if node.op_type == "Mul" else (np.ones(1), operand)


def _normalisation(node: onnx.NodeProto, constants: Mapping[str, Array]) -> tuple[Array, Array, Array] | None:
    """The factor, the offset and the standard deviation of a BatchNormalization with constant statistics."""
    parts = [constants[name].astype(np.float64) for name in node.input[1:] if name in constants]
    if len(parts) != _NORMALISATION_SLOTS or len(node.output) > 1:
        return None
    scale, offset, mean, variance = parts
    epsilon = next((attribute.f for attribute in node.attribute if attribute.name == "epsilon"), 1e-5)
    deviation = np.sqrt(variance + epsilon)
    return scale / deviation, offset - mean * scale / deviation, deviation
