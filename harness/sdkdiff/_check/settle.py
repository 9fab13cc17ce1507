"""From runs that were judged whole, each to be compared with the one before it, to what each upgrade did.

Most upgrades change no bit, so outputs are compared first, and only a change pays for the layer-wise comparison.
Nothing here needs the case or a toolchain, so `merge` settles parts that ran apart in the very same way.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from sdkdiff._check.agreement import agreement, distinct_values
from sdkdiff._check.checked import Judged
from sdkdiff._check.difference import Difference, Loss
from sdkdiff._check.worse import is_new_failure, lost_offload, lower_score, within_precision, worse_layers, worse_values
from sdkdiff._core.outcome import NodePlacement
from sdkdiff._core.status import Agreement, Change, Status, Worse
from sdkdiff._core.threads import Cores
from sdkdiff._verdict.error_size import collapse
from sdkdiff._verdict.layers import Layers, named
from sdkdiff._verdict.tasks.paired import score_change
from sdkdiff._verdict.verdict import Unvouched, Verdict

_Run = TypeVar("_Run", bound=Judged)
LayersOnDemand = Callable[[int, bool], Layers | None]
"""Takes a run's position and `thorough`. None if its toolchain cannot run subgraphs."""

_ONE_CORE = Cores()
_IDENTICAL = Difference(Agreement.IDENTICAL, 0.0)

_FEWEST_VALUES_TO_AGREE_ON = 16
"""A quantised classifier that is sure of every sample gives only 0 and 1, whatever went wrong on the way."""


def settle(
    runs: Sequence[_Run],
    operators: Sequence[str],
    layers_of: LayersOnDemand,
    *,
    strict: bool = False,
    cores: Cores = _ONE_CORE,
) -> list[_Run]:
    """`operators` are the model's. With `strict`, or a run alone, every status is settled layer-wise."""
    pairs = list(itertools.pairwise(runs))
    differences = [_as_wholes(a, b, operators) for a, b in pairs]
    open_pairs = [_leaves_layers_open(found, b) for found, (_, b) in zip(differences, pairs, strict=True)]
    layers = _LayerSearch(runs, layers_of, cores).found(differences, open_pairs, everywhere=strict or not pairs)
    settled = [
        dataclasses.replace(run, verdict=own.applied_to(run.verdict) if own else run.verdict, layers=own)
        for run, own in zip(runs, layers, strict=True)
    ]
    for at, found in enumerate(differences):
        a, b = settled[at : at + 2]
        if open_pairs[at] or found.outputs is not Agreement.IDENTICAL:
            found = found.with_losses(_with_layers(found, a, b, by_layer=strict or open_pairs[at]))
        settled[at + 1] = dataclasses.replace(b, difference=found)
    return settled


def _as_wholes(a: Judged, b: Judged, operators: Sequence[str]) -> Difference:
    same_bits = any(a.outcome.outputs) and a.outcome.outputs_digest == b.outcome.outputs_digest
    apart = _IDENTICAL if same_bits else agreement(a.outcome.outputs, b.outcome.outputs, len(operators))
    found = dataclasses.replace(apart, score=score_change(a.marks, b.marks))
    values = None if _always_agree(apart, a, b) else worse_values(a, b, apart, operators)
    found = found.with_losses(values, lower_score(a, b, found.score), lost_offload(a, b))
    return dataclasses.replace(found, settled_by_a=_a_vouches(a, b, apart, len(operators)))


def _a_vouches(a: Judged, b: Judged, apart: Difference, nodes: int) -> bool:
    reasons = {a.verdict.unvouched, b.verdict.unvouched}
    # With two references, or a model that draws random numbers, the issue is not whether B is still A.
    if None in reasons or (reasons == {Unvouched.RANDOM} and apart.outputs is Agreement.CHANGED):
        return False
    outputs = b.outcome.outputs
    says_nothing = all(collapse([sample[name] for sample in outputs if name in sample]) for name in outputs[0])
    return not says_nothing and (Unvouched.REFERENCES_DISAGREE in reasons or within_precision(a, b, apart, nodes))


def _leaves_layers_open(found: Difference, b: Judged) -> bool:
    """One of B's layers could be worse than A's, though the outputs do not show it."""
    if not b.verdict.hides_layers or found.outputs is None:
        return False
    return found.outputs is Agreement.CHANGED or distinct_values(b.outcome.outputs) < _FEWEST_VALUES_TO_AGREE_ON


