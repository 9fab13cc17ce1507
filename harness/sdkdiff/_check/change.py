"""The difference between two judged outcomes."""

from collections.abc import Mapping

from sdkdiff._check.checker import Checked
from sdkdiff._core.outcome import NodePlacement
from sdkdiff._core.status import Change, Status

_DRIFT_FACTOR = 2


def change_between(a: Checked, b: Checked) -> Change:
    if Status.BROKEN in (a.status, b.status):
        return Change.UNKNOWN
    if (a.status.passing and not b.status.passing) or (a.status is Status.UNSUPPORTED and b.status.faulty):
        return Change.REGRESSED
    if not a.status.passing:
        return Change.FIXED if b.status.passing else Change.STILL_FAILING
    if error_grew(a, b) or moved_nodes(a.outcome.placement, b.outcome.placement):
        return Change.DRIFTED
    return Change.SAME


def error_grew(a: Checked, b: Checked) -> bool:
    before, after = a.verdict.metrics, b.verdict.metrics
    return bool(before and after and b.verdict.above_float_noise and after.rms_error > _DRIFT_FACTOR * before.rms_error)


def moved_nodes(before: Mapping[str, NodePlacement], after: Mapping[str, NodePlacement]) -> list[str]:
    """The nodes that both sides place, on different cores. `ARM` and `CPU` are two names for the host."""

    def core(place: NodePlacement) -> str:
        return place.core.casefold() if place.offloaded else "host"

    return [node for node, place in before.items() if node in after and core(place) != core(after[node])]
