"""The chores of working on ONNX's protobuf messages: reading a node, editing a graph in place, assembling a model."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import helper

from sdkdiff._graph.index import GraphIndex, subgraphs, tensors_read

STANDARD_DOMAINS = ("", "ai.onnx")
SHAPE = "#shape"


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in STANDARD_DOMAINS


def operand(node: onnx.NodeProto, slot: int) -> str:
    """Empty for an optional input that is left out."""
    return node.input[slot] if slot < len(node.input) else ""


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """Its value, with text decoded."""
    found = attribute_message(node, name)
    value = helper.get_attribute_value(found) if found else default
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def attribute_message(node: onnx.NodeProto, name: str) -> onnx.AttributeProto | None:
    return next((item for item in node.attribute if item.name == name), None)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, then every graph nested in it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(*bodies: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.NodeProto]:
    """Their own, and those of every graph nested in them."""
    own = [node for body in bodies for node in body.node]
    nested = (each for node in own for inner in subgraphs(node) for each in all_graphs(inner))
    return own + [node for graph in nested for node in graph.node]


def shape_nodes(tensors: Iterable[str]) -> list[onnx.NodeProto]:
    """Each gives a tensor's shape, under its name with SHAPE at the end."""
    return [helper.make_node("Shape", [name], [name + SHAPE]) for name in tensors]


def dependency_order(nodes: Sequence[onnx.NodeProto], given: Iterable[str] = ()) -> list[int]:
    """Positions, with producers before their readers and otherwise as they are. What waits on a cycle is left out."""
    made = {name for node in nodes for name in node.output}.difference(given)
    waits_for = [made.intersection(tensors_read(node)) for node in nodes]
    readers = defaultdict(list)
    for position, names in enumerate(waits_for):
        for name in names:
            readers[name].append(position)
    ready = [position for position, names in enumerate(waits_for) if not names]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for name in nodes[order[-1]].output:
            for reader in readers.pop(name, ()):
                waits_for[reader].remove(name)
                if not waits_for[reader]:
                    heapq.heappush(ready, reader)
    return order


def replace_all(field: Any, messages: Iterable[Any]) -> None:
    """Set a repeated field, even to some of its own items."""
    copies = [type(message).FromString(message.SerializeToString()) for message in messages]
    del field[:]
    field.extend(copies)


def keep_only(field: Any, wanted: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(field))):
        if not wanted(field[position]):
            del field[position]


def remove_unused(graph: onnx.GraphProto, keep: Iterable[str] = ()) -> set[str]:
    """Drop the nodes and initializers that neither an output nor a tensor in `keep` needs. Returns their tensors."""
    index = GraphIndex(graph)
    ends = [*(value.name for value in graph.output), *keep]
    needed = index.ancestors(ends)
    read = {name for position in needed for name in index.reads[position]}.union(ends)
    gone = index.initializers.keys() - read
    for position in sorted(set(range(len(index.nodes))).difference(needed), reverse=True):
        gone.update(graph.node[position].output)
        del graph.node[position]
    for field in (graph.initializer, graph.input, graph.value_info):
        keep_only(field, lambda item: item.name not in gone)
    keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name in read)
    return gone


def make_model(opset: int, name: str, **graph_fields: Any) -> onnx.ModelProto:
    """Of the oldest IR version that the opset allows, so that only the opset limits who loads it."""
    imports = [helper.make_opsetid("", opset)]
    graph = onnx.GraphProto(name=name, **graph_fields)
    return onnx.ModelProto(ir_version=helper.find_min_ir_version_for(imports), opset_import=imports, graph=graph)
