"""The constants of one node as a toolchain of a given precision would store them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from sdkdiff._cases.case import Encoding
from sdkdiff._core.numerics import NumberFormat, Numerics
from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute
from sdkdiff._graph.index import GraphIndex
from sdkdiff._verdict.operators import DOT_PRODUCTS, is_data
from sdkdiff._verdict.quantsim.schemes import Scheme, TensorQuantiser

_LEAST_CLIPPED = 15
"""See `Numerics.weight_clipping`."""
_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
_BIAS_SLOT = 2
_NORMALISATION_SLOTS = 4
"""Scale, offset, mean and variance."""
_SMALLEST_GAIN = 1e-20
"""Gains are divided out again, so none may be zero."""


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
        self._folds = _Folds(index, constants)

    def rounded(
        self, node: onnx.NodeProto, scheme: Scheme, stored_in: NumberFormat, input_scale: float
    ) -> dict[int, Array]:
        """By input slot. `input_scale` is that of the node's first input, or 0 if that is not in fixed point."""
        if stored_in is NumberFormat.INT4:
            scheme = replace(scheme, ladder=None)  # No quantiser can spare one of four bits for a round scale.
        if node.op_type == "BatchNormalization":
            return self._normalised(node, scheme, stored_in, input_scale)
        slots = stored_slots(node, self._constants)
        if node.op_type in DOT_PRODUCTS and slots[0] == 1:
            return self._layer(node, scheme, stored_in, input_scale)
        return {slot: self._alone(node.input[slot], scheme, stored_in) for slot in slots}

    def _quantiser(self, values: Array, scheme: Scheme, stored_in: NumberFormat) -> TensorQuantiser:
        floating = not stored_in.is_fixed_point
        return scheme.for_values(values, stored_in.bits, self._numerics.min_range, floating=floating)

    def _alone(self, name: str, scheme: Scheme, stored_in: NumberFormat) -> Array:
        values, encoding = _wide(self._constants[name]), self._encodings.get(name)
        if not encoding:
            return _snapped(values, self._quantiser(values, scheme, stored_in), scheme)
        if encoding.is_float:
            return values.astype(np.float16)
        if len(encoding.scales) > 1:
            return scheme.snap_per_channel(values, encoding)
        if encoding.scales:
            return scheme.encoded(encoding).snap(values)
        return _snapped(values, scheme.for_values(values, encoding.bits, self._numerics.min_range), scheme)

    def _layer(
        self, node: onnx.NodeProto, scheme: Scheme, stored_in: NumberFormat, input_scale: float
    ) -> dict[int, Array]:
        name = node.input[1]
        weight = _wide(self._constants[name])
        bias = self._constants.get(node.input[_BIAS_SLOT]) if len(node.input) > _BIAS_SLOT else None
        fold = self._folds.after(node) if scheme.folds and name not in self._encodings else None
        if fold is None:
            weight = self._clipped(weight, scheme, stored_in)
            quantiser = self._fitting(self._quantiser(weight, scheme, stored_in), bias, input_scale)
            encoded = name in self._encodings
            result = {1: self._alone(name, scheme, stored_in) if encoded else _snapped(weight, quantiser, scheme)}
            if bias is not None:
                result[_BIAS_SLOT] = self._bias(bias, scheme, quantiser.scale * input_scale)
            return result
        # Rounding the folded weights and dividing the factors out again spares any change to the graph.
        gain, shift = fold
        channel_gain = gain.reshape(-1).astype(weight.dtype)
        folded_bias = shift.reshape(-1) + (0 if bias is None else bias * channel_gain)
        folded = self._clipped(weight * gain.astype(weight.dtype), scheme, stored_in)
        quantiser = self._fitting(self._quantiser(folded, scheme, stored_in), folded_bias, input_scale)
        result = {1: _snapped(folded, quantiser, scheme) / gain.astype(weight.dtype)}
        if bias is not None:
            result[_BIAS_SLOT] = (self._bias(folded_bias, scheme, quantiser.scale * input_scale) - shift) / channel_gain
        return result

    def _normalised(
        self, node: onnx.NodeProto, scheme: Scheme, stored_in: NumberFormat, input_scale: float
    ) -> dict[int, Array]:
        """A BatchNormalization is one factor and one offset per channel, if the quantiser works those out first."""
        found = _normalisation(node, self._constants)
        assert found is not None
        gain, shift, deviation = found
        if not scheme.folds:
            quantiser = self._quantiser(gain * deviation, scheme, stored_in)
            offset = self._bias(self._constants[node.input[2]], scheme, quantiser.scale * input_scale)
            return {1: quantiser.snap(gain * deviation), 2: offset}
        quantiser = self._fitting(self._quantiser(gain, scheme, stored_in), shift, input_scale)
        producer = self._index.producer.get(node.input[0])
        if producer is None or not self._folds.after(self._index.nodes[producer]):
            gain = quantiser.snap(gain)
        return {
            1: gain * deviation,
            2: self._bias(shift, scheme, quantiser.scale * input_scale),
            3: np.zeros_like(gain),
        }

    def _clipped(self, weight: Array, scheme: Scheme, stored_in: NumberFormat) -> Array:
        """TI's rule for 8-bit weights with far outliers, in half of the simulations of a toolchain that declares it."""
        if not (self._numerics.weight_clipping and stored_in is NumberFormat.INT8 and scheme.fixed_ranges):
            return weight
        largest = float(np.abs(weight).max(initial=0))
        usual = max(16 * float(np.median(np.abs(weight))), _LEAST_CLIPPED) if largest > _LEAST_CLIPPED else largest
        limit = 2.0 ** math.ceil(math.log2(usual)) - 1 if largest > usual else math.inf
        return weight.clip(-limit, limit)

    def _fitting(self, quantiser: TensorQuantiser, bias: Array | None, input_scale: float) -> TensorQuantiser:
        """The weights' quantiser, made coarser if the bias would not fit its width at the accumulator's scale."""
        if bias is None or not input_scale or self._numerics.bias_scale != "accumulator":
            return quantiser
        needed = float(np.abs(bias).max(initial=0)) / (2 ** (self._numerics.bias_bits - 1) - 1) / input_scale
        return replace(quantiser, scale=needed) if needed > quantiser.scale else quantiser

    def _bias(self, bias: Array, scheme: Scheme, accumulator_scale: float) -> Array:
        bias, numerics = bias.astype(np.float64), self._numerics
        if numerics.bias_scale != "accumulator":
            return scheme.for_values(bias, numerics.bias_bits, numerics.min_range).snap(bias)
        return np.rint(bias / accumulator_scale) * accumulator_scale if accumulator_scale else bias


