"""The difference between two judged outcomes."""

from collections.abc import Mapping
from typing import Protocol

from sdkdiff._core.outcome import NodePlacement
from sdkdiff._core.status import Change, Status
from sdkdiff._verdict.verdict import Verdict

_DRIFT_FACTOR = 2


class Judged(Protocol):
    """A check that was just made, or the record of one."""

    @property
    def status(self) -> Status: ...
    @property
    def verdict(self) -> Verdict: ...
    @property
    def placement(self) -> Mapping[str, NodePlacement]: ...


def change_between(a: Judged, b: Judged) -> Change:
    if Status.BROKEN in (a.status, b.status):
        return Change.UNKNOWN
    if (a.status.passing and not b.status.passing) or (a.status is Status.UNSUPPORTED and b.status.faulty):
        return Change.REGRESSED
    if not a.status.passing:
        return Change.FIXED if b.status.passing else Change.STILL_FAILING
    if error_grew(a, b) or moved_nodes(a.placement, b.placement):
        return Change.DRIFTED
    return Change.SAME


def error_grew(a: Judged, b: Judged) -> bool:
    before, after = a.verdict.metrics, b.verdict.metrics
    return bool(before and after and b.verdict.above_float_noise and after.rms_error > _DRIFT_FACTOR * before.rms_error)


def moved_nodes(before: Mapping[str, NodePlacement], after: Mapping[str, NodePlacement]) -> list[str]:
    """The nodes that both sides place, on different cores. `ARM` and `CPU` are two names for the host."""

    def core(place: NodePlacement) -> str:
        return place.core.casefold() if place.offloaded else "host"

    return [node for node, place in before.items() if node in after and core(place) != core(after[node])]
