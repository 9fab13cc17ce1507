"""One node being rewritten: the preconditions that a rewrite states, and the nodes that it puts in its place."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from sdkdiff._cases.case import Encoding
from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import NodeBuilder, Operand
from sdkdiff._graph.edit import is_standard
from sdkdiff._reduce.draft import Shape
from sdkdiff._repair.graph import Graph

T = TypeVar("T")


class NotApplicable(Exception):
    """A precondition of the rewrite does not hold at this node."""


def require(condition: object) -> None:
    if not condition:
        raise NotApplicable


def known(value: T | None) -> T:
    if value is None:
        raise NotApplicable
    return value


class Site(NodeBuilder):
    """The queries raise NotApplicable when the answer is not known. Nothing here changes the model."""

    def __init__(self, graph: Graph, position: int) -> None:
        super().__init__()
        self.graph, self.position = graph, position
        self.node = graph.index.nodes[position]
        self.absorbed: list[int] = []
        """The nodes before this one that the new nodes also stand for."""
        self.encodings: dict[str, Encoding] = {}
        self.heirs: dict[str, str] = {}
        """For an old node or constant, the new one that takes its name if it goes: options and encodings use names."""

    def shape(self, tensor: str) -> Shape:
        return known(self.graph.shape(tensor))

    def fixed_shape(self, tensor: str) -> tuple[int, ...]:
        return tuple(map(known, self.shape(tensor)))

    def dtype(self, tensor: str) -> np.dtype[Any]:
        return known(self.graph.dtype(tensor))

    def constant(self, tensor: str) -> Array:
        """One whose values may be changed: a quantised one must stay on its scale."""
        require(not self.graph.is_quantised_constant(tensor))
        return known(self.graph.constant(tensor))

    def floats(self, tensor: str) -> Array:
        """A constant that new values are computed from. Its encoding would not fit those."""
        require(tensor not in self.graph.case.encodings)
        values = self.constant(tensor)
        require(values.dtype.kind == "f")
        return values.astype(np.float64)

    def typed(self, values: Any) -> Array:
        """As the floating-point type of the node's result."""
        dtype = self.dtype(self.node.output[0])
        require(dtype.kind == "f")
        with np.errstate(over="ignore"):
            result = np.asarray(values).astype(dtype)
        require((np.isfinite(result) == np.isfinite(values)).all())
        return result

    def absorb(self, tensor: str, *operators: str) -> onnx.NodeProto:
        """The node that writes `tensor`, which nothing else may need."""
        node = known(self.graph.producer(tensor))
        require(node.op_type in operators and is_standard(node) and len(node.output) == 1)
        require(self.graph.only_reader(tensor) and tensor not in self.graph.case.encodings)
        self.absorbed.append(self.graph.index.producer[tensor])
        return node

    def add(self, operator: str, *inputs: Operand, like: str = "", **attributes: Any) -> str:
        """A new node; returns its output. `like` is a tensor with the same range, whose encoding it gets."""
        name = self.new_name(operator)
        self.append(operator, self.names_of(inputs), [f"{name}_output"], name, **attributes)
        if encoding := self.encoding(like):
            self.encodings[f"{name}_output"] = encoding
        return f"{name}_output"

    def again(self, node: onnx.NodeProto, *inputs: Operand, **changes: Any) -> str:
        """A copy of a node with other inputs. An attribute that is changed to None is dropped."""
        output = self.add(node.op_type, *inputs, like=node.output[0], **changes)
        copy = self.nodes[-1]
        copy.domain = node.domain
        copy.attribute.extend(item for item in node.attribute if item.name not in changes)
        self.heirs.setdefault(node.name, copy.name)
        return output

    def store(self, values: Array, *, like: str = "", channels: Sequence[int] | None = None) -> str:
        """A new constant. It holds values of `like`, of those of its output `channels` if they are given."""
        name = super().store(np.asarray(values))
        if like:
            self.heirs.setdefault(like, name)
        if encoding := self.encoding(like):
            if channels is not None and len(encoding.scales) > 1:
                scales = tuple(encoding.scales[at] for at in channels)
                zeros = tuple(encoding.zero_points[at] for at in channels)
                encoding = dataclasses.replace(encoding, scales=scales, zero_points=zeros)
            self.encodings[name] = encoding
        return name

    def encoding(self, tensor: str) -> Encoding | None:
        return self.encodings.get(tensor) or self.graph.case.encodings.get(tensor)

    def new_name(self, kind: str = "") -> str:
        # Names of nodes need not be unique, and those of tensors are.
        labels = self.graph.index.labels
        stem = labels[self.position] if labels.count(labels[self.position]) == 1 else self.node.output[0]
        name = f"{stem}_{kind.lower()}{len(self.nodes) + len(self.initializers)}"
        while not self.graph.names.isdisjoint((name, f"{name}_output")):
            name += "_"
        return name
