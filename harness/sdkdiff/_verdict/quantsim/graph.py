"""The fake-quantised model. Scales, weights and noise are its inputs, so that all simulations share one session."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from sdkdiff._cases.case import Encoding
from sdkdiff._core.numerics import NumberFormat, Numerics, Precision
from sdkdiff._graph.index import subgraphs
from sdkdiff._verdict import operators
from sdkdiff._verdict.precisions import RELATIVE_NOISE, format_of_constants
from sdkdiff._verdict.quantsim import float_noise
from sdkdiff._verdict.quantsim.builder import Bodies, NoiseBuilder
from sdkdiff._verdict.quantsim.calibration import FloatPass
from sdkdiff._verdict.quantsim.float_noise import Disturbance
from sdkdiff._verdict.quantsim.network import Network
from sdkdiff._verdict.quantsim.weights import as_short_float, stored_slots

_SHORTEST_BLOCK = 32
"""OpenVINO quantises activations in blocks of so many, however short those of the weights are."""

_WIDEST = 16
"""The most bits that QuantizeLinear takes."""


@dataclass(frozen=True)
class Rounding:
    """A place where a tensor is quantised. `scale` and `zero_point` name the inputs that say how."""

    tensor: str
    format: NumberFormat
    bits: int
    """An encoding may give another width than the format's."""
    scale: str
    zero_point: str
    """Empty for fp8."""


@dataclass(frozen=True)
class QuantisedLayer:
    """A node with quantised constants, and the inputs that stand in for them."""

    node: onnx.NodeProto
    format: NumberFormat
    slots: Mapping[int, str]
    first_input: Rounding | None


