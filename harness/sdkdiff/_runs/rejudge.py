"""Judging a finished run's outcomes again, by other rules, without running a toolchain."""

from collections.abc import Mapping
from pathlib import Path

from sdkdiff._cases.case import CaseRef
from sdkdiff._core.cache import Cache
from sdkdiff._core.errors import UsageError
from sdkdiff._core.outcome import Failure, Outcome
from sdkdiff._core.outcome_codec import outcome_from_data
from sdkdiff._core.status import Status
from sdkdiff._runs.kept import read_outcome
from sdkdiff._runs.plan import Group, Plan
from sdkdiff._runs.records import RunRecord
from sdkdiff._runs.run import Run
from sdkdiff._toolchains import recorded
from sdkdiff._toolchains.sweeps import variants_matching
from sdkdiff._toolchains.toolchain import parse_toolchain


class StoredOutcomes:
    """A run's outcomes, from its folder or else from the cache."""

    def __init__(self, run: Run, folder: Path) -> None:
        self.plan = _plan_of(run)
        self._cases = {case.name: case for case in run.cases}
        self._folder = folder
        self._cache = Cache.in_home()

    def __call__(self, ref: CaseRef) -> Mapping[tuple[str, int], Outcome]:
        record = self._cases.get(ref.name)
        try:
            case = ref.load()
        except UsageError:
            return {}  # It is reported as broken before any toolchain would run.
        if record is None or record.digest != case.run_digest:
            changed = _not_available("the case is new, or has changed, since that run")
            return {(slot.variant, slot.side): changed for slot in self.plan.slots}
        return {
            (slot.variant, slot.side): recorded.read_outcome(slot.swept, case)
            if recorded.is_recorded(slot.swept) and not run.outcome_file
            else self._outcome(run)
            for slot, run in zip(self.plan.slots, record.runs, strict=True)
        }

    def _outcome(self, run: RunRecord) -> Outcome:
        if run.status is Status.FLAKY:
            return Outcome(failure=Failure(Status.FLAKY, run.stage, run.verdict.reason))
        if run.outcome_file:
            return read_outcome(self._folder / run.outcome_file)
        if run.cache_key and (stored := self._cache.get(run.cache_key)):
            return outcome_from_data(stored["outcome"])
        return _not_available("its outputs are not in the run folder or the cache; run it with --keep-tensors")


def _not_available(reason: str) -> Outcome:
    return Outcome(failure=Failure(Status.BROKEN, "read", reason))


def _plan_of(run: Run) -> Plan:
    header = run.header
    groups = []
    for number, names in enumerate(header.variants):
        toolchains = tuple(parse_toolchain(side.name) for side in header.sides if side.group == number)
        groups.append(Group(toolchains, tuple(variants_matching(toolchains, name)[0] for name in names)))
    return Plan(tuple(groups), header.shard, header.only)
