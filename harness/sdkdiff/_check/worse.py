"""The ways in which B can be worse than A. Each rule reads two judged runs, and runs nothing.

A's own error is a far tighter yardstick than the noise budget. `growth` holds B's error to it, by one rule for a whole
model, a part of an output and a subgraph, so that compare, explain and reduce agree.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sdkdiff._check.agreement import agreement
from sdkdiff._check.checked import Judged
from sdkdiff._check.difference import Difference, Loss
from sdkdiff._check.failure import FailureKind, gravity, gravity_of, output_symptom, symptom_of
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Agreement, Status, Worse
from sdkdiff._verdict.error_size import ErrorSize, collapse, error_size, paired
from sdkdiff._verdict.health import Damage
from sdkdiff._verdict.layers import DEEP, LONGEST_SUBGRAPH, Layers, Subgraph
from sdkdiff._verdict.operators import AVERAGING
from sdkdiff._verdict.precisions import FLOAT_NOISE, coarsest, coarsest_of
from sdkdiff._verdict.tasks.paired import ScoreChange
from sdkdiff._verdict.verdict import Symptom, Unvouched
from sdkdiff._worker.values import select

MODEL_FACTOR = 2.0
"""Through several layers, two correct quantisers can be well apart: 6 dB is a whole bit."""

_LAYER_FACTOR = 1.5
"""Other ranges and rounding move one layer's own error by a few percent, so this is far from both 1 and double."""

_AFTER_AN_AVERAGE = 4.0
"""The least by which the limit widens. Even a mean of four values lands on a tie every fourth time."""

_STANDARD_ERRORS = 3.0
"""The log of the ratio of two RMS errors over n values scatters by 1/sqrt(n). For even noise, `count` is n/3."""

_HEAVY_TAIL = 6.0
"""Over a handful of values the ratio has far longer tails than that: this follows the F distribution's."""

_MOVING_TOGETHER = 4
"""After several layers, the errors of neighbouring values have the same few causes, and count as one."""

_LEAST_GAIN = 0.025
"""Rounding is as often up as down, so it hardly scales a layer's output. This is half of a fault of 5%."""

_FEWEST_FOR_A_GAIN = 3
"""All the noise of a lone value looks like a gain, and A's may be hidden: at the end of its range it is clipped."""

_GAIN_FROM_NOISE = 0.3
"""As a share of A's error. Rounded weights are few, and a part of their error does line up with the output."""

_FAR_BEYOND = 3.0
"""Times A's figure, for one that is not the RMS and so has no count of values to widen its limit by."""

_LEAST_GAIN_OF_A_MODEL, _GAIN_OF_ONE_VALUE = 0.05, 0.7
"""Noise in its logit can halve one score, and the gain of n such scores scatters by the root of n less."""

_FEWEST_TYPICAL = 200
"""Values that carry the signal. Fewer, such as a classifier's few logits, can all move together."""

_EXACT = 8 * FLOAT_NOISE[Precision.FLOAT32]

_REAL_CHANGE = 0.1
"""Where the right answer is itself nearly constant, a run that is quite constant differs from A by less."""

_ROUNDINGS_PER_NODE = 3
"""With no reference there is no budget, only this guess: each node's weights and result, on both sides, with room."""

_ORDINARY_AGREEMENT = 0.9
"""With the reference's results. Rounding alone tips about one in ten of those that are near a threshold or a tie."""

OFFLOAD_LIMIT = 0.1
"""As a share of all the work. Releases move a few light nodes to and fro."""


