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
from sdkdiff._fuzz.trial import Suspect, confirm
from sdkdiff._graph.cut import describe
from sdkdiff._graph.edit import make_model
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import Model
from sdkdiff._reduce.operands import QUANTISERS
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
    before, after = STAND_INS
    row = [index.nodes[position] for position in index.ancestors([result], stop_at=[source])]
    read = {name for node in row for name in node.input} - {source}
    nodes = [helper.make_node("Neg", ["x"], [source], before), *row]
    if row[-1].op_type != "QuantizeLinear":
        nodes.append(helper.make_node("Neg", [result], ["y"], after))
    x, y = describe("x", subgraphs.values(source)), describe(nodes[-1].output[0], subgraphs.values(result))
    constants = [tensor for name, tensor in index.initializers.items() if name in read]
    model = make_model(case.model.opset, "fuzz", node=nodes, initializer=constants, input=[x], output=[y])
    samples = tuple({"x": np.asarray(-array)} for array in subgraphs.values(source))
    return Case(case.name, Model.from_proto(model), samples)
