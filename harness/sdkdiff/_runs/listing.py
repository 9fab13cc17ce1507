"""What one known issue covers: the fault that was accepted, and none that is graver, larger or elsewhere."""

from dataclasses import dataclass
from enum import StrEnum

from sdkdiff._check.costs.records import Cost
from sdkdiff._check.difference import Loss
from sdkdiff._check.failure import symptom_of
from sdkdiff._core.status import Status, Worse
from sdkdiff._verdict.health import Damage
from sdkdiff._verdict.verdict import Verdict

_ROOM = 2.0
"""A fault's size moves with the inputs and the release. At twice the accepted size it is taken for another."""
_ROOM_FOR_COUNTS = 1.1
"""Of many wrong samples, a few lie near the limit, and come and go with the processor."""

_ROOM_FOR_OFFLOAD = 0.1
"""As a share of all the work: as much again as makes a regression."""


class Gap(StrEnum):
    """The kinds of evidence that can be missing."""

    RESULT = "result"
    OFFLOAD = "offload"
    PLACEMENT = "placement"
    LABELS = "labels"
    COST = "cost"


@dataclass(frozen=True, slots=True)
class Listing:
    """An entry of a known-issues file, kept with the run so that `merge` can apply it."""

    entry: str
    """Tells entries, and the case patterns of one entry, apart."""
    reason: str
    link: str = ""
    statuses: tuple[Status, ...] = ()
    """Empty, like `symptoms`, `outputs` and `nodes`, allows any."""
    worse: tuple[Worse, ...] = (Worse.VALUES,)
    symptoms: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    size: float | None = None
    expects_failure: bool = False
    """A pass of this run would show that the issue is fixed."""
    workaround: str = ""
    lost: tuple[str, ...] = ()
    """The parts of outputs, and the scores, that may be lost. `*` is any, and an output's name any part of it."""
    unchecked: tuple[Gap, ...] = ()
    samples: int | None = None
    nans: int | None = None

    def covers_lost(self, name: str, damage: Damage) -> bool:
        is_named = not {"*", name, damage.output}.isdisjoint(self.lost)
        return is_named and (self.size is None or damage.size <= _ROOM * self.size)

    def covers(self, fault: Loss, verdict: Verdict, stage: str) -> bool:
        if fault.kind not in self.worse or (self.statuses and verdict.status not in self.statuses):
            return False
        if self.size is not None and fault.size is not None and fault.size > _largest_covered(fault.kind, self.size):
            return False
        return fault.kind is not Worse.VALUES or (
            (not self.symptoms or (symptom_of(verdict) or stage) in self.symptoms)
            and (self.samples is None or verdict.wrong_samples <= _ROOM_FOR_COUNTS * self.samples)
            and (self.nans is None or verdict.nans <= _ROOM_FOR_COUNTS * self.nans)
            and (not self.outputs or set(self.outputs).issuperset(wrong_outputs(verdict)))
            and (not self.nodes or (set(self.nodes).issuperset(fault.nodes) and not wrong_outputs(verdict)))
        )


def _largest_covered(kind: Worse, size: float) -> float:
    if kind in map(Worse, Cost):
        return 1 + (size - 1) * _ROOM  # It is a ratio, of which only the rise may double.
    return size + _ROOM_FOR_OFFLOAD if kind is Worse.OFFLOAD else size * _ROOM


def wrong_outputs(verdict: Verdict) -> list[str]:
    return [name for name, output in verdict.outputs.items() if output.symptom]