def worse_values(a: Judged, b: Judged, apart: Difference, operators: Sequence[str]) -> Loss | None:
    """Over the whole model, which has those operators."""
    nodes = len(operators)
    if Status.BROKEN in (a.status, b.status):
        return _collapsed(a, b, apart) or _unvouched(a, b, apart, nodes)
    if is_new_failure(a.status, b.status):
        return Loss(Worse.VALUES, b.verdict.reason, b.verdict.fault_size)
    if reason := _graver(a, b):
        return Loss(Worse.VALUES, f"{reason}: {b.verdict.reason}", b.verdict.fault_size)
    if apart.outputs is not Agreement.CHANGED:
        return None
    grown = _worst(_grown_outputs(a, b, operators))
    return (
        newly_lost(a, b)
        or _collapsed(a, b, apart)
        or _coarser_unasked(a, b)
        or (grown and Loss(Worse.VALUES, f"{grown.name} {grown.reason}", grown.size))
        or _unchecked(a, b, nodes)
    )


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
    for what, old, new in (
        ("NaN or Inf", before.nans, after.nans),
        ("wrong sample(s)", before.wrong_samples, after.wrong_samples),
    ):
        if new > MODEL_FACTOR * old > 0:
            return f"it had {old:,} {what}, and now has {new:,}"
    lost_before, lost = (1 - (1 if side.task_score is None else side.task_score) for side in (before, after))
    if after.symptom is Symptom.TASK and (before.symptom is not Symptom.TASK or lost > MODEL_FACTOR * lost_before):
        return f"its {after.task_metric} fell from {1 - lost_before:.3f}"
    return ""


def _kind(side: Judged) -> FailureKind:
    failure = side.outcome.failure
    return FailureKind(side.status, failure.stage if failure else symptom_of(side.verdict))


def newly_lost(a: Judged, b: Judged) -> Loss | None:
    """Whatever precision B was asked for. A part that was all but lost on A too is no worse for crossing the line."""
    if a.verdict.health is None:
        return None
    for name, after in sorted(b.verdict.lost.items(), key=lambda item: -item[1].size):
        before = a.verdict.health.get(name, Damage(0.0))
        has_grown = after.size > (MODEL_FACTOR if before.lost else _LAYER_FACTOR) * before.size
        if after.output and (has_grown or (after.collapsed and not before.collapsed)):
            on_a = f"it {before.lost}" if before.lost else "it is not"
            return Loss(Worse.VALUES, f"{name} is lost: it {after.lost}, and on A {on_a}", after.size)
    return None


def _collapsed(a: Judged, b: Judged, apart: Difference) -> Loss | None:
    """Even if the reference collapses too: a model whose output says nothing is rarely what its maker meant."""
    if apart.outputs is not Agreement.CHANGED or (b.status.passing and b.verdict.given_reference):
        return None
    both_pass = a.status.passing and b.status.passing
    for name in b.outcome.outputs[0] if b.verdict.above_float_noise or not both_pass else ():
        if not (pair := paired(name, b.outcome.outputs, a.outcome.outputs)):
            continue
        how = collapse(pair[0])
        # Labels are few, and can all be equal by chance.
        if not how or collapse(pair[1]) or (b.status.passing and pair[0][0].dtype.kind in "biu"):
            continue
        if (size := error_size(*pair).rms) > _REAL_CHANGE:
            unless = "" if b.status.faulty else "; if that is right, stored outputs would say so"
            return Loss(Worse.VALUES, f"{name} is {how}, and on A it is not{unless}", size)
    return None


def _coarser_unasked(a: Judged, b: Judged) -> Loss | None:
    """The SDK chose a coarser format by itself, so the noise of that format is no excuse."""
    is_unasked = b.setup.unasked_precision and a.setup.options == b.setup.options
    if not (is_unasked and b.outcome.numerics.coarser_than(a.outcome.numerics)):
        return None
    for name, after in b.verdict.outputs.items():
        before = a.verdict.outputs[name].error if name in a.verdict.outputs else ErrorSize(0.0)
        if not after.own_limit and after.error.rms > MODEL_FACTOR * max(before.rms, _EXACT):
            old, new = (coarsest_of(side.outcome.numerics) for side in (a, b))
            reason = f"B computes in {new} without being asked, and A in {old}: {name} {_grew(before, after.error)}"
            return Loss(Worse.VALUES, reason, after.error.rms)
    return None


