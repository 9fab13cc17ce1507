"""Making the new nodes and constants of a graph, which refer to each other by name."""

from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from sdkdiff._core.outcome import Array

Operand = str | Array
"""A tensor's name, or the value of a new constant. An empty name leaves an optional input out."""


class NodeBuilder:
    """Names are `prefix` and a running number. An attribute that is None is left out."""

    def __init__(self, prefix: str = "", *, first: int = 1) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.last_number = first - 1
        self._prefix = prefix

    def new_name(self, kind: str = "") -> str:
        self.last_number += 1
        return f"{self._prefix}{kind}{self.last_number}"

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """A node with one output, whose name is returned."""
        inputs, output = self.names_of(operands), self.new_name()
        self.append(operator, inputs, [output], **attributes)
        return output

    def append(
        self, operator: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", **attributes: Any
    ) -> onnx.NodeProto:
        """A node whose tensors have their names already."""
        self.nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return self.nodes[-1]

    def store(self, values: Array) -> str:
        name = self.new_name("constant")
        self.initializers.append(numpy_helper.from_array(values, name))
        return name

    def names_of(self, operands: Iterable[Operand]) -> list[str]:
        """As a node's inputs: values are stored, and those left out at the end are dropped."""
        names = [operand if isinstance(operand, str) else self.store(operand) for operand in operands]
        while names and not names[-1]:
            names.pop()
        return names
