"""The places where a quantised model rounds, each with the layers that must be wide for it not to.

A tensor is wide only if its writer and all its readers are. Here a node goes by the name of its first output, as it
does in the vendors' lists, and an input of the model by its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from sdkdiff._cases.case import Case
from sdkdiff._graph.tflite.lowering import lowered
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._toolchains.profile import Widening
from sdkdiff._verdict.operators import DOT_PRODUCTS, FUSED_ACTIVATIONS, REARRANGING, is_data, signal_tensors
from sdkdiff._verdict.reference import Reference

_KEEPING_THE_SCALE = REARRANGING | {"MaxPool", "Slice", "Split"}
_FOLDED = frozenset({"Add", "BatchNormalization", "Div", "Mul", "Sub"})
_IN_FUNCTIONS = (
    FUSED_ACTIVATIONS
    | _FOLDED
    | {"Erf", "Exp", "HardSigmoid", "Neg", "Pow", "Reciprocal", "ReduceMean", "Sigmoid", "Softplus", "Sqrt", "Tanh"}
)
"""Swish, GELU and normalisations are written out in these, and compilers gather them into one layer again."""


@dataclass(frozen=True)
class RoundingSource:
    name: str
    is_constants: bool
    """It is the constants that this node reads, and not the tensor."""
    needs: frozenset[str]


def sources_of(case: Case, reference: Reference, widening: Widening, *, widens_weights: bool) -> list[RoundingSource]:
    """In the graph's order. Those of a TFLite model are found, and named, in its lowering to ONNX."""
    if not isinstance(case.model, TfliteModel):
        return list(_Sources(ModelFacts(case, reference), widening).find(widens_weights))
    found = lowered(case.model)
    graph = ModelFacts(Case(case.name, found.model, case.inputs), reference)
    needs: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for each in _Sources(graph, widening).find(widens_weights):
        # Nothing is rounded inside an operator.
        name = each.name if each.is_constants else found.operators.get(each.name, each.name)
        needs[name, each.is_constants].update(found.operators.get(node, node) for node in each.needs)
    return [RoundingSource(*place, frozenset(nodes)) for place, nodes in needs.items()]


class _Sources:
    def __init__(self, graph: ModelFacts, widening: Widening) -> None:
        self._graph, self._index, self._widening = graph, graph.index, widening
        self._floats = {name for name in signal_tensors(graph.index) if self._is_float(name)}
        self._nodes = [node for node in graph.index.nodes if self._floats.intersection(node.output[:1])]
        self._unrounded: set[str] = set()
        self._leader: dict[str, str] = {}
        self._group_fused_nodes()
        self._members: dict[str, set[str]] = defaultdict(set)
        for name, leader in self._leader.items():
            self._members[leader].add(name)

    def find(self, widens_weights: bool) -> Iterator[RoundingSource]:
        for name in self._graph.case.model.input_names if self._widening.inputs else ():
            if name in self._floats:
                yield RoundingSource(name, False, frozenset({name, *self._readers(name)}))
        for node in self._nodes:
            own = frozenset(self._fused_with(node))
            constants = [name for slot, name in enumerate(node.input) if is_data(node, slot) and self._is_stored(name)]
            if constants and (widens_weights or node.op_type not in DOT_PRODUCTS):
                yield RoundingSource(node.output[0], True, own)
            if node.op_type in _KEEPING_THE_SCALE and node.input[0] in self._floats:
                continue
            for name in node.output:
                if name in self._floats and name not in self._unrounded:
                    yield RoundingSource(name, False, own.union(self._readers(name), self._joined_by(node)))

    def _group_fused_nodes(self) -> None:
        """A layer with what is folded into it, and the nodes that together are a function of one tensor."""
        in_layers, argument = set[str](), dict[str, str]()
        for node in self._nodes:
            name, read = node.output[0], self._floats.intersection(node.input)
            first = min(read, default="")
            folds = node.op_type in FUSED_ACTIVATIONS or (self._widening.folds and node.op_type in _FOLDED)
            arguments = {argument.get(each, each) for each in read}
            if folds and len(read) == 1 and first in in_layers and self._graph.only_reader(first):
                self._leader[name] = self._leader[first]
                self._unrounded.add(first)
                in_layers.update([] if node.op_type in FUSED_ACTIVATIONS else [name])
            elif node.op_type in _IN_FUNCTIONS and len(arguments) == 1:
                argument[name] = arguments.pop()
                self._leader[name] = f"a function of {argument[name]}"
            else:
                self._leader[name] = name
                in_layers.update([name] if node.op_type in DOT_PRODUCTS else [])

    def _fused_with(self, node: onnx.NodeProto) -> set[str]:
        return self._members.get(self._leader.get(node.output[0], ""), set())

    def _readers(self, tensor: str) -> Iterator[str]:
        for position in self._index.consumers.get(tensor, ()):
            node = self._index.nodes[position]
            yield from self._fused_with(node)
            if node.op_type in _KEEPING_THE_SCALE:
                yield from (reader for name in self._floats.intersection(node.output) for reader in self._readers(name))

    def _joined_by(self, node: onnx.NodeProto) -> Iterator[str]:
        """Compilers give a Concat's inputs the scale of its output, so their writers must be wide too."""
        pending = list(node.input) if node.op_type == "Concat" else []
        for name in pending:
            if name in self._floats and (writer := self._graph.producer(name)):
                yield from self._fused_with(writer)
                if writer.op_type == "Concat" or writer.op_type in REARRANGING:
                    pending += [each for each in writer.input if each not in pending]

    def _is_stored(self, tensor: str) -> bool:
        return tensor not in self._floats and self._is_float(tensor)

    def _is_float(self, tensor: str) -> bool:
        dtype = self._graph.dtype(tensor)
        return dtype is None or dtype.kind == "f"
