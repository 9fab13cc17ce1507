"""How much arithmetic each node of a model does."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from sdkdiff._graph.index import node_label, subgraphs
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._graph.shapes import inferred, without_weights

_VIEWS = frozenset({"Constant", "Dropout", "Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"})
_VIEWS |= {"EXPAND_DIMS", "RESHAPE", "SHAPE", "SQUEEZE"}
_WEIGHT_SLOT = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "DeformConv": 1, "QLinearConv": 3, "CONV_2D": 1}
_MATRIX_PRODUCTS = frozenset(
    {"MatMul", "MatMulInteger", "MatMulNBits", "QLinearMatMul", "BATCH_MATMUL", "FULLY_CONNECTED"}
)
_RECURRENT = frozenset({"GRU", "LSTM", "RNN"})

_Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class NodeWork:
    labels: tuple[str, ...]
    """The node's own, then those of the If, Loop or Scan nodes around it."""
    op_type: str
    amount: int
    """Multiply-adds, or for a node that has none, the values that it writes. A loop's body counts once."""


def work_of_nodes(model: AnyModel, input_shapes: _Shapes) -> list[NodeWork]:
    """For every node that is not constant. A size that cannot be inferred counts as 1."""
    graph = _with_shapes(model, input_shapes) if isinstance(model, Model) else model.index.graph
    live = [graph.node[position] for position in model.index.live_nodes]
    return list(_walk(live, _shapes_in(graph), ()))


def _with_shapes(model: Model, input_shapes: _Shapes) -> onnx.GraphProto:
    light = without_weights(model.proto)
    del light.graph.output[:], light.graph.value_info[:]  # They may be declared for other shapes.
    for value in light.graph.input:
        if value.type.HasField("tensor_type") and value.name in input_shapes:
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, input_shapes[value.name]))
    return inferred(light)


def _shapes_in(graph: onnx.GraphProto) -> _Shapes:
    declared = {
        value.name: [max(dim.dim_value, 1) for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output, *graph.value_info)
    }
    return {**declared, **{tensor.name: list(tensor.dims) for tensor in graph.initializer}}


def _walk(nodes: Sequence[onnx.NodeProto], shapes: _Shapes, around: tuple[str, ...]) -> Iterator[NodeWork]:
    for node in nodes:
        labels = (node_label(node), *around)
        yield NodeWork(labels, node.op_type, max(_amount(node, shapes), 1))
        for graph in subgraphs(node):
            inner = [each for each in graph.node if each.op_type != "Constant"]
            yield from _walk(inner, {**shapes, **_shapes_in(graph)}, labels)


def _amount(node: onnx.NodeProto, shapes: _Shapes) -> int:
    def shape(slot: int) -> Sequence[int]:
        return (shapes.get(node.input[slot]) if slot < len(node.input) else None) or [1]

    kind, written = node.op_type, math.prod(shapes.get(next(filter(None, node.output), ""), ()))
    if kind in _WEIGHT_SLOT:
        weights = shape(_WEIGHT_SLOT[kind])
        positions = math.prod(shape(0)) if kind == "ConvTranspose" else written
        return max(positions, weights[0]) * math.prod(weights[1:])
    if kind == "DEPTHWISE_CONV_2D":
        return written * math.prod(shape(1)[:-1])
    if kind == "TRANSPOSE_CONV":
        return math.prod(shape(2)) * math.prod(shape(1)[:-1])
    if kind in _MATRIX_PRODUCTS:
        return max(written * shape(0)[-1], math.prod(shape(1)))
    if kind == "Gemm":
        return math.prod(shapes.get(node.output[0], [1])[:1]) * math.prod(shape(1))
    if kind in _RECURRENT:
        return math.prod(shape(0)[:2]) * (math.prod(shape(1)) + math.prod(shape(2)))
    return 0 if kind in _VIEWS or any(subgraphs(node)) else written