def _grown_outputs(a: Judged, b: Judged, operators: Sequence[str]) -> Iterator["Growth | None"]:
    nodes, comparable = len(operators), _no_coarser(a.outcome, b.outcome)
    # In a longer model, the noise of the other layers outweighs the bias that an average leaves.
    averages = nodes <= LONGEST_SUBGRAPH and not AVERAGING.isdisjoint(operators)
    extent = Extent(nodes, _AFTER_AN_AVERAGE if averages else 1.0)
    for output, after in b.verdict.outputs.items():
        known = a.verdict.outputs.get(output)
        errors_of_a = {output: known.error, **known.parts} if known else {}
        for name, error in {output: after.error, **after.parts}.items():
            before = errors_of_a.get(name, ErrorSize(0.0, rounding=error.rounding))
            if after.symptom and name == output:
                yield fault_growth(name, before, error)
            # In the last case the right answer may be A's own, which says nothing of its noise.
            elif comparable and not after.own_limit and not (_is_exact(before) and a.verdict.given_reference):
                yield growth(name, before, error, extent)


def _no_coarser(a: Outcome, b: Outcome) -> bool:
    """More noise is expected from a newly offloaded node or a coarser format. That of float32 is always slight."""
    return coarsest_of(b.numerics) is not Precision.FLOAT32 and is_as_fine(a, b)


def is_as_fine(a: Outcome, b: Outcome) -> bool:
    newly_offloaded = any(
        place.offloaded and node in a.placement and not a.placement[node].offloaded
        for node, place in b.placement.items()
    )
    return not newly_offloaded and not b.numerics.coarser_than(a.numerics)


def _unchecked(a: Judged, b: Judged, nodes: int) -> Loss | None:
    """Some outputs have stored answers, and for the others A's are all that there is."""
    for name in b.verdict.unchecked:
        if not _rounding_explains(a, b, name, nodes):
            return Loss(
                Worse.VALUES, f"{name} differs from A's, and has no right answer. Stored outputs would settle it"
            )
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
    return side.status.passing or side.verdict.unvouched is not None


def _is_judged(side: Judged) -> bool:
    return side.status is not Status.BROKEN or side.verdict.unvouched is not None


def within_precision(a: Judged, b: Judged, apart: Difference, nodes: int) -> bool:
    """B's outputs differ from A's by no more than the coarser of their number formats explains."""
    if apart.outputs is not Agreement.CHANGED:
        return apart.outputs is not None
    return apart.size is not None and all(_rounding_explains(a, b, name, nodes) for name in a.outcome.outputs[0])


def _rounding_explains(a: Judged, b: Judged, output: str, nodes: int) -> bool:
    precision = coarsest(coarsest_of(a.outcome.numerics), coarsest_of(b.outcome.numerics))
    if precision is Precision.FLOAT32:
        old, new = ([select(sample, [output]) for sample in side.outcome.outputs] for side in (a, b))
        return agreement(old, new, nodes).outputs is not Agreement.CHANGED
    if not (pair := paired(output, b.outcome.outputs, a.outcome.outputs)):
        return False
    coarser = precision.weights if precision.weights.coarser_than(precision.activations) else precision.activations
    error = error_size(*pair, coarser)
    return error.rms <= error.rounding * _ROUNDINGS_PER_NODE * math.sqrt(2 * nodes + 1)


def worse_layers(a: Layers, b: Layers) -> Loss | None:
    """Each subgraph of B, held to A's own error and to the budget."""
    before = {subgraph.nodes: subgraph for subgraph in a.subgraphs}
    both = [(before[each.nodes], each) for each in b.subgraphs if each.nodes in before]
    found = [(new, grown) for old, new in both if (grown := worse_subgraph(old, new))]
    found = [item for item in found if len(item[0].nodes) == 1] or found
    if not found:
        return None
    found.sort(key=lambda item: -item[1].excess)
    subgraph, grown = found[0]
    nodes = tuple(each.nodes[0] for each, _ in found) if len(subgraph.nodes) == 1 else subgraph.nodes
    reason = f"layer-wise, at {subgraph.place}, {subgraph.tensor(grown.name)} {grown.reason}"
    if len(subgraph.nodes) == 1 < len(nodes):
        reason += f"; {len(nodes) - 1} more layers are worse"
    return Loss(Worse.VALUES, reason, grown.size, nodes)


