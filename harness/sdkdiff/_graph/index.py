"""Who produces and who reads each tensor of a graph. Nodes are known by their position in it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import onnx

_RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def node_label(node: onnx.NodeProto) -> str:
    """What reports and placements call a node: its name, else its first output's, as TIDL does."""
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g
        elif attribute.type == onnx.AttributeProto.GRAPHS:
            yield from attribute.graphs


def tensors_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the outer tensors that its subgraphs (If, Loop, Scan) capture."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        local.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in tensors_read(inner)] + [value.name for value in graph.output]
        names.extend(name for name in used if name not in local)
    return list(dict.fromkeys(names))


class GraphIndex:
    """A read-only view of a topologically sorted graph."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.nodes = list(graph.node)
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in self.initializers]

    @cached_property
    def labels(self) -> list[str]:
        return [node_label(node) for node in self.nodes]

    @cached_property
    def reads(self) -> list[list[str]]:
        return [tensors_read(node) for node in self.nodes]

    @cached_property
    def producer(self) -> dict[str, int]:
        return {name: position for position, node in enumerate(self.nodes) for name in node.output if name}

    @cached_property
    def consumers(self) -> dict[str, list[int]]:
        """Has no entry for a tensor that no node reads."""
        consumers = defaultdict(list)
        for position, names in enumerate(self.reads):
            for name in names:
                consumers[name].append(position)
        return dict(consumers)

    @cached_property
    def constants(self) -> frozenset[str]:
        """The tensors that do not depend on any input: initializers, and what is computed from them alone."""
        constants = set(self.initializers) | {sparse.values.name for sparse in self.graph.sparse_initializer}
        for node, names in zip(self.nodes, self.reads, strict=True):
            if node.op_type not in _RANDOM_OPS and constants.issuperset(names):
                constants.update(filter(None, node.output))
        return frozenset(constants)

    @cached_property
    def live_nodes(self) -> list[int]:
        """The nodes that constant folding would leave."""
        return [at for at, node in enumerate(self.nodes) if not self.constants.issuperset(filter(None, node.output))]

    def ancestors(self, tensors: Iterable[str], stop_at: Iterable[str] = ()) -> list[int]:
        """In graph order, the nodes needed to compute `tensors` when those in `stop_at` are given."""
        seen = set(stop_at)
        pending = list(tensors)
        needed: set[int] = set()
        while pending:
            name = pending.pop()
            if name not in seen and name in self.producer:
                seen.add(name)
                needed.add(self.producer[name])
                pending.extend(self.reads[self.producer[name]])
        return sorted(needed)
