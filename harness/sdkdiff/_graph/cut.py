"""Cutting a region out of a graph, and exposing inner tensors as outputs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx
from onnx import helper, numpy_helper

from sdkdiff._core.outcome import Array
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS, AnyModel

_Model = TypeVar("_Model", bound=AnyModel)


@dataclass(frozen=True)
class Region:
    """Some nodes of a graph, with the nodes that compute their constants, and the tensors on the border."""

    nodes: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def region_of(index: GraphIndex, nodes: Iterable[int], outputs: Sequence[str] | None = None) -> Region:
    """The region of `nodes`. By default its outputs are the tensors that the rest of the graph, or its user, reads."""
    chosen = set(nodes)
    if outputs is None:
        graph_outputs = {value.name for value in index.graph.output}
        outputs = [
            name
            for position in sorted(chosen)
            for name in index.nodes[position].output
            if name not in index.constants
            and (name in graph_outputs or not chosen.issuperset(index.consumers.get(name, ())))
        ]
    made_inside = {name for position in chosen for name in index.nodes[position].output} | index.constants
    border = {name for position in chosen for name in index.reads[position] if name not in made_inside}
    kept = index.ancestors(outputs, stop_at=border)
    inputs = dict.fromkeys(name for position in kept for name in index.reads[position] if name in border)
    return Region(tuple(kept), tuple(inputs), tuple(outputs))


def describe(name: str, arrays: Sequence[Array]) -> onnx.ValueInfoProto:
    """The declaration that fits all of `arrays`: an axis on which they differ is symbolic."""
    first = arrays[0]
    element = onnx.TensorProto.STRING if first.dtype.kind in "OUS" else helper.np_dtype_to_tensor_dtype(first.dtype)
    shape = [
        size if all(array.shape[axis : axis + 1] == (size,) for array in arrays) else f"{name}_axis{axis}"
        for axis, size in enumerate(first.shape)
    ]
    return helper.make_tensor_value_info(name, element, shape)


def cut(model: _Model, region: Region, declarations: Mapping[str, onnx.ValueInfoProto]) -> _Model:
    """`region` as a model of its own. `declarations` must cover its inputs and outputs."""
    return model.edited(cut_out(model, region, declarations))


def cut_out(model: AnyModel, region: Region, declarations: Mapping[str, onnx.ValueInfoProto]) -> onnx.ModelProto:
    index = model.index
    needed = {name for position in region.nodes for name in index.reads[position]}.union(region.outputs)
    cut_out = onnx.ModelProto(ir_version=max(model.proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS))
    cut_out.opset_import.extend(model.proto.opset_import)
    cut_out.functions.extend(model.proto.functions)
    graph = cut_out.graph
    graph.name = index.graph.name or "piece"
    graph.node.extend(index.nodes[position] for position in region.nodes)
    graph.initializer.extend(tensor for name, tensor in index.initializers.items() if name in needed)
    graph.sparse_initializer.extend(item for item in index.graph.sparse_initializer if item.values.name in needed)
    graph.input.extend(declarations[name] for name in region.inputs)
    graph.output.extend(declarations[name] for name in region.outputs)
    return cut_out


def with_outputs(model: _Model, tensors: Iterable[str]) -> _Model:
    """As much of the model as it takes to give exactly `tensors`, undeclared, from the same inputs."""
    outputs = {name: onnx.ValueInfoProto(name=name) for name in tensors}
    region = Region(tuple(model.index.ancestors(outputs)), tuple(model.input_names), tuple(outputs))
    return cut(model, region, {**outputs, **{value.name: value for value in model.index.inputs}})


def folded(model: _Model, nodes: Collection[int], value_of: Callable[[str], Array]) -> _Model:
    """The model without `nodes`. What is still read of their outputs is stored as initializers."""
    index = model.index
    kept = tuple(position for position in range(len(index.nodes)) if position not in nodes)
    read = {name for position in kept for name in index.reads[position]}.union(model.output_names)
    results = [name for position in sorted(nodes) for name in index.nodes[position].output if name in read]
    declarations = {value.name: value for value in (*index.inputs, *index.graph.output)}
    proto = cut_out(model, Region(kept, tuple(model.input_names), tuple(model.output_names)), declarations)
    proto.graph.initializer.extend(numpy_helper.from_array(value_of(name), name) for name in results)
    return model.edited(proto)
