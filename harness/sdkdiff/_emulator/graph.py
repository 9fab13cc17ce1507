"""A model as the engine sees it: sorted, with its constants folded into arrays."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.host import HostProcessor, is_plain
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.edit import attribute, dependency_order, is_standard
from sdkdiff._graph.index import node_label
from sdkdiff._graph.model import Model
from sdkdiff._graph.weights import as_mapped, held, to_array

_QUANTISING_OPS = ("QuantizeLinear", "DequantizeLinear")


class Node:
    def __init__(self, proto: onnx.NodeProto, position: int, reads: list[str]) -> None:
        self.proto = proto
        self.position = position
        self.label = node_label(proto)
        standard = is_standard(proto) or proto.op_type in _QUANTISING_OPS
        self.op = proto.op_type if standard else f"{proto.domain}.{proto.op_type}"
        self.inputs = list(proto.input)
        self.outputs = [name for name in proto.output if name]
        self.reads = reads

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {item.name: attribute(self.proto, item.name) for item in self.proto.attribute}

    def input(self, position: int) -> str:
        """Empty if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""


@dataclasses.dataclass(frozen=True)
class TensorType:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Graph:
    """Keeps no reference to `source`, so that a big one's weights are held only once."""

    def __init__(self, source: Model) -> None:
        self.written_as = {node_label(node): node.op_type for node in source.proto.graph.node}
        """By label, each node's type in the user's file. A QLinearConv, say, is here a Conv among helper nodes."""
        model = cpu_form(source).proto
        self.constants: dict[str, Array] = {}
        skeleton = _skeleton(model, self.constants)
        self.host = HostProcessor(skeleton, self.constants)
        self.index = self.host.index
        self.opset = source.opset
        self.outputs = [value.name for value in model.graph.output]
        self.types: dict[str, TensorType] = {}
        """Filled in by calibration. Sequences and types that numpy lacks have no entry."""
        self.dequantised: dict[str, Node] = {}
        """The constants that a DequantizeLinear made, with that node."""
        self.nodes = [Node(self.index.nodes[at], at, self.index.reads[at]) for at in self.index.ancestors(self.outputs)]
        self._fold_constants()

    def producer(self, name: str) -> Node | None:
        return self._producers.get(name)

    def consumers(self, name: str) -> list[Node]:
        return self._consumers.get(name, [])

    def only_consumer(self, name: str) -> Node | None:
        """The one node that reads `name`, if nothing else, the model's user included, needs it."""
        consumers = self.consumers(name)
        return consumers[0] if len(consumers) == 1 and name not in self.outputs else None

    def shape(self, name: str) -> tuple[int, ...]:
        return self.constants[name].shape if name in self.constants else self.types[name].shape

    def dtype(self, name: str) -> np.dtype[Any]:
        return self.constants[name].dtype if name in self.constants else self.types[name].dtype

    def variables(self, node: Node) -> list[str]:
        return [name for name in node.inputs if name and name not in self.constants]

    def argument(self, node: Node, position: int, key: str, default: Any = None) -> Any:
        """A parameter that is an attribute in old opsets and a constant input in new ones."""
        name = node.input(position)
        return self.constants[name] if name else node.attributes.get(key, default)

    def freeze(self, values: Mapping[str, Array]) -> None:
        """Treat these tensors as constants from now on, and drop the nodes that served only to compute them."""
        self.constants.update(values)
        needed = set(self.index.ancestors(self.outputs, stop_at=self.constants))
        self.nodes = [node for node in self.nodes if node.position in needed]
        self._producers = {name: node for node in self.nodes for name in node.outputs}
        self._consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                self._consumers[name].append(node)

    def _fold_constants(self) -> None:
        known = {*self.constants, *self.index.initializers}
        foldable = []
        for node in self.nodes:
            if "Random" not in node.op and node.op not in ("Bernoulli", "Multinomial") and known.issuperset(node.reads):
                known.update(node.outputs)
                foldable.append(node)
        values = {}
        if names := [name for node in foldable for name in node.outputs]:
            values = self.host.session(names, {}).plain_only()({})
        self.dequantised = {node.outputs[0]: node for node in foldable if node.op == "DequantizeLinear"}
        self.freeze(values)


def _skeleton(model: onnx.ModelProto, constants: dict[str, Array]) -> onnx.ModelProto:
    """The model's sorted nodes. Weights that numpy can hold go to `constants` instead."""
    skeleton = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    skeleton.graph.sparse_initializer.extend(model.graph.sparse_initializer)
    for tensor in model.graph.initializer:
        if is_plain(tensor.data_type):
            constants[tensor.name] = as_mapped(tensor)
        else:
            skeleton.graph.initializer.append(held(tensor))
    nodes = []
    for node in model.graph.node:
        value = node.attribute[0] if node.op_type == "Constant" and node.attribute else None
        if value and value.name == "value" and is_plain(value.t.data_type):
            constants[node.output[0]] = to_array(value.t)
        else:
            nodes.append(node)
    if len(order := dependency_order(nodes)) < len(nodes):
        raise ValueError("the graph has a cycle")
    skeleton.graph.node.extend(nodes[position] for position in order)
    return skeleton
