"""What a rewrite is, what it is given at one node, and applying it at some nodes of a case."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
import onnx

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import NodeBuilder, Operand
from sdkdiff._graph.edit import is_standard, remove_unused, replace_all
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS, Model
from sdkdiff._reduce.draft import Shape
from sdkdiff._repair.graph import ModelFacts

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


def operator_of(node: onnx.NodeProto) -> str:
    return node.op_type if is_standard(node) else f"{node.domain}.{node.op_type}"


class Site(NodeBuilder):
    """One node being rewritten, and the nodes that go in its place. Nothing here changes the model.

    The queries raise NotApplicable when the answer is not known.
    """

    def __init__(self, graph: ModelFacts, position: int) -> None:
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

    def typed(self, values: Any, *, like: str = "") -> Array:
        """As the floating-point type of a tensor, by default the node's result."""
        dtype = self.dtype(like or self.node.output[0])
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

    def again_with_all_outputs(self, *inputs: Operand, **changes: Any) -> list[str]:
        """`again` for the site's own node, which may have several outputs. Returns those that it does not leave out."""
        first = self.again(self.node, *inputs, **changes)
        outputs = [f"{first}{at or ''}" if name else "" for at, name in enumerate(self.node.output)]
        self.nodes[-1].output[:] = outputs
        return list(filter(None, outputs))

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


_FIRST_OPSET_THAT_BROADCASTS = 7

Replacer = Callable[[Site], str | list[str]]
"""Adds nodes to the site, and returns the tensors that equal the old node's outputs. Raises NotApplicable."""


class Price(IntEnum):
    """What a rewrite costs when the model runs, besides the nodes that it adds."""

    NONE = 0
    ARITHMETIC = 1
    """It does more work: it multiplies by zeros that the original skips, or moves every element once more."""
    FLOAT = 2
    """Something quantised is now computed in float."""


@dataclass(frozen=True)
class Rewrite:
    """It replaces one node, and perhaps some that only feed it. Every tensor that stays keeps its name and value."""

    name: str
    operators: tuple[str, ...]
    """Of the node that it replaces. Empty for any. One that is not ONNX's own is `domain.Name`."""
    build: Replacer
    price: Price = Price.NONE
    separates: bool = False
    """It parts a node from the one before, which can help only if both are needed for the fault."""

    def at(self, graph: ModelFacts, position: int) -> Site | None:
        """None if a precondition does not hold."""
        site = Site(graph, position)
        if self.operators and operator_of(site.node) not in self.operators:
            return None
        try:
            require(graph.opset >= _FIRST_OPSET_THAT_BROADCASTS)
            results = self.build(site)
            _name_results(site, [results] if isinstance(results, str) else results)
        except NotApplicable:
            return None
        return site


LIBRARY: dict[str, Rewrite] = {}
"""Filled by importing `rewrites`."""


def rewrite(
    name: str, *operators: str, price: Price = Price.NONE, separates: bool = False
) -> Callable[[Replacer], Replacer]:
    def register(build: Replacer) -> Replacer:
        LIBRARY[name] = Rewrite(name, operators, build, price, separates)
        return build

    return register


def compatible(sites: Iterable[Site]) -> list[Site]:
    """Without those that stand for a node which an earlier one does too."""
    chosen: list[Site] = []
    taken: set[int] = set()
    for site in sites:
        if taken.isdisjoint(nodes := (site.position, *site.absorbed)):
            chosen.append(site)
            taken.update(nodes)
    return chosen


def applied(case: Case, sites: Sequence[Site]) -> Case:
    """The case with the nodes of compatible `sites` replaced. Its inputs, outputs and metadata stay as they are."""
    proto, by_position = case.onnx.copy(), {site.position: site for site in sites}
    graph, old = proto.graph, case.model.index
    nodes = [
        new for at, node in enumerate(old.nodes) for new in (by_position[at].nodes if at in by_position else [node])
    ]
    replace_all(graph.node, nodes)
    graph.initializer.extend(tensor for site in sites for tensor in site.initializers)
    proto.ir_version = max(proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)
    # What the original never read is not ours to remove.
    unread = [name for node in old.nodes if not old.consumers.keys() & node.output for name in node.output]
    stored = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    gone = remove_unused(graph, keep=unread + [tensor.name for tensor in stored if tensor.name not in old.consumers])
    encodings = {name: encoding for name, encoding in case.encodings.items() if name not in gone}
    inherited = _hand_names_down(graph, sites, gone)
    encodings.update({inherited.get(name, name): item for site in sites for name, item in site.encodings.items()})
    return dataclasses.replace(case, model=Model.from_proto(proto), encodings=encodings, tflite=None)


def _name_results(site: Site, results: list[str]) -> None:
    outputs = [name for name in site.node.output if name]
    require(len(results) == len(outputs))
    for result, name in zip(results, outputs, strict=True):
        if not any(result in node.output for node in site.nodes):
            result = site.add("Identity", result)
        site.encodings.pop(result, None)
        for node in site.nodes:
            for names in (node.input, node.output):
                names[:] = [name if each == result else each for each in names]
    site.heirs.setdefault(site.node.name, site.nodes[-1].name if site.nodes[-1].name not in site.heirs.values() else "")


def _hand_names_down(graph: onnx.GraphProto, sites: Sequence[Site], gone: set[str]) -> dict[str, str]:
    """Returns the constants' changes of name."""
    heirs = {old: new for site in reversed(sites) for old, new in site.heirs.items() if old and new}
    standing = {node.name for node in graph.node}
    constants = {tensor.name for tensor in graph.initializer}
    of_nodes = {new: old for old, new in heirs.items() if old not in standing}
    of_constants = {new: old for old, new in heirs.items() if old in gone and new in constants}
    for node in graph.node:
        if node.name in of_nodes:
            node.name = of_nodes[node.name]
        node.input[:] = [of_constants.get(name, name) for name in node.input]
    for tensor in graph.initializer:
        tensor.name = of_constants.get(tensor.name, tensor.name)
    return of_constants