class _LayerSearch:
    """Asks for as little as settles each pair: single layers first, and longer subgraphs only if none is at fault."""

    def __init__(self, runs: Sequence[Judged], layers_of: LayersOnDemand, cores: Cores) -> None:
        self._runs, self._layers_of, self._cores = runs, layers_of, cores

    def found(
        self, differences: Sequence[Difference], open_pairs: Sequence[bool], *, everywhere: bool
    ) -> list[Layers | None]:
        runs = self._runs
        passing = [at for at, run in enumerate(runs) if everywhere and run.status.passing]
        thorough = dict.fromkeys(passing, not all(self._cores.map(self._fails_in_one_layer, passing)))
        for at, found in enumerate(differences):
            if open_pairs[at]:
                # Once B is known to be worse, it only remains to say where, and single layers do that.
                undecided = Worse.VALUES not in found.worse and not self._worse_in_one_layer(at)
                for side in (at, at + 1):
                    thorough[side] = thorough.get(side, False) or undecided
            elif found.outputs is None and runs[at + 1].status.passing:
                thorough[at + 1] = thorough.get(at + 1, False) or not self._fails_in_one_layer(at + 1)
        asked = [at for at in thorough if runs[at].verdict.hides_layers]
        found_in = dict(zip(asked, self._cores.map(lambda at: self._layers_of(at, thorough[at]), asked), strict=True))
        layers = [found_in.get(at) for at in range(len(runs))]
        # A fault that is found in one run is also in its neighbour, if that gave the same outputs.
        alike = [at for at, found in enumerate(differences) if found.outputs and not (open_pairs[at] or everywhere)]
        alike = [at for at in alike if differences[at].outputs is not Agreement.CHANGED]
        for source, target in [*((at, at + 1) for at in alike), *((at + 1, at) for at in reversed(alike))]:
            if layers[source] and (not layers[target] or thorough[source] > thorough[target]):
                layers[target], thorough[target] = layers[source], thorough[source]
        return layers

    def _single_layers(self, at: int) -> Layers | None:
        return self._layers_of(at, False) if self._runs[at].verdict.hides_layers else None

    def _fails_in_one_layer(self, at: int) -> bool:
        layers = self._single_layers(at)
        return bool(layers and any(each.failure for each in layers.subgraphs))

    def _worse_in_one_layer(self, at: int) -> bool:
        old, new = self._cores.map(self._single_layers, (at, at + 1))
        if not (old and old.subgraphs):  # A's status is final, as in float32.
            return self._runs[at].status.passing and self._fails_in_one_layer(at + 1)
        return bool(new and worse_layers(old, new))


def _with_layers(found: Difference, a: Judged, b: Judged, *, by_layer: bool) -> Loss | None:
    """How B's values are worse, now that the verdicts are final."""
    layerwise = worse_layers(a.layers, b.layers) if a.layers and b.layers and by_layer else None
    loss = next((loss for loss in found.losses if loss.kind is Worse.VALUES), None)
    if not loss and b.verdict.piece and is_new_failure(a.status, b.status):
        loss = Loss(Worse.VALUES, b.verdict.reason, b.verdict.fault_size)
    if loss is None:
        return layerwise
    if layerwise and b.status.passing:
        return dataclasses.replace(loss, reason=f"{loss.reason}; {layerwise.reason}", nodes=layerwise.nodes)
    failing = b.layers.failing_nodes if b.layers and a.status.passing else ()
    nodes = layerwise.nodes if layerwise else b.verdict.piece or failing
    where = f"; layer-wise, it is worse at {named(nodes)}" if nodes and not b.verdict.piece else ""
    return dataclasses.replace(loss, reason=loss.reason + where, nodes=nodes)


class Settled(Protocol):
    """A run that was just made, or the record of one."""

    @property
    def verdict(self) -> Verdict: ...

    @property
    def placement(self) -> Mapping[str, NodePlacement]: ...


def change_between(a: Settled, b: Settled, difference: Difference) -> Change:
    """The one word for what an upgrade did to a case."""
    if difference.losses:
        return Change.REGRESSED
    if difference.costs and difference.costs.failure:
        return Change.UNKNOWN
    if not difference.settled_by_a:
        if Status.BROKEN in (a.verdict.status, b.verdict.status):
            return Change.UNKNOWN
        right = [side.verdict.is_right for side in (a, b)]
        # The same bits can be held to two budgets, where the sides declare other precisions.
        if not (any(right) if _always_agree(difference, a, b) else all(right)):
            return Change.FIXED if b.verdict.is_right else Change.STILL_FAILING
    if difference.outputs is Agreement.CHANGED or moved_nodes(a.placement, b.placement):
        return Change.DRIFTED
    return Change.SAME


def _always_agree(difference: Difference, *sides: Settled) -> bool:
    return difference.outputs is Agreement.IDENTICAL and all(side.verdict.status is not Status.FLAKY for side in sides)


def moved_nodes(before: Mapping[str, NodePlacement], after: Mapping[str, NodePlacement]) -> list[str]:
    """The nodes that both sides place, on different cores. `ARM` and `CPU` are two names for the host."""

    def core(place: NodePlacement) -> str:
        return place.core.casefold() if place.offloaded else "host"

    return [node for node, place in before.items() if node in after and core(place) != core(after[node])]
