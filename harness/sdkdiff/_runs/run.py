"""A finished run, and what follows from its records: the changes, the trouble and the exit code."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from sdkdiff._check.change import change_between, moved_nodes
from sdkdiff._check.costs.records import CostComparison
from sdkdiff._check.difference import Difference
from sdkdiff._check.failure import FailureKind
from sdkdiff._core.status import Agreement, Change, Status
from sdkdiff._runs.format_1 import difference_of_verdicts
from sdkdiff._runs.records import CaseRecord, Detail, Explained, Header, RunRecord, Side

EXIT_OK = 0
EXIT_REGRESSION = 1
EXIT_UNJUDGED = 2
_NOT_MEASURED = CostComparison()
_GAVE_OUTPUTS = (Status.PASS, Status.MISMATCH, Status.FLAKY)
"""An `inconclusive` run may be a compile that ran nothing."""


class Gap(Enum):
    """The ways in which a result that is no regression is no proof either."""

    UNJUDGED = auto()
    FAILS_ON_BOTH = auto()
    REFUSED = auto()
    NO_RIGHT_ANSWER = auto()
    IDLE_ACCELERATOR = auto()
    INCONCLUSIVE = auto()
    SCORE_AT_CHANCE = auto()
    UNSETTLED_COST = auto()


@dataclass(frozen=True, slots=True)
class Step:
    """One run, with the run of the neighbouring toolchain before it if there is one."""

    case: CaseRecord
    before: RunRecord | None
    run: RunRecord
    difference: Difference
    change: Change | None
    trouble: bool
    """A regression or, for a toolchain that stands alone, a fault."""

    @property
    def new_trouble(self) -> bool:
        return self.trouble and not self.run.known

    @property
    def sides(self) -> list[RunRecord]:
        return [side for side in (self.before, self.run) if side]

    @property
    def gave_outputs(self) -> bool:
        """On both sides."""
        return all(side.outputs_digest or side.verdict.metrics or side.status in _GAVE_OUTPUTS for side in self.sides)

    @property
    def costs(self) -> CostComparison:
        return self.difference.costs or _NOT_MEASURED

    @property
    def not_judged(self) -> str:
        """Why nothing is known. A case that is listed as broken, such as one that is built to be, does not count."""
        if self.costs.failure:
            return self.costs.failure
        if self.change in (None, Change.UNKNOWN):
            broken = (side for side in self.sides if side.status is Status.BROKEN and not side.known)
            return next((side.verdict.reason or "it is broken" for side in broken), "")
        return ""

    @property
    def gap(self) -> tuple[Gap, str] | None:
        """With its reason. A known issue excuses a gap, and does not close it."""
        run = self.run
        if self.not_judged:
            return Gap.UNJUDGED, self.not_judged
        if self.costs.unresolved and not self.new_trouble:
            return Gap.UNSETTLED_COST, self.costs.reason
        if self.difference.costs and not self.costs.figures and not self.new_trouble:
            return Gap.UNSETTLED_COST, "no cost could be measured"
        if self.trouble:
            return None
        if self.difference.settled_by_a:
            return Gap.NO_RIGHT_ANSWER, f"B gives A's outputs, but {run.verdict.reason}"
        if self.change is Change.STILL_FAILING:
            return Gap.FAILS_ON_BOTH, f"it fails on both sides: {run.verdict.reason}"
        if run.status is Status.UNSUPPORTED:
            return Gap.REFUSED, f"it is refused: {run.verdict.reason}"
        if run.offload and run.offload.accelerator_idle:
            return Gap.IDLE_ACCELERATOR, f"only {run.offload.share:.0%} of its work ran on the accelerator"
        if self.difference.score and self.difference.score.warning:
            return Gap.SCORE_AT_CHANCE, self.difference.score.warning
        reasons = {side.status: side.verdict.reason for side in reversed(self.sides)}
        if Status.INCONCLUSIVE in reasons:
            return Gap.INCONCLUSIVE, f"it is inconclusive: {reasons[Status.INCONCLUSIVE]}"
        return (Gap.UNJUDGED, reasons[Status.BROKEN]) if Status.BROKEN in reasons else None

    @property
    def not_compared(self) -> str:
        """The reason for a gap that `--strict` fails on."""
        kind, reason = self.gap or (None, "")
        return "" if kind is Gap.UNJUDGED or (self.run.known and kind is not Gap.UNSETTLED_COST) else reason

    @property
    def explained(self) -> Explained | None:
        return next((item for item in self.case.explained if self._is_about(item)), None)

    @property
    def detail(self) -> Detail | None:
        return next((item for item in self.case.details if self._is_about(item)), None)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys((*self.run.verdict.notes, *self.run.notes, *self.costs.notes, *self.case.notes)))

    @property
    def remark(self) -> str:
        """What the change is about, in one line."""
        before, run = self.before, self.run
        if before is None:
            return run.verdict.reason
        if self.change is Change.REGRESSED:
            return self.difference.reason
        if self.costs.failure:
            return self.costs.failure
        if self.change is Change.DRIFTED:
            return self._drift(before)
        if self.change is Change.STILL_FAILING and failure_kind(before) != failure_kind(run):
            return f"fails differently: was {failure_kind(before)}, now {failure_kind(run)}: {run.verdict.reason}"
        if self.change is Change.FIXED:
            return f"was: {before.verdict.reason}"
        return (before if before.status is Status.BROKEN else run).verdict.reason or self.costs.reason

    def _drift(self, before: RunRecord) -> str:
        found, moved, parts = self.difference, len(moved_nodes(before.placement, self.run.placement)), []
        if found.outputs is Agreement.CHANGED:
            parts.append(
                f"{found.output} moved by {found.size:.3g} of its RMS" if found.size else "the outputs changed"
            )
        if moved:
            parts.append(f"{moved} of {len(self.run.placement)} nodes moved between cores")
        return "; ".join(parts)

    def _is_about(self, item: Explained | Detail) -> bool:
        return (item.variant, item.side) == (self.run.variant, self.run.side)


def failure_kind(run: RunRecord) -> str:
    """Such as `mismatch (shape)`, `crash (compile)` or, for a run that passes alone, `worse (offload)`."""
    if run.status.passing and run.difference and run.difference.losses:
        return f"worse ({'+'.join(run.difference.worse)})"
    return str(FailureKind.of(run.verdict, run.stage))


def steps_of(case: CaseRecord, sides: Sequence[Side]) -> Iterator[Step]:
    runs = {(run.variant, run.side): run for run in case.runs}
    groups = [side.group for side in sides]
    for run in case.runs:
        has_neighbour = run.side > 0 and groups[run.side - 1] == groups[run.side]
        if before := runs.get((run.variant, run.side - 1)) if has_neighbour else None:
            difference = run.difference or difference_of_verdicts(before, run)
            change = change_between(before, run, difference)
            yield Step(case, before, run, difference, change, change is Change.REGRESSED)
        else:
            yield Step(case, None, run, Difference(), None, run.status.faulty and groups.count(groups[run.side]) == 1)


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

    @cached_property
    def tested_steps(self) -> list[Step]:
        """Every run but those that only serve as the next toolchain's baseline."""
        baselines = {id(step.before) for step in self.steps}
        return [step for step in self.steps if step.before or id(step.run) not in baselines]

    def side(self, run: RunRecord) -> Side:
        return self.header.sides[run.side]

    @cached_property
    def no_longer_failing(self) -> list[Step]:
        """One step for each known issue and toolchain of which every run passed."""
        listed = defaultdict(list)
        for step in self.steps:
            for listing in step.run.listings:
                if listing.expects_failure or step.run.faults:
                    listed[listing.entry, step.run.side].append(step)
        fixed = [steps[0] for steps in listed.values() if not any(step.run.faults for step in steps)]
        return list({id(step): step for step in fixed}.values())

    @cached_property
    def unjudged(self) -> list[Step]:
        return [step for step in self.tested_steps if step.not_judged]

    @cached_property
    def uncompared(self) -> list[Step]:
        return [step for step in self.tested_steps if step.not_compared and not step.not_judged]

    @cached_property
    def nothing_ran(self) -> bool:
        """In some group of toolchains, no case gave outputs on both sides, or failed as it is known to."""
        ran = {self.side(step.run).group for step in self.tested_steps if step.gave_outputs or step.run.known}
        return not ran or any(self.side(step.run).group not in ran for step in self.tested_steps)

    @property
    def exit_code(self) -> int:
        if self.header.stopped:
            return EXIT_UNJUDGED
        if self.header.only is not None or (not self.cases and self.header.case_count):
            return EXIT_OK  # A part that cannot be judged alone, or a shard that had nothing to do.
        if any(step.new_trouble for step in self.troubles):
            return EXIT_REGRESSION
        if self.unjudged or self.nothing_ran or (self.header.strict and self.uncompared):
            return EXIT_UNJUDGED
        return EXIT_OK
