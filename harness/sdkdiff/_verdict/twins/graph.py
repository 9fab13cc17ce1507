"""The twin graph: the network with rounding inserted. Grids, weights and noise are inputs, so twins share a session."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from sdkdiff._cases.case import Encoding
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.outcome import Array
from sdkdiff._graph.index import subgraphs
from sdkdiff._verdict import operators
from sdkdiff._verdict.precisions import BITS, FLOAT_NOISE, coarsest
from sdkdiff._verdict.twins.network import CONTRIB_DOMAIN, Network
from sdkdiff._verdict.twins.survey import Survey
from sdkdiff._verdict.twins.weights import stored_slots

_ABSOLUTE_NOISE = {Precision.FLOAT32: 2.0**-22, Precision.FLOAT16: 2.0**-11}
_FLOAT32_EPSILON = 2.0**-23


@dataclass(frozen=True)
class Rounding:
    """A place where a tensor is put on a grid. `step` and `zero` name the inputs that say which."""

    tensor: str
    bits: int
    step: str
    zero: str


@dataclass(frozen=True)
class Layer:
    """A node in fixed point, with the inputs that stand in for its constants."""

    node: onnx.NodeProto
    bits: int
    slots: Mapping[int, str]
    first_input: Rounding | None


@dataclass(frozen=True)
class Disturbance:
    """An input of the twin that takes uniform noise in the shape of `tensor`."""

    tensor: str
    centre: float
    reach: float
    dtype: np.dtype[Any]


class TwinGraph:
    def __init__(self, network: Network, survey: Survey, numerics: Numerics, encodings: Mapping[str, Encoding]) -> None:
        self._network = network
        self._survey = survey
        self._encodings = encodings
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, Array] = {}
        """A value for each input that was added. Those of roundings, layers and disturbances are placeholders."""
        self.roundings: list[Rounding] = []
        self.layers: list[Layer] = []
        self.disturbances: dict[str, Disturbance] = {}
        self.grid_of: dict[str, Rounding] = {}
        """By the name of a tensor of the twin, the grid that its values lie on."""
        self._written: dict[str, tuple[str, Precision]] = {}
        self._converted: dict[tuple[str, Precision], str] = {}
        self._names = 0
        for node, label, reads in zip(network.index.nodes, network.index.labels, network.index.reads, strict=True):
            if network.signal.isdisjoint(node.output):
                self.nodes.append(node)
            else:
                self._add(node, reads, numerics.node_precisions.get(label, numerics.precision))
        self.outputs = {name: self._written.get(name, (name,))[0] for name in network.outputs}
        """By the model's name for an output, the twin's."""

    def _add(self, original: onnx.NodeProto, reads: Sequence[str], precision: Precision) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        for slot, name in enumerate(original.input):
            if self._is_float_signal(name) and operators.is_data(original, slot):
                node.input[slot] = self._read(name, original, precision)
        if any(subgraphs(node)):
            for name in filter(self._is_float_signal, reads):
                operators.read_instead(node, name, self._read(name, original, precision))
        if precision is not Precision.FLOAT32:
            self._store_constants(original, node, precision)
        self.nodes.append(node)
        for name in filter(self._is_float_signal, original.output):
            self._written[name] = (self._write(name, node, precision), precision)

    def _is_float_signal(self, name: str) -> bool:
        return name in self._network.signal and name in self._survey.dtypes

    def _read(self, tensor: str, reader: onnx.NodeProto, precision: Precision) -> str:
        name, written_at = self._written.get(tensor, (tensor, Precision.FLOAT32))
        if coarsest(precision, written_at) is not written_at:
            if (tensor, precision) not in self._converted:
                self._converted[tensor, precision] = self._rounded(name, tensor, precision)
            name = self._converted[tensor, precision]
        may_cancel = reader.op_type not in operators.EXACT | operators.SIMPLE_ARITHMETIC
        decides = operators.can_jump(reader) and not reader.op_type.endswith("QuantizeLinear")
        if precision not in BITS and may_cancel and not decides:
            return self._disturbed(name, tensor, FLOAT_NOISE[self._float_precision(tensor, precision)])
        return name

    def _write(self, tensor: str, node: onnx.NodeProto, precision: Precision) -> str:
        if node.op_type in operators.REARRANGING and node.input[0] in self.grid_of and tensor not in self._encodings:
            self.grid_of[tensor] = self.grid_of[node.input[0]]
            return tensor
        if precision in BITS:
            return self._rounded(tensor, tensor, precision)
        if node.op_type in operators.EXACT:
            return self._rounded(tensor, tensor, precision) if node.op_type.startswith("Cast") else tensor
        actual = self._float_precision(tensor, precision)
        relative = max(FLOAT_NOISE[actual], _FLOAT32_EPSILON * math.sqrt(self._terms(tensor)))
        absolute = _ABSOLUTE_NOISE[actual] if node.op_type in operators.ABSOLUTELY_ACCURATE else 0.0
        return self._rounded(self._disturbed(tensor, tensor, relative, absolute), tensor, precision)

    def _float_precision(self, tensor: str, precision: Precision) -> Precision:
        return Precision.FLOAT16 if self._survey.dtypes[tensor] == np.float16 else precision

    def _terms(self, tensor: str) -> float:
        """About how many terms are summed for each element of `tensor`."""
        index, shapes = self._network.index, self._survey.shapes[0]
        node = index.nodes[index.producer[tensor]]
        first, second = (shapes.get(name, ()) for name in [*node.input, "", ""][:2])
        if node.op_type == "Conv":
            return math.prod(second[1:])
        if node.op_type in ("MatMul", "Gemm", "Softmax", "LayerNormalization", "CumSum"):
            return max(first[-2:], default=1)
        if node.op_type.endswith("Normalization") and node.op_type != "BatchNormalization":
            return math.prod(first[2:])
        return math.prod(first) / max(math.prod(shapes[tensor]), 1)

    def _store_constants(self, original: onnx.NodeProto, node: onnx.NodeProto, precision: Precision) -> None:
        constants = self._survey.constants
        slots = {slot: self._input(constants[node.input[slot]]) for slot in stored_slots(original, constants)}
        if slots and precision in BITS:
            self.layers.append(Layer(original, BITS[precision], slots, self.grid_of.get(node.input[0])))
        for slot, name in slots.items():
            node.input[slot] = name
            if precision is Precision.FLOAT16:
                self.inputs[name] = self.inputs[name].astype(np.float16).astype(self.inputs[name].dtype)

    def _rounded(self, name: str, tensor: str, precision: Precision) -> str:
        if precision is Precision.FLOAT32:
            return name
        dtype, encoding = self._survey.dtypes[tensor], self._encodings.get(tensor)
        if precision is Precision.FLOAT16 or (encoding and encoding.is_float):
            return self._cast(self._cast(name, dtype, np.float16), np.float16, dtype)
        bits = encoding.bits if encoding else BITS[precision]
        step, zero = (
            self._input(np.ones((), np.float32)),
            self._input(np.zeros((), np.uint16 if bits > 8 else np.uint8)),
        )
        # onnxruntime's own forms of these two take 16 bits under any opset.
        codes = self._node("QuantizeLinear", self._cast(name, dtype, np.float32), step, zero, domain=CONTRIB_DOMAIN)
        result = self._cast(self._node("DequantizeLinear", codes, step, zero, domain=CONTRIB_DOMAIN), np.float32, dtype)
        self.grid_of[result] = Rounding(tensor, min(bits, 16), step, zero)
        self.roundings.append(self.grid_of[result])
        return result

    def _disturbed(self, name: str, tensor: str, relative: float, absolute: float = 0.0) -> str:
        """Each element moved at random, as another order of operations would move it."""
        dtype = self._survey.dtypes[tensor]
        wide = np.promote_types(dtype, np.float32)
        name = self._node("Mul", self._cast(name, dtype, wide), self._random(tensor, 1.0, relative, wide))
        if absolute:
            name = self._node("Add", name, self._random(tensor, 0.0, absolute, wide))
        return self._cast(name, wide, dtype)

    def _random(self, tensor: str, centre: float, reach: float, dtype: np.dtype[Any]) -> str:
        name = self._input(np.array(centre, dtype))
        self.disturbances[name] = Disturbance(tensor, centre, 2.0 ** math.ceil(math.log2(reach)), dtype)
        return name

    def _cast(self, name: str, source: Any, target: Any) -> str:
        if np.dtype(source) == np.dtype(target):
            return name
        return self._node("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))

    def _node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = self._new_name()
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def _input(self, value: Array) -> str:
        name = self._new_name()
        self.inputs[name] = value
        return name

    def _new_name(self) -> str:
        self._names += 1
        return f"twin#{self._names}"