def worse_subgraph(a: Subgraph, b: Subgraph) -> "Growth | None":
    if (failure := b.failure) and gravity(failure.symptom or "") > gravity((a.failure and a.failure.symptom) or ""):
        size = b.errors[failure.output].rms if failure.output in b.errors else math.inf
        return Growth(failure.output, failure.excess, failure.problem, size)
    if b.failure:
        return _worst(fault_growth(name, a.errors[name], b.errors[name]) for name in b.errors if name in a.errors)
    coarser = any(new.coarser_than(old) for old, new in zip(a.precisions, b.precisions, strict=True))
    if coarser or coarsest(*b.precisions) is Precision.FLOAT32 or not set(b.offloaded) <= set(a.offloaded):
        return None
    widening = max(b.bias_widening, _AFTER_AN_AVERAGE) if b.averages else 1.0
    extent = Extent(len(b.nodes), widening, cut_out=True, in_floats=not coarsest(*b.precisions).is_quantised)
    before, after = ({**side.errors, **side.parts} for side in (a, b))
    return _worst(growth(name, before[name], after[name], extent) for name in after if name in before)


@dataclass(frozen=True)
class Extent:
    """What lies between the right values that went in and an error that came out."""

    nodes: int
    bias_widening: float
    """An average removes the noise of rounding and keeps its bias, which is any SDK's own choice."""
    cut_out: bool = False
    """It is one of a network's hundreds of subgraphs, each of which is a chance of a false alarm."""
    in_floats: bool = False
    """Which operands and partial sums are rounded to a short float is each kernel's own choice."""


@dataclass(frozen=True)
class Growth:
    name: str
    """Of a tensor, or a part of one."""
    excess: float
    """As a multiple of its limit, so above 1."""
    reason: str
    """Reads on from the name."""
    size: float


def growth(name: str, before: ErrorSize, after: ErrorSize, extent: Extent) -> Growth | None:
    """For two runs that are both within their budgets, so that both errors may be mere noise."""
    is_one_layer, was_exact = extent.nodes == 1, _is_exact(before)
    shows_a_gain = not extent.cut_out or after.signal_count >= _FEWEST_FOR_A_GAIN
    if is_one_layer and shows_a_gain and (scaled := _wrong_gain(name, before, after)):
        return scaled
    if was_exact and extent.cut_out:
        return None
    # A's values can lie on its steps by luck. If it did not round at all, B may round inputs, weights and outputs.
    yardstick = max(before.rms, before.rounding * (2 if was_exact or extent.in_floats else 0.5))
    factor = (MODEL_FACTOR if was_exact else _LAYER_FACTOR) if is_one_layer else MODEL_FACTOR * extent.bias_widening
    count = after.count if was_exact else min(before.count, after.count)
    is_correlated = extent.nodes > (1 if extent.cut_out else DEEP)
    count = max(count / (_MOVING_TOGETHER if is_correlated else 1), 1)
    luck = math.exp(_STANDARD_ERRORS / math.sqrt(count) + _HEAVY_TAIL / count**2)
    found = _beyond(name, before, after, yardstick * max(factor, luck))
    if found or extent.cut_out or was_exact:
        return found
    # A few large errors can make A's RMS a poor yardstick, as those of a detector's empty anchors do.
    return _scaled(name, before, after) or _typically_further(name, before, after, extent)


def fault_growth(name: str, before: ErrorSize, after: ErrorSize) -> Growth | None:
    """For two runs that are both wrong, where no part of the error is luck."""
    return _beyond(name, before, after, MODEL_FACTOR * max(before.rms, before.rounding, _EXACT))


def _wrong_gain(name: str, before: ErrorSize, after: ErrorSize) -> Growth | None:
    """A layer's wrong scale shows in its gain even when it is smaller than the noise."""
    gained = min(abs(after.gain - before.gain), abs(after.gain)) if abs(after.gain) > abs(before.gain) else 0.0
    luck = max(_GAIN_FROM_NOISE, _STANDARD_ERRORS / math.sqrt(max(before.count, 1)))
    limit = max(_LEAST_GAIN, max(before.rms, before.rounding) * luck)
    is_scaled = gained > max(limit, _GAIN_FROM_NOISE * after.rms)
    return _with_gain(name, before, after, gained / limit) if is_scaled else None


