"""The ways in which B can be worse than A. Each rule reads two judged runs, and runs nothing."""

import math
from collections.abc import Iterator
from typing import Protocol

from sdkdiff._check.difference import Difference, Loss
from sdkdiff._check.failure import FailureKind, gravity, gravity_of, output_symptom, symptom_of
from sdkdiff._check.growth import MODEL_FACTOR, Growth, fault_growth, growth, is_exact, layer_growth
from sdkdiff._check.offload import Offload
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Agreement, Status, Worse
from sdkdiff._verdict.error_size import ErrorSize, collapse, error_size, paired
from sdkdiff._verdict.layers import DEEP, Layers, Subgraph
from sdkdiff._verdict.precisions import coarsest, coarsest_of
from sdkdiff._verdict.verdict import Symptom, Unvouched, Verdict

_OFFLOAD_LIMIT = 0.1
"""As a share of all the work. Releases move a few light nodes to and fro."""
_AFTER_AN_AVERAGE = 4.0
"""The least by which the limit widens. Even a mean of four values lands on a tie every fourth time."""
_REAL_CHANGE = 0.1
"""Where the right answer is itself nearly constant, a run that is quite constant differs from A by less."""
_ROUNDINGS_PER_NODE = 3
"""With no reference there is no budget, only this guess: each node's weights and result, on both sides, with room."""


class Judged(Protocol):
    @property
    def outcome(self) -> Outcome: ...
    @property
    def verdict(self) -> Verdict: ...
    @property
    def offload(self) -> Offload | None: ...


def worse_values(a: Judged, b: Judged, apart: Difference, nodes: int) -> Loss | None:
    """Over the whole model. `nodes` is its size."""
    if Status.BROKEN in (a.verdict.status, b.verdict.status):
        return _collapsed(a, b, apart) or _unvouched(a, b, apart, nodes)
    if is_new_failure(a.verdict.status, b.verdict.status):
        return Loss(Worse.VALUES, b.verdict.reason, b.verdict.fault_size)
    if reason := _graver(a, b):
        return Loss(Worse.VALUES, f"{reason}: {b.verdict.reason}", b.verdict.fault_size)
    if apart.outputs is not Agreement.CHANGED:
        return None
    grown = max(_grown_outputs(a, b, nodes), key=lambda item: item[1].excess, default=None)
    return _collapsed(a, b, apart) or (grown and Loss(Worse.VALUES, f"{grown[0]} {grown[1].reason}", grown[1].size))


def is_new_failure(before: Status, after: Status) -> bool:
    return (before.passing and not after.passing) or (before is Status.UNSUPPORTED and after.faulty)


def _graver(a: Judged, b: Judged) -> str:
    before, after = a.verdict, b.verdict
    if after.status.passing:
        return ""
    if before.sometimes_passes and not after.sometimes_passes:
        return "it failed only now and then, and now always"
    if gravity_of(after, b.outcome) > gravity_of(before, a.outcome):
        return f"it fails in a graver way, was {_kind(a)} and is now {_kind(b)}"
    if not (a.outcome.outputs and b.outcome.outputs):
        return ""
    for name in after.outputs:
        if gravity(output_symptom(after, name)) > gravity(output_symptom(before, name)):
            return f"{name} {'fails in a graver way' if output_symptom(before, name) else 'was right and is now wrong'}"
    lost_before, lost = (1 - (1 if side.task_score is None else side.task_score) for side in (before, after))
    if after.symptom is Symptom.TASK and (before.symptom is not Symptom.TASK or lost > MODEL_FACTOR * lost_before):
        return f"its {after.task_metric} fell from {1 - lost_before:.3f}"
    return ""


def _kind(side: Judged) -> FailureKind:
    failure = side.outcome.failure
    return FailureKind(side.verdict.status, failure.stage if failure else symptom_of(side.verdict))


def _grown_outputs(a: Judged, b: Judged, nodes: int) -> Iterator[tuple[str, Growth]]:
    comparable = _no_coarser(a.outcome, b.outcome)
    for name, after in b.verdict.outputs.items():
        exact = ErrorSize(0.0, rounding=after.error.rounding)
        before = a.verdict.outputs[name].error if name in a.verdict.outputs else exact
        if after.symptom:
            found = fault_growth(before, after.error)
        elif after.own_limit or not comparable or (is_exact(before) and a.verdict.given_reference):
            continue  # In the last case the right answer may be A's own, which says nothing of its noise.
        else:
            found = layer_growth(before, after.error) if nodes == 1 else None
            found = found or growth(before, after.error, MODEL_FACTOR, correlated=nodes > DEEP)
        if found:
            yield name, found


def _no_coarser(a: Outcome, b: Outcome) -> bool:
    """More noise is expected from a newly offloaded node or a coarser format. That of float32 is always slight."""
    if coarsest_of(b.numerics) is Precision.FLOAT32:
        return False
    newly_offloaded = any(
        place.offloaded and node in a.placement and not a.placement[node].offloaded
        for node, place in b.placement.items()
    )
    return not newly_offloaded and not b.numerics.coarser_than(a.numerics)


def _collapsed(a: Judged, b: Judged, apart: Difference) -> Loss | None:
    """Even if the reference collapses too: a model whose output says nothing is rarely what its maker meant."""
    if apart.outputs is not Agreement.CHANGED or (b.verdict.status.passing and b.verdict.given_reference):
        return None
    both_pass = a.verdict.status.passing and b.verdict.status.passing
    for name in b.outcome.outputs[0] if b.verdict.above_float_noise or not both_pass else ():
        if not (pair := paired(name, b.outcome.outputs, a.outcome.outputs)):
            continue
        how = collapse(pair[0])
        # Labels are few, and can all be equal by chance.
        if not how or collapse(pair[1]) or (b.verdict.status.passing and pair[0][0].dtype.kind in "biu"):
            continue
        if (size := error_size(*pair).rms) > _REAL_CHANGE:
            unless = "; if that is right, stored outputs would say so" * (not b.verdict.status.faulty)
            return Loss(Worse.VALUES, f"{name} is {how}, and on A it is not{unless}", size)
    return None


