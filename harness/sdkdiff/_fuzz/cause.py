"""Telling one fault from another."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._core.status import Status
from sdkdiff._diagnose.explanation import Explanation
from sdkdiff._fuzz.trial import Suspect, confirm
from sdkdiff._graph.cut import describe
from sdkdiff._graph.edit import make_model
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import Model
from sdkdiff._graph.qdq_groups import QUANTISERS
from sdkdiff._verdict.subgraphs import Subgraphs

_WIDE_CODES = (TensorProto.INT16, TensorProto.UINT16)
STAND_INS = ("stand_in_before", "stand_in_after")
"""The names of the two nodes that replace a faulty QuantizeLinear's neighbours."""


@dataclass(frozen=True)
class FaultCause:
    """Two faults count as one finding when they share a guilty pass, or have the same operators at fault."""

    text: str
    culprits: frozenset[str]

    @classmethod
    def of(cls, suspect: Suspect, explanation: Explanation | None) -> "FaultCause":
        status, model = suspect.failed.status, suspect.case.model
        if not explanation:
            return cls(f"unexplained {status}", frozenset([status]))
        if not blames_operators(explanation):
            return cls(explanation.cause, frozenset(explanation.passes or [explanation.cause]))
        index = model.index
        row = [node.op_type for node in index.nodes if node.op_type != "Constant" and node.name not in STAND_INS]
        if set(row).issubset(QUANTISERS):
            words = ("16-bit " if Footprint.of(suspect.case.onnx).wide_codes else "") + " + ".join(row)
            failure = "wrong result from" if status is Status.MISMATCH else f"{status} in"
            return cls(f"{failure} {words}", frozenset([words]))
        return cls(explanation.cause, frozenset(_group(fault.operators) for fault in explanation.faults))

    def overlaps(self, other: "FaultCause") -> bool:
        return not self.culprits.isdisjoint(other.culprits)


def blames_operators(explanation: Explanation) -> bool:
    """Rather than an optimiser pass, or a border between cores."""
    return bool(explanation.faults and not (explanation.passes or explanation.facts or explanation.border))


def _group(operators: Sequence[str]) -> str:
    return " + ".join(sorted(set(operators).difference(QUANTISERS) or set(operators)))


@dataclass(frozen=True)
class Footprint:
    """Enough of a fault's shape to recognise it in another model without explaining that one too."""

    operators: frozenset[str]
    edges: frozenset[tuple[str, str]]
    """Pairs of operators of which the second reads the first."""
    wide_codes: bool = False
    """It quantises to 16 bits, for which toolchains have other code than for 8."""

    @classmethod
    def of(cls, model: Model, labels: Collection[str] = ()) -> "Footprint":
        """Of the nodes with these labels, or of all."""
        index = model.index
        if not set(index.labels).isdisjoint(STAND_INS):
            labels = set(index.labels).difference(STAND_INS)
        chosen = {
            at: node.op_type
            for at, node in enumerate(index.nodes)
            if node.op_type != "Constant" and (not labels or index.labels[at] in labels)
        }
        sources = ((index.producer.get(name, -1), op) for at, op in chosen.items() for name in index.reads[at])
        edges = frozenset((chosen[at], op) for at, op in sources if at in chosen)
        types = {name: tensor.data_type for name, tensor in index.initializers.items()}
        types.update(
            (node.output[0], node.attribute[0].t.data_type) for node in index.nodes if node.op_type == "Constant"
        )
        operands = (name for at, op in chosen.items() if op in QUANTISERS for name in index.reads[at])
        return cls(frozenset(chosen.values()), edges, any(types.get(name) in _WIDE_CODES for name in operands))

    def within(self, other: "Footprint") -> bool:
        return self.operators <= other.operators and self.edges <= other.edges and self.wide_codes <= other.wide_codes


def quantisers_alone(checker: Checker, suspect: Suspect) -> Suspect | None:
    """A row of its quantising nodes between two stand-ins, if one fails in the same way.

    A toolchain may treat such a node differently at a model's edge, so the reducer has to keep one neighbour, whichever
    it is. The same stand-in there every time keeps one fault from being reported once for each operator.
    """
    subgraphs = Subgraphs(suspect.case, checker.reference)
    for source, result in _rows(suspect.case.model.index):
        try:
            case = _between_stand_ins(subgraphs, source, result)
        except CaseError:
            continue
        if Oracle(checker, suspect.seen).ask(case).shows:
            return confirm(checker, suspect.variant, case)
    return None


def _rows(index: GraphIndex) -> Iterator[tuple[str, str]]:
    """The tensors before and after each row of quantising nodes that starts from a float."""
    inner = set()
    for position, node in enumerate(index.nodes):
        if node.op_type == "QuantizeLinear" and position not in inner:
            result = node.output[0]
            while readers := [at for at in index.consumers.get(result, ()) if index.nodes[at].op_type in QUANTISERS]:
                inner.add(readers[0])
                result = index.nodes[readers[0]].output[0]
            yield node.input[0], result


def _between_stand_ins(subgraphs: Subgraphs, source: str, result: str) -> Case:
    """Neg stands in, as it is exact and no optimiser drops it."""
    case, index = subgraphs.case, subgraphs.case.model.index
    before, after = STAND_INS
    row = [index.nodes[position] for position in index.ancestors([result], stop_at=[source])]
    read = {name for node in row for name in node.input} - {source}
    nodes = [helper.make_node("Neg", ["x"], [source], before), *row]
    if row[-1].op_type != "QuantizeLinear":
        nodes.append(helper.make_node("Neg", [result], ["y"], after))
    x, y = describe("x", subgraphs.values(source)), describe(nodes[-1].output[0], subgraphs.values(result))
    constants = [tensor for name, tensor in index.initializers.items() if name in read]
    model = make_model(case.onnx.opset, "fuzz", node=nodes, initializer=constants, input=[x], output=[y])
    samples = tuple({"x": np.asarray(-array)} for array in subgraphs.values(source))
    return Case(case.name, Model.from_proto(model), samples)
