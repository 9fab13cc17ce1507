"""A `.tflite` model. Its schema takes a tenth of a second to import, so only reading and writing one do."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import onnx
from onnx import helper

from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import replace_all
from sdkdiff._graph.model import AnyModel, Model, declare_inputs
from sdkdiff._graph.tflite.tensors import DOMAIN, Quantisation, declared_outputs, quantisations


class TfliteModel(AnyModel):
    """Its graph has a node for each operator, under TFLite's own name and with its options, and declares every tensor.

    The user's file is handed on as it is. Only an edited graph is written anew.
    """

    file_name = "model.tflite"

    def __init__(self, proto: onnx.ModelProto, flatbuffer: bytes | None = None, obstacle: str = "") -> None:
        """Takes ownership of `proto`."""
        graph = proto.graph
        inner = {value.name: value for node in graph.node for value in declared_outputs(node)}
        for value in graph.output:
            if value.name in inner and not value.type.tensor_type.HasField("shape"):
                value.CopyFrom(inner[value.name])
        replace_all(graph.value_info, inner.values())
        self.proto, self._flatbuffer, self.obstacle = proto, flatbuffer, obstacle

    @classmethod
    def of_file(cls, flatbuffer: bytes) -> Self:
        """Raises what `read_graph` does."""
        from sdkdiff._graph.tflite.reading import read_graph

        graph, obstacle = read_graph(flatbuffer)
        return cls(_around(graph), flatbuffer, obstacle)

    def edited(self, proto: onnx.ModelProto) -> Self:
        if self.obstacle:
            raise CaseError(f"this .tflite model cannot be cut, as {self.obstacle}")
        return type(self)(proto)

    def copy(self) -> onnx.ModelProto:
        (proto := onnx.ModelProto()).CopyFrom(self.proto)
        return proto

    def to_bytes(self) -> bytes:
        from sdkdiff._graph.tflite.writing import write_graph

        self._flatbuffer = self._flatbuffer or write_graph(self.proto.graph)
        return self._flatbuffer

    def with_inputs(self, declarations: Sequence[onnx.ValueInfoProto]) -> Self:
        declare_inputs((proto := self.copy()).graph, declarations)
        return type(self)(proto, self._flatbuffer, self.obstacle)

    @property
    def size(self) -> int:
        return len(self.to_bytes())

    @cached_property
    def digest(self) -> str:
        """Of its operators alone, as run folders hold it. A case's digest covers the file too."""
        index = self.index
        reads = ([name for name in node.input if name and name not in index.initializers] for node in index.nodes)
        nodes = [
            helper.make_node(node.op_type, names, node.output, domain=DOMAIN)
            for node, names in zip(index.nodes, reads, strict=True)
        ]
        return Model.from_proto(_around(helper.make_graph(nodes, DOMAIN, index.graph.input, index.graph.output))).digest

    @cached_property
    def quantisations(self) -> Mapping[str, Quantisation]:
        return quantisations(self.proto.graph)

    @cached_property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """Of every tensor. A size that is left open counts as 1."""
        graph = self.proto.graph
        declared = {
            value.name: tuple(
                dim.dim_value if dim.HasField("dim_value") else 1 for dim in value.type.tensor_type.shape.dim
            )
            for value in (*graph.value_info, *graph.input, *graph.output)
        }
        return {**declared, **{tensor.name: tuple(tensor.dims) for tensor in graph.initializer}}

    @cached_property
    def precision(self) -> Precision:
        """What its kernels compute in. One that has quantised weights may quantise a float input as it runs."""
        index = self.index
        if self._types_of_codes == {onnx.TensorProto.INT16}:
            return Precision.W8A16
        reads_codes = any(name in self.quantisations for node in index.live_nodes for name in index.reads[node])
        return Precision.INT8 if reads_codes or self.rounds_activations else Precision.FLOAT32

    @property
    def is_quantised(self) -> bool:
        return self.precision.is_quantised

    @property
    def rounds_activations(self) -> bool:
        return bool(self._types_of_codes)

    @cached_property
    def _types_of_codes(self) -> set[int]:
        index = self.index
        values = (value for value in (*index.graph.value_info, *index.inputs) if value.name not in index.constants)
        return {value.type.tensor_type.elem_type for value in values if value.name in self.quantisations}

    def real_values(self, tensor: str, array: Array) -> Array:
        is_codes = tensor in self.quantisations and array.dtype.kind in "iu"
        return self.quantisations[tensor].real(array) if is_codes else array

    def span_of_codes(self, tensor: str) -> float:
        levels = 2**self.precision.activations.bits
        return levels * max(self.quantisations[tensor].scales) if tensor in self.quantisations else 0.0


def _around(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, ir_version=7, opset_imports=opsets)