def _scaled(name: str, before: ErrorSize, after: ErrorSize) -> Growth | None:
    """The values of a whole model all came out larger or smaller, by far more than A's whole error."""
    by_luck = _LEAST_GAIN_OF_A_MODEL + _GAIN_OF_ONE_VALUE / math.sqrt(max(after.signal_count, 1))
    limit = max(by_luck, _FAR_BEYOND * max(before.rms, before.rounding))
    return _with_gain(name, before, after, abs(after.gain) / limit) if abs(after.gain) > limit else None


def _typically_further(name: str, before: ErrorSize, after: ErrorSize, extent: Extent) -> Growth | None:
    """Most values are off, as after a shift. One step of rounding is always allowed."""
    limit = max(_FAR_BEYOND * extent.bias_widening * before.typical, math.sqrt(12) * before.rounding)
    if after.signal_count < _FEWEST_TYPICAL or not after.typical > limit > 0 < before.typical:
        return None
    reason = f"is typically {after.typical / before.typical:.1f} times as far off as on A"
    return Growth(name, after.typical / limit, reason, after.rms)


def _with_gain(name: str, before: ErrorSize, after: ErrorSize, excess: float) -> Growth:
    reason = f"is {abs(after.gain):.1%} too {'large' if after.gain > 0 else 'small'}, and {_grew(before, after)}"
    return Growth(name, excess, reason, after.rms)


def _beyond(name: str, before: ErrorSize, after: ErrorSize, limit: float) -> Growth | None:
    return Growth(name, after.rms / limit, _grew(before, after), after.rms) if after.rms > limit > 0 else None


def _worst(found: Iterable[Growth | None]) -> Growth | None:
    return max(filter(None, found), key=lambda each: each.excess, default=None)


def _is_exact(error: ErrorSize) -> bool:
    """The run did not round here, whatever it declares, so it does not show what rounding costs."""
    return error.rms <= min(_EXACT, error.rounding / 8)


def _grew(before: ErrorSize, after: ErrorSize) -> str:
    if _is_exact(before) or not math.isfinite(after.rms):
        return f"has a relative error of {after.rms:.3g}, where A's is {before.rms:.3g}"
    sqnr_a, sqnr_b = (-20 * math.log10(error.rms) for error in (before, after))
    return f"has {after.rms / before.rms:.1f} times A's error: its SQNR fell from {sqnr_a:.1f} to {sqnr_b:.1f} dB"


def lower_score(a: Judged, b: Judged, on_labels: ScoreChange | None) -> Loss | None:
    """On the labels, by the paired test. Else a score that only B has lost, or far less agreement with float."""
    if on_labels and on_labels.regressed:
        return Loss(Worse.TASK, on_labels.summary, on_labels.drop)
    before, after = a.verdict, b.verdict
    if before.health is None or after.symptom is Symptom.TASK:
        return None
    for name, damage in after.lost.items():
        if not damage.output and damage.size > MODEL_FACTOR * before.health.get(name, Damage(0.0)).size:
            return Loss(Worse.TASK, f"{name} {damage.lost}; on A it is not half as far from that", damage.size)
    if before.task_score is None or after.task_score is None or after.task_score >= _ORDINARY_AGREEMENT:
        return None
    missed_before, missed = ((1 - score) * after.task_items for score in (before.task_score, after.task_score))
    # A count of results varies by about its root.
    if missed > MODEL_FACTOR * missed_before and missed - missed_before > 2 * math.sqrt(missed + missed_before):
        reason = f"{after.task_metric} fell from {before.task_score:.3f} to {after.task_score:.3f}"
        return Loss(Worse.TASK, reason, before.task_score - after.task_score)
    return None


def lost_offload(a: Judged, b: Judged) -> Loss | None:
    if not (a.offload and b.offload):
        return None
    lost = a.offload.share - b.offload.share - max(b.offload.denied - a.offload.denied, 0)
    if lost <= OFFLOAD_LIMIT:
        return None
    after = b.outcome.placement
    fell = [node for node, was in a.outcome.placement.items() if was.offloaded and node in after]
    fell = [node for node in fell if not after[node].offloaded]
    why = next((f" ({node}: {after[node].reason})" for node in fell if after[node].reason), "")
    reason = f"the work on the accelerator fell from {a.offload.share:.0%} to {b.offload.share:.0%}{why}"
    return Loss(Worse.OFFLOAD, reason, lost, tuple(fell))
