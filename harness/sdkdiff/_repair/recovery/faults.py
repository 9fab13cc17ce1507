"""Getting round a fault of the SDK in a model that has lost accuracy too."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sdkdiff._check.observation import Observation
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._repair.recovery.ladder import work_by_label
from sdkdiff._repair.recovery.trials import RecoveryPlan
from sdkdiff._repair.search import can_be_repaired, find_repair
from sdkdiff._toolchains.options import OptionValue
from sdkdiff._verdict.operators import REARRANGING
from sdkdiff._verdict.subgraphs import Subgraphs

_MOST_TRIALS = 12
_NEXT_TO_NO_WORK = 0.01


def with_other_options(
    oracle: Oracle,
    plan: RecoveryPlan,
    seen: Observation,
    settings: Iterable[Mapping[str, OptionValue]],
    *,
    can_widen: bool,
) -> RecoveryPlan | None:
    """Tried on the failing subgraphs alone: each of `settings`, then each light node made wide or left narrow.

    That gives it another kernel, and parts it from whatever it was fused with.
    """
    layers, index = seen.b.layers, seen.case.model.index
    failing = sorted((each.nodes for each in layers.subgraphs if each.failure), key=len) if layers else []
    if not (layers and failing):
        return None
    subgraphs = Subgraphs(dataclasses.replace(seen.case.with_samples(layers.samples), calibration=()), oracle.reference)
    position = {label: at for at, label in enumerate(index.labels)}
    work, involved = work_by_label(seen.case), Counter(label for nodes in failing for label in nodes)
    last_run, untried = oracle.runs + _MOST_TRIALS, list(settings)

    def changes(plan: RecoveryPlan, nodes: tuple[str, ...]) -> Iterator[tuple[RecoveryPlan, str]]:
        """Each with the node that it is about, if any."""
        while untried:
            yield dataclasses.replace(plan, settings={**plan.settings, **untried.pop(0)}), ""
        light = [label for label in nodes if can_widen and work.get(label, 0) <= _NEXT_TO_NO_WORK * sum(work.values())]
        for label in sorted(light, key=lambda it: (index.nodes[position[it]].op_type in REARRANGING, -involved[it])):
            yield dataclasses.replace(plan, wide=plan.wide ^ {index.nodes[position[label]].output[0]}), label

    def passes(plan: RecoveryPlan, nodes: tuple[str, ...]) -> bool:
        b = oracle.b.with_options(plan.options(oracle.b))
        with contextlib.suppress(CaseError):
            piece = subgraphs.apart([sorted(position[label] for label in nodes)])
            return oracle.runs < last_run and oracle.judged(b, piece, oracle.run(b, piece)).status.passing
        return False

    while failing:
        if not (found := next((each for each in changes(plan, failing[0]) if passes(each[0], failing[0])), None)):
            return None
        plan, label = found
        failing = [nodes for nodes in failing if label and label not in nodes]
    return plan


def with_fault_rewritten(oracle: Oracle, plan: RecoveryPlan, seen: Observation, most_runs: int) -> RecoveryPlan | None:
    about_it = Oracle(oracle.checker, seen, oracle.progress)
    if not (can_be_repaired(about_it) and (found := find_repair(about_it, most_runs=most_runs))):
        return None
    case = dataclasses.replace(plan.case, model=found.case.model, encodings=found.case.encodings, tflite=None)
    return dataclasses.replace(plan, case=case, steps=(*plan.steps, *found.steps))