def _unvouched(a: Judged, b: Judged, apart: Difference, nodes: int) -> Loss | None:
    """Where nothing says what is right, A's outputs are what the user ships."""
    failure, reasons = b.outcome.failure, {a.verdict.unvouched, b.verdict.unvouched}
    if a.verdict.unvouched and failure and failure.status is not Status.BROKEN:
        return Loss(Worse.VALUES, f"A gives outputs, and B ends in {failure.status}: {failure.message}")
    if apart.outputs is not Agreement.CHANGED or Unvouched.RANDOM in reasons:
        return None
    if reasons == {Unvouched.NO_REFERENCE} and not within_precision(a, b, apart, nodes):
        why = "the reference cannot run the model"
    elif reasons == {Unvouched.REFERENCES_DISAGREE, None} and _follows_a_reference(a) and _is_judged(b):
        why = "the references disagree, and B left the one that A agrees with"
    else:
        return None
    how = "in shape or type" if apart.size is None else f"by {apart.size:.3g} of its RMS"
    return Loss(
        Worse.VALUES, f"{apart.output} differs from A's {how}; {why}. Stored outputs would settle it", apart.size
    )


def _follows_a_reference(side: Judged) -> bool:
    return side.verdict.status.passing or side.verdict.unvouched is not None


def _is_judged(side: Judged) -> bool:
    return side.verdict.status is not Status.BROKEN or side.verdict.unvouched is not None


def within_precision(a: Judged, b: Judged, apart: Difference, nodes: int) -> bool:
    """B's outputs differ from A's by no more than the coarser of their number formats explains."""
    if apart.outputs is not Agreement.CHANGED:
        return apart.outputs is not None
    precision = coarsest(coarsest_of(a.outcome.numerics), coarsest_of(b.outcome.numerics))
    if precision is Precision.FLOAT32 or apart.size is None:
        return False
    pairs = [paired(name, b.outcome.outputs, a.outcome.outputs) for name in a.outcome.outputs[0]]
    coarser = precision.weights if precision.weights.coarser_than(precision.activations) else precision.activations
    errors = [error_size(*pair, coarser) for pair in pairs if pair]
    return all(error.rms <= error.rounding * _ROUNDINGS_PER_NODE * math.sqrt(2 * nodes + 1) for error in errors)


def worse_layers(a: Layers, b: Layers) -> Loss | None:
    """Each subgraph of B, held to A's own error and to the budget."""
    before = {subgraph.nodes: subgraph for subgraph in a.subgraphs}
    found = [(each, grown) for each in b.subgraphs if (grown := _worse_subgraph(before.get(each.nodes), each))]
    found = [item for item in found if len(item[0].nodes) == 1] or found
    if not found:
        return None
    found.sort(key=lambda item: -item[1].excess)
    subgraph, grown = found[0]
    nodes = tuple(each.nodes[0] for each, _ in found) if len(subgraph.nodes) == 1 else subgraph.nodes
    others = f"; {len(nodes) - 1} more layers are worse" * (len(subgraph.nodes) == 1 < len(nodes))
    return Loss(Worse.VALUES, f"layer-wise, at {subgraph.place}, {grown.reason}{others}", grown.size, nodes)


def _worse_subgraph(a: Subgraph | None, b: Subgraph) -> Growth | None:
    if a is None:
        return None
    if (failure := b.failure) and gravity(failure.symptom or "") > gravity((a.failure and a.failure.symptom) or ""):
        size = b.errors[failure.output].rms if failure.output in b.errors else math.inf
        return Growth(failure.ratio or math.inf, f"{failure.output} {failure.problem}", size)
    coarser = any(new.coarser_than(old) for old, new in zip(a.precisions, b.precisions, strict=True))
    noisy = coarsest(*b.precisions) is not Precision.FLOAT32 and not coarser and set(b.offloaded) <= set(a.offloaded)
    worst = None
    for name in (name for name in b.errors if name in a.errors):
        before, after = a.errors[name], b.errors[name]
        if b.failure:
            found = fault_growth(before, after)
        elif not noisy:
            continue
        elif len(b.nodes) == 1:
            found = layer_growth(before, after)
        else:
            factor = MODEL_FACTOR * (max(b.bias_widening, _AFTER_AN_AVERAGE) if b.averages else 1)
            found = None if is_exact(before) else growth(before, after, factor, correlated=True)
        if found and (worst is None or found.excess > worst.excess):
            worst = Growth(found.excess, f"{name} {found.reason}", found.size)
    return worst


def lost_offload(a: Judged, b: Judged) -> Loss | None:
    if not (a.offload and b.offload):
        return None
    lost = a.offload.share - b.offload.share - max(b.offload.denied - a.offload.denied, 0)
    if lost <= _OFFLOAD_LIMIT:
        return None
    after = b.outcome.placement
    fell = [node for node, was in a.outcome.placement.items() if was.offloaded and node in after]
    fell = [node for node in fell if not after[node].offloaded]
    why = next((f" ({node}: {after[node].reason})" for node in fell if after[node].reason), "")
    reason = f"the work on the accelerator fell from {a.offload.share:.0%} to {b.offload.share:.0%}{why}"
    return Loss(Worse.OFFLOAD, reason, lost, tuple(fell))
