"""The one word for what an upgrade did to a case."""

from collections.abc import Mapping
from typing import Protocol

from sdkdiff._check.difference import Difference
from sdkdiff._core.outcome import NodePlacement
from sdkdiff._core.status import Agreement, Change, Status


class Placed(Protocol):
    """A check that was just made, or the record of one."""

    @property
    def status(self) -> Status: ...
    @property
    def placement(self) -> Mapping[str, NodePlacement]: ...


def change_between(a: Placed, b: Placed, difference: Difference) -> Change:
    if difference.losses:
        return Change.REGRESSED
    if difference.costs and difference.costs.failure:
        return Change.UNKNOWN
    if not difference.settled_by_a:
        if Status.BROKEN in (a.status, b.status):
            return Change.UNKNOWN
        if not (a.status.passing and b.status.passing):
            return Change.FIXED if b.status.passing else Change.STILL_FAILING
    if difference.outputs is Agreement.CHANGED or moved_nodes(a.placement, b.placement):
        return Change.DRIFTED
    return Change.SAME


def moved_nodes(before: Mapping[str, NodePlacement], after: Mapping[str, NodePlacement]) -> list[str]:
    """The nodes that both sides place, on different cores. `ARM` and `CPU` are two names for the host."""

    def core(place: NodePlacement) -> str:
        return place.core.casefold() if place.offloaded else "host"

    return [node for node, place in before.items() if node in after and core(place) != core(after[node])]