def as_short_float(values: Array, stored_in: NumberFormat) -> Array:
    """Rounded to float16 or bfloat16, in their own type."""
    return values.astype(_BFLOAT16 if stored_in is NumberFormat.BFLOAT16 else np.float16).astype(values.dtype)


def _snapped(weights: Array, quantiser: TensorQuantiser, scheme: Scheme) -> Array:
    """With so few codes, a stretched scale rounds nearly every weight as before, so there it comes with a dither."""
    if quantiser.bits > NumberFormat.INT4.bits or scheme.stretch == 1:
        return quantiser.snap(weights)
    generator = np.random.default_rng([round(scheme.stretch * 2**32), weights.size])
    kept = np.abs(weights) > quantiser.scale / 2  # What rounds to zero does so in any scheme.
    dither = kept * quantiser.scale * generator.uniform(-0.5, 0.5, weights.shape)
    return np.asarray(quantiser.snap(weights + dither) - dither)


def _wide(values: Array) -> Array:
    return values.astype(np.float32) if values.dtype == np.float16 else values


class _Folds:
    """The per-channel factors and offsets that a quantiser may fold into the layer before them."""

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
        gain[np.abs(gain) < _SMALLEST_GAIN] = _SMALLEST_GAIN
        return gain.reshape([-1 if other == axis else 1 for other in range(len(shape))]), shift


def _output_axis(node: onnx.NodeProto, rank: int) -> int | None:
    if node.op_type == "Conv" or attribute(node, "transB"):
        return 0
    return 1 if node.op_type == "ConvTranspose" or rank == 2 else None


def _per_channel(node: onnx.NodeProto, constants: Mapping[str, Array]) -> tuple[Array, Array] | None:
    if node.op_type == "BatchNormalization":
        found = _normalisation(node, constants)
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


def _normalisation(node: onnx.NodeProto, constants: Mapping[str, Array]) -> tuple[Array, Array, Array] | None:
    """The factor, the offset and the standard deviation of a BatchNormalization with constant statistics."""
    parts = [constants[name].astype(np.float64) for name in node.input[1:] if name in constants]
    if len(parts) != _NORMALISATION_SLOTS or len(node.output) > 1:
        return None
    scale, offset, mean, variance = parts
    deviation = np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return scale / deviation, offset - mean * scale / deviation, deviation
