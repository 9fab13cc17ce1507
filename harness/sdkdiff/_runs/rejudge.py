"""Judging a finished run's outcomes again, by other rules, without running a toolchain."""

import dataclasses
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from sdkdiff._cases.case import CaseRef
from sdkdiff._check.checker import OutcomeCache
from sdkdiff._check.difference import Difference
from sdkdiff._core.cache import Cache
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.outcome import Failure, Outcome
from sdkdiff._core.status import Status
from sdkdiff._runs.folder import read_outcome
from sdkdiff._runs.plan import Group, Plan
from sdkdiff._runs.records import CaseRecord, RunRecord
from sdkdiff._runs.run import Run
from sdkdiff._runs.work import Given
from sdkdiff._toolchains import recorded
from sdkdiff._toolchains.sweeps import variants, variants_matching
from sdkdiff._toolchains.toolchain import parse_toolchain


class StoredOutcomes:
    """A run's outcomes, from its folder or else from the cache."""

    def __init__(self, run: Run, folder: Path) -> None:
        self.plan = _plan_of(run)
        self._cases = {case.name: case for case in run.cases}
        self._folder = folder
        self._earlier = run.header
        self._cache = OutcomeCache(Cache.in_home())
        self.lost = {case.name: (case.position, CaseRef(case.name, _not_found, case.argument)) for case in run.cases}

    def __call__(self, ref: CaseRef) -> Mapping[tuple[str, int], Given]:
        record = self._cases.get(ref.name)
        try:
            case = ref.load()
            slots = self.plan.for_case(case.options).slots
        except UsageError:
            return {}  # It is reported as broken before any toolchain would run.
        if record and record.samples:
            few = _not_available("it has many samples, and the outputs of only a few were kept; run it again")
            return {(slot.variant, slot.side): Given(few) for slot in slots}
        if record is None or record.digest != case.run_digest or record.options != case.options:
            changed = _not_available("the case is new, or has changed, since that run")
            return {(slot.variant, slot.side): Given(changed) for slot in slots}
        return {
            (slot.variant, slot.side): Given(recorded.read_outcome(slot.swept, case))
            if recorded.is_recorded(slot.swept) and not run.outcome_file
            else Given(self._outcome(run), run)
            for slot, run in zip(slots, record.runs, strict=True)
        }

    def carried_over(self, run: Run, destination: Path) -> Run:
        """The new run, with the earlier one's costs and every outcome that it kept: it may be about to replace it."""
        earlier, stopped = self._earlier, run.header.stopped or self._earlier.stopped
        header = dataclasses.replace(run.header, sides=earlier.sides, cost_limits=earlier.cost_limits, stopped=stopped)
        return Run(header, [self._with_kept(case, destination) for case in run.cases])

    def _with_kept(self, case: CaseRecord, destination: Path) -> CaseRecord:
        earlier = self._cases.get(case.name)
        if earlier is None or earlier.options != case.options:
            return case
        runs = []
        for new, old in zip(case.runs, earlier.runs, strict=True):
            source = self._folder / "outcomes" / Path(old.outcome_file).name
            if source.is_file() and (not new.outcome_file or new.status is Status.BROKEN):
                (destination / "outcomes").mkdir(exist_ok=True)
                shutil.copyfile(source, destination / "outcomes" / source.name)
            if new.status is Status.BROKEN:
                new = dataclasses.replace(new, outcome_file=old.outcome_file, cache_key=old.cache_key)
            if old.difference and old.difference.costs:
                new = dataclasses.replace(
                    new, difference=(new.difference or Difference()).with_costs(old.difference.costs)
                )
            kept = new.outcome_file or old.outcome_file
            runs.append(dataclasses.replace(new, outcome_file=kept, layers=old.layers or new.layers))
        return dataclasses.replace(case, runs=tuple(runs), digest=earlier.digest)

    def _outcome(self, run: RunRecord) -> Outcome:
        if run.outcome_file:
            return read_outcome(self._folder / run.outcome_file)
        if stored := self._cache.get(run.cache_key):
            return stored.outcome
        return _not_available("its outputs are not in the run folder or the cache; run it with --keep-tensors")


def _not_found() -> NoReturn:
    raise CaseError("the case was in that run, and is not found now. Put it back, or change to its folder")


def _not_available(reason: str) -> Outcome:
    return Outcome(failure=Failure(Status.BROKEN, "read", reason))


def _plan_of(run: Run) -> Plan:
    header = run.header
    groups = []
    for number, names in enumerate(header.variants):
        toolchains = tuple(parse_toolchain(side.name) for side in header.sides if side.group == number)
        usual = {variant.name: variant for variant in variants(toolchains)}
        swept = (usual.get(name) or variants_matching(toolchains, name, {})[0] for name in names)
        groups.append(Group(toolchains, tuple(swept)))
    return Plan(tuple(groups), header.shard, header.only)
