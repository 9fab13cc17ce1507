"""A repair beside the change of options that `explain` found."""

import contextlib
from dataclasses import dataclass

from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._diagnose.explanation import Blame, Explanation
from sdkdiff._diagnose.trials import Knob
from sdkdiff._repair.result import Repair
from sdkdiff._repair.search import can_be_repaired, find_repair

_MOST_RUNS = 25
"""Enough for most repairs once the nodes are known. `sdkdiff repair` goes further."""
_FREE_KNOBS = (Knob.PASSES, Knob.OPTION, Knob.CALIBRATION)
"""The others give up speed by their nature."""


@dataclass(frozen=True)
class RankedRepair:
    repair: Repair
    comes_first: bool
    """It costs less than the best options, or there are none."""


def ranked_repair(oracle: Oracle, found: Explanation) -> RankedRepair | None:
    """An option that costs nothing beats any change to the model, so then no runs are spent on looking for one."""
    if found.blame is not Blame.SDK or not found.faults or not can_be_repaired(oracle) or _is_free(found):
        return None
    with contextlib.suppress(CaseError):
        if repair := find_repair(oracle, most_runs=oracle.runs + _MOST_RUNS, explanation=found):
            return RankedRepair(repair, not _offloads_more(found, repair))
    return None


def _is_free(found: Explanation) -> bool:
    if not (best := found.best_trial):
        return False
    start = found.trials[0]
    keeps_offload = best.offloaded is None or best.offloaded >= (start.offloaded or 0)
    return best.knob in _FREE_KNOBS and best.precision is start.precision and keeps_offload


def _offloads_more(found: Explanation, repair: Repair) -> bool:
    """The options do, at B's own precision."""
    best, share = found.best_trial, repair.checked.outcome.offloaded_share if repair.checked else None
    if best is None or best.precision is not found.trials[0].precision or best.offloaded is None or share is None:
        return False
    return best.offloaded > share
