"""From runs that were judged whole, each to be compared with the one before it, to final verdicts and differences.

Most upgrades change no bit, so outputs are compared first, and only a change pays for the layer-wise comparison.
Nothing here needs the case or a toolchain, so `merge` settles parts that ran apart in the very same way.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdkdiff._check.agreement import agreement, distinct_values
from sdkdiff._check.difference import Difference, Loss
from sdkdiff._check.offload import Offload
from sdkdiff._check.worse import is_new_failure, lost_offload, within_precision, worse_layers, worse_values
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Agreement, Status, Worse
from sdkdiff._core.threads import Cores
from sdkdiff._verdict.error_size import collapse
from sdkdiff._verdict.layers import DEEP, Layers
from sdkdiff._verdict.tasks.marks import Marks
from sdkdiff._verdict.tasks.paired import score_change
from sdkdiff._verdict.verdict import Unvouched, Verdict

_ONE_CORE = Cores()
_IDENTICAL = Difference(Agreement.IDENTICAL, 0.0)

LayersOnDemand = Callable[[bool], Layers | None]
"""Takes `thorough`. None if the toolchain cannot run subgraphs."""

_TOO_LITTLE = "the outputs are identical, but take so few values that a fault could hide: add samples, or use --strict"
_FEWEST_VALUES_TO_AGREE_ON = 8
"""A quantised classifier that is sure of every sample gives only 0 and 1, whatever went wrong on the way."""


@dataclass(frozen=True)
class Evidence:
    outcome: Outcome
    verdict: Verdict
    offload: Offload | None = None
    layers: LayersOnDemand = lambda thorough: None
    marks: Marks | None = None


@dataclass(frozen=True)
class Settled:
    verdict: Verdict
    layers: Layers | None
    difference: Difference | None
    """From the run before it."""


def settle(runs: Sequence[Evidence], nodes: int, *, strict: bool = False, cores: Cores = _ONE_CORE) -> list[Settled]:
    """`nodes` is the size of the model. With `strict`, or a run alone, every status is settled layer-wise."""
    pairs = list(itertools.pairwise(runs))
    differences = [_as_wholes(a, b, nodes) for a, b in pairs]
    layers = _layers(runs, differences, cores, everywhere=strict or not pairs)
    verdicts = [own.applied_to(run.verdict) if own else run.verdict for run, own in zip(runs, layers, strict=True)]
    for at, found in enumerate(differences):
        loss = _with_layers(found, verdicts[at : at + 2], layers[at : at + 2], strict=strict)
        differences[at] = found.with_losses(loss)
        if not strict and _agree_on_too_little(runs[at + 1], found, nodes):
            verdicts[at + 1] = verdicts[at + 1].noted(_TOO_LITTLE)
    return list(map(Settled, verdicts, layers, [None, *differences]))


def _as_wholes(a: Evidence, b: Evidence, nodes: int) -> Difference:
    same_bits = any(a.outcome.outputs) and a.outcome.outputs_digest == b.outcome.outputs_digest
    apart = _IDENTICAL if same_bits else agreement(a.outcome.outputs, b.outcome.outputs, nodes)
    score = score_change(a.marks, b.marks)
    lower_score = Loss(Worse.TASK, score.summary, score.drop) if score and score.regressed else None
    found = dataclasses.replace(apart, score=score)
    found = found.with_losses(worse_values(a, b, apart, nodes), lower_score, lost_offload(a, b))
    return dataclasses.replace(found, settled_by_a=True) if _a_vouches(a, b, apart, nodes) else found


def _a_vouches(a: Evidence, b: Evidence, apart: Difference, nodes: int) -> bool:
    reasons = {a.verdict.unvouched, b.verdict.unvouched}
    # With two references, or a model that draws random numbers, the issue is not whether B is still A.
    if None in reasons or (reasons == {Unvouched.RANDOM} and apart.outputs is Agreement.CHANGED):
        return False
    outputs = b.outcome.outputs
    says_nothing = all(collapse([sample[name] for sample in outputs if name in sample]) for name in outputs[0])
    return not says_nothing and (Unvouched.REFERENCES_DISAGREE in reasons or within_precision(a, b, apart, nodes))


def _agree_on_too_little(b: Evidence, found: Difference, nodes: int) -> bool:
    is_deep = found.outputs is Agreement.IDENTICAL and b.verdict.hides_layers and nodes > DEEP
    return is_deep and distinct_values(b.outcome.outputs) < _FEWEST_VALUES_TO_AGREE_ON


def _layers(
    runs: Sequence[Evidence], differences: Sequence[Difference], cores: Cores, *, everywhere: bool
) -> list[Layers | None]:
    passing = [at for at, run in enumerate(runs) if everywhere and run.verdict.status.passing]
    wanted = dict.fromkeys(passing, not all(cores.map(lambda at: _fails_in_one_layer(runs[at]), passing)))
    for at, found in enumerate(differences):
        a, b = runs[at : at + 2]
        if found.outputs is Agreement.CHANGED and b.verdict.hides_layers:
            # Once B is known to be worse, it only remains to say where, and single layers do that.
            undecided = Worse.VALUES not in found.worse and not _worse_in_one_layer(a, b, cores)
            for side in (at, at + 1):
                wanted[side] = wanted.get(side, False) or undecided
        elif found.outputs is None and b.verdict.status.passing:
            wanted[at + 1] = wanted.get(at + 1, False) or not _fails_in_one_layer(b)
    asked = [at for at in wanted if runs[at].verdict.hides_layers]
    found_in = dict(zip(asked, cores.map(lambda at: runs[at].layers(wanted[at]), asked), strict=True))
    layers = [found_in.get(at) for at in range(len(runs))]
    # A fault that is found in one run is also in its neighbour, if that gave the same outputs.
    unchanged = [at for at, found in enumerate(differences) if found.outputs in (Agreement.IDENTICAL, Agreement.CLOSE)]
    for source, target in [*((at, at + 1) for at in unchanged), *((at + 1, at) for at in reversed(unchanged))]:
        if layers[source] and not everywhere and (not layers[target] or wanted[source] > wanted[target]):
            layers[target], wanted[target] = layers[source], wanted[source]
    return layers


def _single_layers(run: Evidence) -> Layers | None:
    return run.layers(False) if run.verdict.hides_layers else None


def _fails_in_one_layer(run: Evidence) -> bool:
    layers = _single_layers(run)
    return bool(layers and any(each.failure for each in layers.subgraphs))


def _worse_in_one_layer(a: Evidence, b: Evidence, cores: Cores) -> bool:
    old, new = cores.map(_single_layers, (a, b))
    if not (old and old.subgraphs):  # A's status is final, as in float32.
        return a.verdict.status.passing and _fails_in_one_layer(b)
    return bool(new and worse_layers(old, new))


def _with_layers(
    found: Difference, verdicts: Sequence[Verdict], layers: Sequence[Layers | None], *, strict: bool
) -> Loss | None:
    (before, after), (old, new) = verdicts, layers
    layerwise = worse_layers(old, new) if old and new and (strict or found.outputs is Agreement.CHANGED) else None
    loss = next((loss for loss in found.losses if loss.kind is Worse.VALUES), None)
    if not loss and after.status is not Status.BROKEN and is_new_failure(before.status, after.status):
        loss = Loss(Worse.VALUES, after.reason, after.fault_size)
    if loss is None:
        return layerwise
    if layerwise and after.status.passing:
        return dataclasses.replace(loss, reason=f"{loss.reason}; {layerwise.reason}", nodes=layerwise.nodes)
    return dataclasses.replace(loss, nodes=layerwise.nodes if layerwise else after.piece)
