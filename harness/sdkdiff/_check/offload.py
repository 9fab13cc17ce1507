"""The share of a model's work that ran on the accelerator."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Outcome, array_shapes
from sdkdiff._graph.work import NodeWork, work_of_nodes
from sdkdiff._toolchains.toolchain import Toolchain

_NEXT_TO_NOTHING = 0.05
"""Below this share, a pass is the host's and says nothing about the accelerator."""
_work: weakref.WeakKeyDictionary[Case, list[NodeWork]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Offload:
    share: float
    denied: float = 0.0
    """The share that the user's own options keep on the host."""
    unplaced: float = 0.0
    """The share of which the toolchain does not say where it ran. The others are shares of the rest."""

    @property
    def accelerator_idle(self) -> bool:
        """An accelerator was asked for, and next to nothing ran on it."""
        return self.share < _NEXT_TO_NOTHING < 1 - self.denied


def offload_of(toolchain: Toolchain, case: Case, outcome: Outcome) -> Offload | None:
    """None if the toolchain does not say where nodes ran."""
    if not outcome.placement or outcome.failure:
        return None
    index = case.model.index
    if outcome.offloaded_share == 1 and all(index.labels[node] in outcome.placement for node in index.live_nodes):
        return Offload(1.0)
    knobs, options = toolchain.profile.diagnosis, toolchain.options
    if knobs.host_only and all(options.get(key) == value for key, value in knobs.host_only.items()):
        return Offload(0.0, 1.0)
    denied = {name.casefold() for knob in (knobs.deny_types, knobs.deny_nodes) for name in _items(options.get(knob))}
    total = offloaded = kept = unplaced = 0
    for node in work_of(case):
        # A toolchain that places an If or Loop as one node says nothing of those inside.
        place = next((outcome.placement[label] for label in node.labels if label in outcome.placement), None)
        if place:
            total += node.amount
            offloaded += node.amount * place.offloaded
            is_denied = not denied.isdisjoint(name.casefold() for name in (node.op_type, *node.labels))
            kept += node.amount * (is_denied and not place.offloaded)
        else:
            unplaced += node.amount
    if not total:
        return Offload(outcome.offloaded_share or 0.0, unplaced=1.0 if unplaced else 0.0)
    return Offload(offloaded / total, kept / total, unplaced / (total + unplaced))


def _items(value: object) -> Iterable[str]:
    return map(str, value) if isinstance(value, tuple) else [str(value)] if value else []


def work_of(case: Case) -> list[NodeWork]:
    if case not in _work:
        _work[case] = work_of_nodes(case.model, array_shapes(case.inputs[0]))
    return _work[case]
