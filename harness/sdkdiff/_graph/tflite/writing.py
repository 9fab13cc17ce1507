"""From a graph of TensorFlow Lite's operators to the bytes of a `.tflite` file. It holds nothing but that graph."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import onnx
import tflite
from onnx import numpy_helper

from sdkdiff._core.outcome import Array
from sdkdiff._graph.tflite import schema
from sdkdiff._graph.tflite.tensors import DYNAMIC, Quantisation, attributes_of, quantisations

_SCHEMA_VERSION = 3
_ALIGNMENT = 16
_TYPES = {element: number for number, element in schema.ONNX_TYPES.items()}
_BUILTIN = {name: number for number, name in tflite.BUILTIN_OPCODE2NAME.items()}
_LARGEST_OLD_CODE = tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


def write_graph(graph: onnx.GraphProto) -> bytes:
    """Each tensor that a node writes must be declared, in `value_info` or as an output."""
    return _Writer(graph).file()


class _Writer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._builder = graph, flatbuffers.Builder(graph.ByteSize())
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {node.input[0] for node in graph.node if node.op_type == "DENSIFY"}
        self._declared = {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}
        used = [name for node in graph.node for name in (*node.input, *node.output) if name]
        names = dict.fromkeys([*(value.name for value in graph.input), *used, *(value.name for value in graph.output)])
        self._numbers = {name: number for number, name in enumerate(names)}
        self._buffers = [self._table("Buffer")]  # The first is for tensors that have no values.
        self._codes: dict[tuple[str, int], int] = {}

    def file(self) -> bytes:
        graph, quantised = self._graph, quantisations(self._graph)
        main = self._table(
            "SubGraph",
            Tensors=self._tables([self._tensor(name, quantised.get(name)) for name in self._numbers]),
            Inputs=self._operands(value.name for value in graph.input),
            Outputs=self._operands(value.name for value in graph.output),
            Operators=self._tables([self._operator(node) for node in graph.node]),
            Name=self._builder.CreateString("main"),
        )
        model = self._table(
            "Model",
            Version=_SCHEMA_VERSION,
            OperatorCodes=self._tables([self._code(*code) for code in self._codes]),
            Subgraphs=self._tables([main]),
            Description=self._builder.CreateString("sdkdiff"),
            Buffers=self._tables(self._buffers),
        )
        self._builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self._builder.Output())

    def _tensor(self, name: str, quantisation: Quantisation | None) -> int:
        fields: dict[str, int] = {}
        if constant := self._constants.get(name):
            element, shape, content = constant.data_type, list(constant.dims), constant.raw_data
            if name in self._sparse:
                content, fields["Sparsity"] = self._compressed(numpy_helper.to_array(constant))
            self._builder.Prep(_ALIGNMENT, len(content))
            self._buffers.append(self._table("Buffer", Data=self._builder.CreateByteVector(content)))
            fields["Buffer"] = len(self._buffers) - 1
        else:
            declared = self._declared[name].type.tensor_type
            element = declared.elem_type
            shape = [dim.dim_value if dim.HasField("dim_value") else DYNAMIC for dim in declared.shape.dim]
        if DYNAMIC in shape:
            fields["ShapeSignature"] = self._numbers_as(np.int32, shape)
        return self._table(
            "Tensor",
            Name=self._builder.CreateString(name),
            Type=_TYPES[element],
            Shape=self._numbers_as(np.int32, [1 if size == DYNAMIC else size for size in shape]),
            Quantization=self._quantisation(quantisation),
            HasRank=True,
            **fields,
        )

    def _compressed(self, values: Array) -> tuple[bytes, int]:
        """By rows. The graph holds sparse weights dense, and an importer's fault may need them sparse."""
        kept = values.reshape(-1, values.shape[-1]) != 0
        kept[0, 0] = True  # A tensor with an empty buffer is no constant.
        segments, indices = (
            self._table("Int32Vector", Values=self._numbers_as(np.int32, numbers))
            for numbers in ([0, *kept.sum(axis=1).cumsum()], kept.nonzero()[1].tolist())
        )
        levels = [self._table("DimensionMetadata", DenseSize=size) for size in values.shape[:-1]]
        rows = self._table(
            "DimensionMetadata",
            Format=tflite.DimensionType.SPARSE_CSR,
            ArraySegmentsType=tflite.SparseIndexVector.Int32Vector,
            ArraySegments=segments,
            ArrayIndicesType=tflite.SparseIndexVector.Int32Vector,
            ArrayIndices=indices,
        )
        order = self._numbers_as(np.int32, range(values.ndim))
        sparsity = self._table("SparsityParameters", TraversalOrder=order, DimMetadata=self._tables([*levels, rows]))
        return values.ravel()[kept.ravel()].tobytes(), sparsity

    def _quantisation(self, quantisation: Quantisation | None) -> int:
        """Converters write an empty one for a float tensor, and importers count on that."""
        if quantisation is None:
            return self._table("QuantizationParameters")
        return self._table(
            "QuantizationParameters",
            Scale=self._numbers_as(np.float32, quantisation.scales),
            ZeroPoint=self._numbers_as(np.int64, quantisation.zero_points),
            QuantizedDimension=quantisation.axis,
        )

    def _operator(self, node: onnx.NodeProto) -> int:
        known, fields = attributes_of(node), dict[str, int]()
        if number := known.get(schema.KIND_OF_OPTIONS):
            fields.update(BuiltinOptionsType=number, BuiltinOptions=self._options(schema.OPTIONS[number], known))
        if schema.CUSTOM in known:
            content = numpy_helper.to_array(known[schema.CUSTOM]).tobytes()
            fields["CustomOptions"] = self._builder.CreateByteVector(content)
        code = self._codes.setdefault((node.op_type, known[schema.VERSION]), len(self._codes))
        inputs, outputs = self._operands(node.input), self._operands(node.output)
        return self._table("Operator", OpcodeIndex=code, Inputs=inputs, Outputs=outputs, **fields)

    def _options(self, table: str, known: Mapping[str, Any]) -> int:
        given = {field: known[name] for name, field in schema.fields(table).items() if name in known}
        lists = {field: self._numbers_as(np.int32, own) for field, own in given.items() if isinstance(own, list)}
        return self._table(table, **{**given, **lists})

    def _code(self, kind: str, version: int) -> int:
        code = _BUILTIN.get(kind, tflite.BuiltinOperator.CUSTOM)
        custom = {} if kind in _BUILTIN else {"CustomCode": self._builder.CreateString(kind)}
        old = min(code, _LARGEST_OLD_CODE)
        return self._table("OperatorCode", DeprecatedBuiltinCode=old, BuiltinCode=code, Version=version, **custom)

    def _operands(self, names: Iterable[str]) -> int:
        return self._numbers_as(np.int32, [self._numbers[name] if name else -1 for name in names])

    def _numbers_as(self, dtype: type[np.generic], values: Sequence[float]) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, dtype)))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _table(self, table: str, /, **fields: Any) -> int:
        generated = vars(sys.modules[f"tflite.{table}"])
        generated[f"{table}Start"](self._builder)
        for field, value in fields.items():
            generated[f"{table}Add{field}"](self._builder, value)
        return int(generated[f"{table}End"](self._builder))
