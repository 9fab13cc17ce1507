"""A finished run, and what follows from its records: the changes, the trouble and the exit code."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sdkdiff._check.change import change_between, error_grew, moved_nodes
from sdkdiff._core.status import Change, Status
from sdkdiff._runs.records import CaseRecord, Detail, Explained, Header, RunRecord, Side

EXIT_OK = 0
EXIT_REGRESSION = 1
EXIT_UNJUDGED = 2
_GAVE_OUTPUTS = (Status.PASS, Status.INCONCLUSIVE, Status.MISMATCH, Status.FLAKY)


@dataclass(frozen=True, slots=True)
class Step:
    """One run, with the run of the neighbouring toolchain before it if there is one."""

    case: CaseRecord
    before: RunRecord | None
    run: RunRecord
    change: Change | None
    trouble: bool
    """A regression or, for a toolchain that stands alone, a fault."""

    @property
    def new_trouble(self) -> bool:
        return self.trouble and not self.run.known

    @property
    def explained(self) -> Explained | None:
        return next((item for item in self.case.explained if self._is_about(item)), None)

    @property
    def detail(self) -> Detail | None:
        return next((item for item in self.case.details if self._is_about(item)), None)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys((*self.run.verdict.notes, *self.run.notes, *self.case.notes)))

    @property
    def remark(self) -> str:
        """What the change is about, in one line."""
        before, run = self.before, self.run
        if before is None or self.change is Change.REGRESSED:
            return run.verdict.reason
        if self.change is Change.DRIFTED:
            moved = len(moved_nodes(before.placement, run.placement))
            grew = ["the error more than doubled"] * error_grew(before, run)
            return "; ".join(grew + [f"{moved} of {len(run.placement)} nodes moved between cores"] * bool(moved))
        if self.change is Change.STILL_FAILING and failure_kind(before) != failure_kind(run):
            return f"fails differently: was {failure_kind(before)}, now {failure_kind(run)}: {run.verdict.reason}"
        if self.change is Change.FIXED:
            return f"was: {before.verdict.reason}"
        return (before if before.status is Status.BROKEN else run).verdict.reason

    def _is_about(self, item: Explained | Detail) -> bool:
        return (item.variant, item.side) == (self.run.variant, self.run.side)


def failure_kind(run: RunRecord) -> str:
    """Such as `mismatch (shape)` or `crash (compile)`."""
    kind = run.verdict.symptom or run.stage
    return f"{run.status} ({kind})" if kind else str(run.status)


def steps_of(case: CaseRecord, sides: Sequence[Side]) -> Iterator[Step]:
    runs = {(run.variant, run.side): run for run in case.runs}
    groups = [side.group for side in sides]
    for run in case.runs:
        has_neighbour = run.side > 0 and groups[run.side - 1] == groups[run.side]
        before = runs.get((run.variant, run.side - 1)) if has_neighbour else None
        change = change_between(before, run) if before else None
        alone = groups.count(groups[run.side]) == 1
        yield Step(case, before, run, change, run.status.faulty if alone else change is Change.REGRESSED)


@dataclass(frozen=True)
class Run:
    header: Header
    cases: Sequence[CaseRecord]

    @cached_property
    def steps(self) -> list[Step]:
        return [step for case in self.cases for step in steps_of(case, self.header.sides)]

    @cached_property
    def troubles(self) -> list[Step]:
        """New ones first."""
        return sorted((step for step in self.steps if step.trouble), key=lambda step: step.run.known)

    @property
    def tested_steps(self) -> list[Step]:
        """Every run but those that only serve as the next toolchain's baseline."""
        baselines = {id(step.before) for step in self.steps}
        return [step for step in self.steps if step.before or id(step.run) not in baselines]

    def with_status(self, status: Status) -> list[Step]:
        return [step for step in self.steps if step.run.status is status]

    def side(self, run: RunRecord) -> Side:
        return self.header.sides[run.side]

    @cached_property
    def no_longer_failing(self) -> list[Step]:
        """One step for each known issue and toolchain of which every run passed."""
        listed = defaultdict(list)
        for step in self.steps:
            if step.run.listing:
                listed[step.run.listing.entry, step.run.side].append(step)
        return [steps[0] for steps in listed.values() if all(step.run.status.passing for step in steps)]

    @property
    def unjudged(self) -> list[Step]:
        """Broken runs, but for those listed as known, such as a case that is built to be."""
        return [step for step in self.with_status(Status.BROKEN) if not step.run.known]

    @property
    def nothing_ran(self) -> bool:
        return not any(step.run.status in _GAVE_OUTPUTS or step.run.known for step in self.steps)

    @property
    def exit_code(self) -> int:
        if self.header.only is not None or (not self.cases and self.header.case_count):
            return EXIT_OK  # A part that cannot be judged alone, or a shard that had nothing to do.
        if any(step.new_trouble for step in self.troubles):
            return EXIT_REGRESSION
        if self.unjudged or self.nothing_ran or (self.header.strict and self.with_status(Status.INCONCLUSIVE)):
            return EXIT_UNJUDGED
        return EXIT_OK