class FakeQuantGraph:
    def __init__(
        self, network: Network, seen: FloatPass, numerics: Numerics, encodings: Mapping[str, Encoding]
    ) -> None:
        self._network = network
        self._seen = seen
        self._encodings = encodings
        self._function_bits = numerics.function_bits
        self._build = NoiseBuilder()
        self.roundings: list[Rounding] = []
        self.layers: list[QuantisedLayer] = []
        self.disturbances: dict[str, Disturbance] = {}
        self.rounding_of: dict[str, Rounding] = {}
        """By the name of a tensor of this graph, the rounding whose values it holds."""
        self._written: dict[str, tuple[str, NumberFormat]] = {}
        self._converted: dict[tuple[str, NumberFormat], str] = {}
        for node, label, reads in zip(network.index.nodes, network.index.labels, network.index.reads, strict=True):
            if network.activations.isdisjoint(node.output):
                self._build.nodes.append(node)
            else:
                self._add(node, reads, numerics.precision_of(label))
        self.nodes = self._build.nodes
        self.inputs = self._build.inputs
        """Those of roundings, layers and disturbances hold placeholders."""
        self.outputs = {name: self._written.get(name, (name,))[0] for name in network.outputs}
        """By the model's name for an output, this graph's."""

    def _add(self, original: onnx.NodeProto, reads: Sequence[str], precision: Precision) -> None:
        node, own = onnx.NodeProto(), precision.activations
        node.CopyFrom(original)
        for slot, name in enumerate(original.input):
            if self._is_float_activation(name) and operators.is_data(original, slot):
                node.input[slot] = self._read(name, original, own)
        if (shortcut := self._network.shortcuts.get(original.output[0])) and self._is_float_activation(reads[0]):
            node.input[0] = self._with_shortcut(node.input[0], original, shortcut)
        if any(subgraphs(node)):
            dtypes = {**self._network.float_types, **self._seen.dtypes}
            Bodies(self._build, dtypes, precision).disturb(node, self._network.activations)
            for name in filter(self._is_float_activation, reads):
                operators.read_instead(node, name, self._read(name, original, own))
        if precision is not Precision.FLOAT32:
            self._store_constants(original, node, format_of_constants(original, precision))
        self._build.nodes.append(node)
        for name in filter(self._is_float_activation, original.output):
            self._written[name] = (self._write(name, node, own), own)

    def _with_shortcut(self, name: str, node: onnx.NodeProto, rounded_to: NumberFormat) -> str:
        """In integers, a row is quantised as it runs, with a scale for each block of values."""
        tensor, build = node.input[0], self._build
        if not rounded_to.is_fixed_point:
            return self._disturbed(name, tensor, RELATIVE_NOISE[rounded_to] / 2)
        dtype, row = self._seen.dtypes[tensor], self._seen.shapes[0][tensor][-1]
        block = max([_SHORTEST_BLOCK, *(each.i for each in node.attribute if each.name == "block_size")])
        in_blocks = build.integers(-1, 1, row if row % block else block)
        values = build.cast(name, dtype, np.float32)
        shape = build.add("Shape", values)
        largest = build.add("GlobalMaxPool", build.add("Abs", build.add("Reshape", values, in_blocks)))
        half_steps = build.add("Expand", self._random(tensor, 0.0, 0.5**rounded_to.bits, np.dtype(np.float32)), shape)
        noise = build.add("Reshape", build.add("Mul", build.add("Reshape", half_steps, in_blocks), largest), shape)
        return build.cast(build.add("Add", values, noise), np.float32, dtype)

    def _is_float_activation(self, name: str) -> bool:
        return name in self._network.activations and name in self._seen.dtypes

    def _counts_exactly(self, node: onnx.NodeProto, own: NumberFormat) -> bool:
        """Noise on a sum of whole numbers would tip every comparison with another, which no toolchain does."""
        result = node.output[0]
        if result not in self._seen.counts or result not in self._seen.dtypes:
            return False
        return self._seen.counts[result] * RELATIVE_NOISE[float_noise.format_of(self._seen.dtypes[result], own)] < 1

    def _read(self, tensor: str, reader: onnx.NodeProto, own: NumberFormat) -> str:
        name, written_in = self._written.get(tensor, (tensor, NumberFormat.FLOAT32))
        if own.coarser_than(written_in):
            if (tensor, own) not in self._converted:
                self._converted[tensor, own] = self._rounded(name, tensor, own)
            name = self._converted[tensor, own]
        if own.is_quantised or self._counts_exactly(reader, own):
            return name
        computed_in = float_noise.format_of(self._seen.dtypes[tensor], own)
        return self._disturbed(name, tensor, float_noise.on_reading(reader, computed_in), self._coding_noise(reader))

    def _write(self, tensor: str, node: onnx.NodeProto, own: NumberFormat) -> str:
        if (
            node.op_type in operators.REARRANGING
            and node.input[0] in self.rounding_of
            and tensor not in self._encodings
        ):
            self.rounding_of[tensor] = self.rounding_of[node.input[0]]
            return tensor
        if own.is_quantised or node.op_type.startswith("Cast") or self._counts_exactly(node, own):
            return self._rounded(tensor, tensor, own, self._function_bits.get(node.op_type, _WIDEST))
        if node.op_type in operators.EXACT:
            return tensor
        computed_in = float_noise.format_of(self._seen.dtypes[tensor], own)
        relative, absolute = float_noise.on_writing(node, computed_in, self._seen.terms(tensor))
        return self._rounded(
            self._disturbed(tensor, tensor, relative, absolute + self._coding_noise(node)), tensor, own
        )

    def _coding_noise(self, node: onnx.NodeProto) -> float:
        """OpenVINO, for one, counts codes from the end of their range, and so with terms that are as large as that."""
        return float_noise.NOISE_NEAR_ONE[NumberFormat.FLOAT32] * self._seen.coded_range(node)

    def _store_constants(self, original: onnx.NodeProto, node: onnx.NodeProto, stored_in: NumberFormat) -> None:
        slots, first_input = {}, self.rounding_of.get(node.input[0]) if node.input else None
        for slot in stored_slots(original, self._seen.constants):
            values = self._seen.constants[original.input[slot]]
            values = values if stored_in.is_quantised else as_short_float(values, stored_in)
            node.input[slot] = slots[slot] = self._build.input(values)
        if slots and stored_in.is_quantised:
            self.layers.append(QuantisedLayer(original, stored_in, slots, first_input))

    def _rounded(self, name: str, tensor: str, own: NumberFormat, most_bits: int = _WIDEST) -> str:
        if own is NumberFormat.FLOAT32:
            return name
        build, dtype, encoding = self._build, self._seen.dtypes[tensor], self._encodings.get(tensor)
        if own is NumberFormat.FLOAT16 or (encoding and encoding.is_float):
            return build.cast(build.cast(name, dtype, np.float16), np.float16, dtype)
        name = build.cast(name, dtype, np.float32)
        if own is NumberFormat.BFLOAT16:
            return build.cast(build.to_bfloat16(name), np.float32, dtype)
        bits, scale, zero_point = (
            min((encoding or own).bits, most_bits, _WIDEST),
            build.input(np.ones((), np.float32)),
            "",
        )
        if own.is_fixed_point:
            zero_point = build.input(np.zeros((), np.uint16 if bits > 8 else np.uint8))
        name = build.to_fixed_point(name, scale, zero_point) if zero_point else build.to_float8(name, scale)
        name = build.cast(name, np.float32, dtype)
        self.rounding_of[name] = Rounding(tensor, own, bits, scale, zero_point)
        self.roundings.append(self.rounding_of[name])
        return name

    def _disturbed(self, name: str, tensor: str, relative: float, absolute: float = 0.0) -> str:
        """Each element moved at random, as another order of operations would move it."""
        if not relative:
            return name
        build, dtype = self._build, self._seen.dtypes[tensor]
        wide = np.promote_types(dtype, np.float32)
        name = build.add("Mul", build.cast(name, dtype, wide), self._random(tensor, 1.0, relative, wide))
        if absolute:
            name = build.add("Add", name, self._random(tensor, 0.0, absolute, wide))
        return build.cast(name, wide, dtype)

    def _random(self, tensor: str, centre: float, reach: float, dtype: np.dtype[Any]) -> str:
        """Sizes go up to a power of two, so that few pools of noise are needed."""
        name = self._build.input(np.array(centre, dtype))
        self.disturbances[name] = Disturbance(tensor, centre, 2.0 ** math.ceil(math.log2(reach)), dtype)
        return name
