"""Groups of nodes that an importer recognises as one layer, though it might take none of them alone."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.kinds import Kind
from sdkdiff._emulator.layers import Layer


def find_pattern(first: Node, graph: Graph, names: Sequence[str]) -> Layer | None:
    """The layer for the one of the patterns in `names` that starts at `first`."""
    for name in names:
        kind, match = PATTERNS[name]
        nodes = match(first, graph)
        if nodes and _is_closed(nodes, graph):
            nodes.sort(key=lambda node: node.position)
            return Layer(kind, nodes, graph.variables(first), pattern=name)
    return None


def _chain(first: Node, graph: Graph, *ops: str) -> list[Node]:
    """`first` and the nodes that follow it in a row, if their types are `ops`. `A|B` stands for either."""
    nodes: list[Node] = []
    node: Node | None = first
    for choices in ops:
        if node is None or node.op not in choices.split("|"):
            return []
        nodes.append(node)
        node = graph.only_consumer(node.outputs[0])
    return nodes


def _is_closed(nodes: Sequence[Node], graph: Graph) -> bool:
    """The group reads one float tensor, and only its last result is needed outside it."""
    inner = {name for node in nodes for name in node.outputs}
    outer = {name for node in nodes for name in graph.variables(node)} - inner
    last = max(nodes, key=lambda node: node.position)
    hidden = inner.difference(last.outputs)
    return (
        len(outer) == 1
        and all(name in graph.types and graph.dtype(name) == np.float32 for name in inner | outer)
        and all(0 not in graph.shape(name) for name in inner | outer)
        and all(name not in graph.outputs and set(graph.consumers(name)).issubset(nodes) for name in hidden)
    )


def _has_scalar_constants(nodes: Sequence[Node], graph: Graph) -> bool:
    constants = [graph.constants[name] for node in nodes for name in node.inputs if name in graph.constants]
    return all(values.size == 1 and values.ndim <= 1 for values in constants)


def _gelu(first: Node, graph: Graph) -> list[Node]:
    """x * (1 + erf(x / sqrt(2))) / 2, with the halving first or last."""
    nodes = _chain(first, graph, "Div|Mul", "Erf", "Add", "Mul", "Mul") or _chain(
        first, graph, "Div|Mul", "Erf", "Add", "Mul"
    )
    if len(nodes) == 5 and not _is_closed(nodes, graph):
        nodes.pop()
    for name in graph.variables(nodes[3]) if nodes else ():
        halving = graph.producer(name)
        if halving and halving.op == "Mul" and name not in first.inputs and halving not in nodes:
            nodes.append(halving)
    return nodes if _has_scalar_constants(nodes, graph) else []


def _layer_norm(first: Node, graph: Graph) -> list[Node]:
    """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) over the last axis."""
    start = _chain(first, graph, "ReduceMean", "Sub")
    if not start or start[1].inputs != [first.inputs[0], first.outputs[0]]:
        return []
    centred = start[1].outputs[0]
    for square in graph.consumers(centred):
        rest = _chain(square, graph, "Pow|Mul", "ReduceMean", "Add", "Sqrt", "Div")
        if (
            rest
            and _is_square(square, centred, graph)
            and all(_averages_last_axis(node, graph) for node in (first, rest[1]))
            and len(graph.variables(rest[2])) == 1
            and rest[4].inputs[0] == centred
            and _has_scalar_constants(rest, graph)
        ):
            return start + rest
    return []


def _is_square(node: Node, name: str, graph: Graph) -> bool:
    if node.op == "Mul":
        return node.inputs == [name, name]
    return node.inputs[1] in graph.constants and bool((graph.constants[node.inputs[1]] == 2).all())


def _averages_last_axis(node: Node, graph: Graph) -> bool:
    if graph.variables(node) != node.inputs[:1] or node.inputs[0] not in graph.types:
        return False
    last = len(graph.shape(node.inputs[0])) - 1
    return list(graph.argument(node, 1, "axes", ())) in ([-1], [last]) and bool(node.attributes.get("keepdims", 1))


def _channel_shuffle(first: Node, graph: Graph) -> list[Node]:
    nodes = _chain(first, graph, "Reshape", "Transpose", "Reshape")
    if not nodes or list(nodes[1].attributes.get("perm", ())) != [0, 2, 1, 3, 4] or not _is_closed(nodes, graph):
        return []
    before, split, after = map(graph.shape, (first.inputs[0], first.outputs[0], nodes[2].outputs[0]))
    return nodes if before == after == (split[0], math.prod(split[1:3]), *split[3:]) else []


PATTERNS: dict[str, tuple[Kind, Callable[[Node, Graph], list[Node]]]] = {
    "ChannelShuffle": (Kind.MOVE, _channel_shuffle),
    "GeluPattern": (Kind.LOOKUP, _gelu),
    "LayerNormPattern": (Kind.NORMALISE, _layer_norm),
}
