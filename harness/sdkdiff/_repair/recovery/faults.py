"""Getting round a fault of the SDK that shows only once the lost accuracy is back."""

import contextlib
import dataclasses
from collections import Counter

from sdkdiff._check.observation import Observation
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._repair.recovery.ladder import work_by_label
from sdkdiff._repair.recovery.trials import Plan
from sdkdiff._repair.search import can_be_repaired, find_repair
from sdkdiff._verdict.operators import REARRANGING
from sdkdiff._verdict.subgraphs import Subgraphs

_MOST_NODES_TRIED = 6
_NEXT_TO_NO_WORK = 0.01


def with_fault_widened(oracle: Oracle, plan: Plan, seen: Observation) -> Plan | None:
    """A wide node has another kernel, and is fused with nothing. Each light one is tried in its failing subgraph."""
    layers, index = seen.b.layers, seen.case.model.index
    failing = sorted((each.nodes for each in layers.subgraphs if each.failure), key=len) if layers else []
    if not (layers and failing):
        return None
    subgraphs = Subgraphs(dataclasses.replace(seen.case.with_samples(layers.samples), calibration=()), oracle.reference)
    position = {label: at for at, label in enumerate(index.labels)}
    work, involved = work_by_label(seen.case), Counter(label for nodes in failing for label in nodes)
    tried: list[str] = []

    def with_wide(label: str) -> Plan:
        return dataclasses.replace(plan, wide=plan.wide | {index.nodes[position[label]].output[0]})

    def mends(label: str, nodes: tuple[str, ...]) -> bool:
        if len(tried) == _MOST_NODES_TRIED or work.get(label, 0) > _NEXT_TO_NO_WORK * sum(work.values()):
            return False
        tried.append(label)
        b = oracle.b.with_options(with_wide(label).options(oracle.b))
        with contextlib.suppress(CaseError):
            piece = subgraphs.apart([sorted(position[each] for each in nodes)])
            return oracle.judged(b, piece, oracle.run(b, piece)).status.passing
        return False

    def likeliness(label: str) -> tuple[bool, int]:
        return index.nodes[position[label]].op_type in REARRANGING, -involved[label]

    while failing:
        found = next((label for label in sorted(failing[0], key=likeliness) if mends(label, failing[0])), None)
        if found is None:
            return None
        plan, failing = with_wide(found), [nodes for nodes in failing if found not in nodes]
    return plan


def with_fault_rewritten(oracle: Oracle, plan: Plan, seen: Observation, most_runs: int) -> Plan | None:
    about_it = Oracle(oracle.checker, seen, oracle.progress)
    if not (can_be_repaired(about_it) and (found := find_repair(about_it, most_runs=most_runs))):
        return None
    case = dataclasses.replace(plan.case, model=found.case.model, encodings=found.case.encodings, tflite=None)
    return dataclasses.replace(plan, case=case, steps=(*plan.steps, *found.steps))
