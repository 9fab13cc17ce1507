"""From the bytes of a `.tflite` file to the graph of its main subgraph, with a node for each operator."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import tflite
from onnx import helper, numpy_helper

from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._graph.tflite import schema
from sdkdiff._graph.tflite.tensors import (
    DOMAIN,
    Quantisation,
    biased_operands,
    declaration,
    describe_output,
    describe_quantisation,
    integers,
)

_SAME_SCALE = 1e-5
"""Converters round the product of two scales in double or in single precision."""


def read_graph(data: bytes) -> tuple[onnx.GraphProto, str]:
    """With what the file holds and the graph cannot, if anything. A damaged file raises whatever its reader meets."""
    reader = _FileReader(data)
    return reader.graph(), reader.obstacle


class _FileReader:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data)
        self._main = main = self._model.Subgraphs(0)
        self._tensors = [main.Tensors(at) for at in range(main.TensorsLength())]
        self._names = _distinct_names(self._tensors)
        self._computed = set(schema.vector(main, "Inputs"))
        self._constants: dict[int, onnx.TensorProto | None] = {}
        self.obstacle = ""

    def graph(self) -> onnx.GraphProto:
        main = self._main
        nodes = [self._node(main.Operators(at)) for at in range(main.OperatorsLength())]
        inputs, outputs = schema.vector(main, "Inputs"), dict.fromkeys(schema.vector(main, "Outputs"))
        for at in outputs:
            self._operand(at)
        weights = list(filter(None, self._constants.values()))
        return helper.make_graph(nodes, DOMAIN, [*map(self._port, inputs)], [*map(self._port, outputs)], weights)

    def _node(self, operator: Any) -> onnx.NodeProto:
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        kind = (code.CustomCode() or b"").decode() or tflite.BUILTIN_OPCODE2NAME.get(code.BuiltinCode(), "UNKNOWN")
        reads, writes = schema.vector(operator, "Inputs"), schema.vector(operator, "Outputs")
        names = [self._operand(at) for at in reads]
        node = helper.make_node(kind, names, [self._names[at] for at in writes], domain=DOMAIN, version=code.Version())
        node.attribute.extend(self._options(operator, kind))
        self._computed.update(writes)
        for slot, at in enumerate(writes):
            describe_output(node, slot, self._element(at), self._shape(at))
        own = {name: self._quantisation(at) for name, at in zip(names, reads, strict=True) if name}
        given, weights, bias = map(own.get, biased_operands(node))
        if given and weights and bias and _are_alike(bias, given.times(weights)):
            del own[biased_operands(node)[-1]]  # It then follows those two when they are changed.
        ports = [(f"input{slot}", own.get(name)) for slot, name in enumerate(names)]
        for port, found in (*ports, *((f"output{slot}", self._quantisation(at)) for slot, at in enumerate(writes))):
            if found:
                describe_quantisation(node, port, found)
        return node

    def _options(self, operator: Any, kind: str) -> Iterator[onnx.AttributeProto]:
        table, number = operator.BuiltinOptions(), operator.BuiltinOptionsType()
        is_unknown = kind == "UNKNOWN" or (number and number not in schema.OPTIONS) or operator.BuiltinOptions2Type()
        if is_unknown or operator.LargeCustomOptionsSize() or kind in schema.WITH_SUBGRAPHS_OR_STATE:
            self.obstacle = self.obstacle or f"it has the operator {kind}"
            return
        if operator.CustomOptionsLength():
            yield helper.make_attribute(schema.CUSTOM, numpy_helper.from_array(operator.CustomOptionsAsNumpy()))
        if table is None or not number:
            return
        yield helper.make_attribute(schema.KIND_OF_OPTIONS, number)
        options = getattr(tflite, schema.OPTIONS[number])()
        options.Init(table.Bytes, table.Pos)
        for name, field in schema.fields(schema.OPTIONS[number]).items():
            if not hasattr(options, f"{field}Length"):
                yield helper.make_attribute(name, getattr(options, field)())
            elif not getattr(options, f"{field}IsNone")():
                yield integers(name, schema.vector(options, field))

    def _operand(self, at: int) -> str:
        """Empty for one that is left out, or that holds state."""
        if at >= 0 and at not in self._computed and at not in self._constants:
            self._constants[at] = self._constant(at)
        return self._names[at] if at in self._computed or self._constants.get(at) else ""

    def _constant(self, at: int) -> onnx.TensorProto | None:
        tensor, name, element = self._tensors[at], self._names[at], self._element(at)
        buffer, shape = self._model.Buffers(tensor.Buffer()), schema.vector(tensor, "Shape")
        content = self._data[buffer.Offset() :][: buffer.Size()] if buffer.Offset() > 1 else b""
        content = buffer.DataAsNumpy().tobytes() if buffer.DataLength() else content
        if tensor.IsVariable() or (math.prod(shape) and not content):
            self.obstacle = self.obstacle or "it keeps state"
        elif element in (onnx.TensorProto.STRING, onnx.TensorProto.UNDEFINED):
            self.obstacle = self.obstacle or f"{name} is a constant that is not made of numbers"
        elif tensor.Sparsity():
            values = np.frombuffer(content, helper.tensor_dtype_to_np_dtype(element))
            return numpy_helper.from_array(_dense(values, shape, tensor.Sparsity()), name)
        else:
            return onnx.TensorProto(name=name, data_type=element, dims=shape, raw_data=content)
        return None

    def _port(self, at: int) -> onnx.ValueInfoProto:
        if not (element := self._element(at)):
            kind = schema.TYPE_NAMES.get(self._tensors[at].Type(), "unknown")
            raise CaseError(f"{self._names[at]} is of type {kind.lower()}, which sdkdiff cannot pass.")
        return declaration(self._names[at], element, self._shape(at))

    def _element(self, at: int) -> int:
        return schema.ONNX_TYPES.get(self._tensors[at].Type(), onnx.TensorProto.UNDEFINED)

    def _shape(self, at: int) -> list[int]:
        return schema.vector(self._tensors[at], "ShapeSignature") or schema.vector(self._tensors[at], "Shape")

    def _quantisation(self, at: int) -> Quantisation | None:
        found = self._tensors[at].Quantization()
        if found and found.DetailsType():
            self.obstacle = self.obstacle or f"{self._names[at]} is quantised in blocks"
        is_float = self._element(at) in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
        if is_float or not (found and found.ScaleLength() and found.Scale(0)):
            return None
        scales = found.ScaleAsNumpy().tolist()
        zero_points = np.resize(schema.vector(found, "ZeroPoint") or [0], len(scales)).tolist()
        return Quantisation(tuple(scales), tuple(zero_points), found.QuantizedDimension())


def _are_alike(first: Quantisation, second: Quantisation) -> bool:
    return first.zero_points == second.zero_points and np.allclose(first.scales, second.scales, _SAME_SCALE, 0)


def _distinct_names(tensors: list[Any]) -> list[str]:
    names: dict[str, None] = {}
    for at, tensor in enumerate(tensors):
        name = (tensor.Name() or b"").decode(errors="replace") or f"tensor_{at}"
        while name in names:
            name += f"_{at}"
        names[name] = None
    return list(names)


def _dense(values: Array, shape: list[int], sparsity: Any) -> Array:
    """Each level of the stored tree is an axis, or the inside of a block, and is either whole or compressed by rows."""
    order, blocked = schema.vector(sparsity, "TraversalOrder"), schema.vector(sparsity, "BlockMap")
    levels = [sparsity.DimMetadata(at) for at in range(len(order))]
    paths = np.zeros((1, 0), np.int64)
    for level in levels:
        if level.Format() == tflite.DimensionType.DENSE:
            counts, along = np.full(len(paths), level.DenseSize()), np.tile(np.arange(level.DenseSize()), len(paths))
        else:
            counts, along = np.diff(_indices(level, "ArraySegments")), _indices(level, "ArrayIndices")
        paths = np.column_stack([paths.repeat(counts, axis=0), along])
    places = [paths[:, order.index(axis)] for axis in range(len(shape))]
    for inner, axis in enumerate(blocked, len(shape)):
        places[axis] = places[axis] * levels[order.index(inner)].DenseSize() + paths[:, order.index(inner)]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(places)] = values
    return dense


def _indices(level: Any, field: str) -> Array:
    kinds = (None, tflite.Int32Vector, tflite.Uint16Vector, tflite.Uint8Vector)
    vector, table = kinds[getattr(level, f"{field}Type")()](), getattr(level, field)()  # type: ignore[misc]
    vector.Init(table.Bytes, table.Pos)
    return np.asarray(vector.ValuesAsNumpy(), np.int64)
