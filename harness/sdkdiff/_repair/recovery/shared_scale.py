"""An output whose parts share one scale. Only a wide Concat, or separate outputs, can help it."""

import onnx

from sdkdiff._cases.case import Case
from sdkdiff._check.accuracy_goal import Yardstick
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.root_cause import Kind, lost_to_rounding
from sdkdiff._core.errors import CaseError
from sdkdiff._graph.cut import Region, cut, describe
from sdkdiff._graph.index import node_label
from sdkdiff._repair.recovery.record import SeparateOutputs
from sdkdiff._repair.recovery.sources import sources_of
from sdkdiff._verdict.parts import joining_node


def shared_output(oracle: Oracle) -> tuple[str, onnx.NodeProto] | None:
    """With the Concat that writes it, if that is why B loses the model."""
    case, run = oracle.seen.case, oracle.seen.b
    cause = lost_to_rounding(case, run, oracle.reference) if run.verdict.lost else None
    if not cause or cause.kind is not Kind.SHARED_SCALE:
        return None
    joined = ((name, joining_node(case.model.index, name)) for name in case.model.output_names)
    return next(((name, concat) for name, concat in joined if concat and node_label(concat) in cause.nodes), None)


def nodes_to_widen(oracle: Oracle, concat: onnx.NodeProto) -> frozenset[str]:
    sources = sources_of(oracle.case, oracle.reference, oracle.b.profile.diagnosis.widening, widens_weights=False)
    return frozenset().union(*(source.needs for source in sources if source.name == concat.output[0]))


def with_separate_outputs(oracle: Oracle, case: Case, output: str, concat: onnx.NodeProto) -> SeparateOutputs | None:
    """If B is healthy with the Concat's inputs in the place of that output. It takes one compile."""
    index, names = case.model.index, [*(name for name in case.model.output_names if name != output), *concat.input]
    try:
        (values,) = oracle.reference.activations(case.model, names, case.inputs[:1])
        declared = {value.name: value for value in index.inputs}
        declared.update({name: describe(name, [values[name]]) for name in names})
        region = Region(tuple(index.ancestors(names)), tuple(case.model.input_names), tuple(names))
        model = cut(case.model, region, declared)
        apart = Case(case.name, model, case.inputs, case.calibration, encodings=case.encodings)
        outcome = oracle.run(oracle.b, apart)
        quality = Yardstick(oracle.checker, apart).measure(oracle.b, outcome)
    except CaseError:
        return None
    return None if quality.miss else SeparateOutputs(output, tuple(concat.input), outcome.estimates.get("cycles"))
