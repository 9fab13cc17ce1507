"""Clearing the operators that only happen to stand next to a faulty QuantizeLinear.

A toolchain may treat such a node differently at a model's edge, so the reducer has to keep one neighbour, whichever it
is. Putting the same stand-in there every time keeps one fault from being reported once for each operator.
"""

from collections.abc import Iterator

import numpy as np
from onnx import helper

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._fuzz.assemble import make_model
from sdkdiff._fuzz.trial import Suspect, confirm
from sdkdiff._graph.cut import describe
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import Model
from sdkdiff._graph.qdq_groups import QUANTISERS
from sdkdiff._verdict.subgraphs import Subgraphs

STAND_INS = ("stand_in_before", "stand_in_after")
"""The names of the two nodes."""


def quantisers_alone(checker: Checker, suspect: Suspect) -> Suspect | None:
    """A row of its quantising nodes between two stand-ins, if one fails in the same way."""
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
    positions = index.ancestors([result], stop_at=[source])
    read = {name for position in positions for name in index.reads[position]} - {source}
    before, after = STAND_INS
    model = make_model(case.model.opset)
    graph = model.graph
    graph.node.append(helper.make_node("Neg", ["x"], [source], before))
    graph.node.extend(index.nodes[position] for position in positions)
    graph.initializer.extend(tensor for name, tensor in index.initializers.items() if name in read)
    graph.input.append(describe("x", subgraphs.values(source)))
    if graph.node[-1].op_type == "QuantizeLinear":
        graph.output.append(describe(result, subgraphs.values(result)))
    else:
        graph.node.append(helper.make_node("Neg", [result], ["y"], after))
        graph.output.append(describe("y", subgraphs.values(result)))
    samples = tuple({"x": np.asarray(-array)} for array in subgraphs.values(source))
    return Case(case.name, Model.from_proto(model), samples)
