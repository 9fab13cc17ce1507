"""One run beside the run before it: what the upgrade did to a case, in one variant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sdkdiff._check.costs.records import CostComparison
from sdkdiff._check.difference import Difference
from sdkdiff._check.failure import FailureKind
from sdkdiff._check.settle import change_between, moved_nodes
from sdkdiff._core.status import Agreement, Change, Status
from sdkdiff._runs.format_1 import difference_of_verdicts
from sdkdiff._runs.records import CaseRecord, Detail, EvidenceGap, Explained, Listing, RunRecord, RunSide

_NOT_MEASURED = CostComparison()


@dataclass(frozen=True, slots=True)
class RunStep:
    """One run, with the run of the neighbouring toolchain before it if there is one."""

    case: CaseRecord
    before: RunRecord | None
    run: RunRecord
    difference: Difference
    change: Change | None
    trouble: bool
    """A regression or, for a toolchain that stands alone, a fault."""
    awaits_merge: bool = False
    """Its neighbours were run elsewhere."""

    @property
    def new_trouble(self) -> bool:
        return self.trouble and not self.run.known

    @property
    def sides(self) -> list[RunRecord]:
        return [side for side in (self.before, self.run) if side]

    @property
    def gave_outputs(self) -> bool:
        """On both sides."""
        return all(side.gave_outputs for side in self.sides)

    @property
    def costs(self) -> CostComparison:
        return self.difference.costs or _NOT_MEASURED

    @property
    def broken_side(self) -> RunRecord | None:
        """One of which nothing is known, if that leaves the change unknown too."""
        broken = [side for side in self.sides if side.status is Status.BROKEN and self.change in (None, Change.UNKNOWN)]
        return min(broken, key=lambda side: side.known, default=None)

    @property
    def is_already_wrong(self) -> bool:
        """Apart from any way in which B is worse, it fails or is lost."""
        run = self.run
        if run.status.passing and self.trouble and self.before:
            return any(name in self.before.verdict.lost for name in run.verdict.lost)
        return self.change is Change.STILL_FAILING or (
            self.change is None and run.status.passing and bool(run.verdict.lost)
        )

    @property
    def listing_of_lost(self) -> Listing | None:
        """The first of the known issues that together cover all that is lost."""
        listings, lost = self.run.listings, self.run.verdict.lost
        found = [next((each for each in listings if each.covers_lost(*item)), None) for item in lost.items()]
        return found[0] if found and all(found) else None

    def listing_of_gap(self, gap: EvidenceGap) -> Listing | None:
        """A case can also be listed as failing in the very way that leaves no result."""
        of_failure = (self.broken_side or self.run).listing if gap is EvidenceGap.RESULT else None
        return of_failure or next((each for each in self.run.listings if gap in each.unchecked), None)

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
            return run.verdict.problem
        if self.change is Change.REGRESSED:
            return self.difference.reason
        if self.costs.failure:
            return self.costs.failure
        if self.change is Change.DRIFTED:
            return self._drift(before)
        if self.change is Change.STILL_FAILING and failure_kind(before) != failure_kind(run):
            return f"fails differently: was {failure_kind(before)}, now {failure_kind(run)}: {run.verdict.problem}"
        if self.change is Change.FIXED:
            return f"was: {before.verdict.problem}"
        return (before if before.status is Status.BROKEN else run).verdict.problem or self.costs.reason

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
    if run.status.passing and run.verdict.lost:
        return "lost"
    return str(FailureKind.of(run.verdict, run.stage))


def steps_of(case: CaseRecord, sides: Sequence[RunSide]) -> Iterator[RunStep]:
    runs = {(run.variant, run.side): run for run in case.runs}
    groups = [side.group for side in sides]
    for run in case.runs:
        has_neighbour = run.side > 0 and groups[run.side - 1] == groups[run.side]
        if before := runs.get((run.variant, run.side - 1)) if has_neighbour else None:
            difference = run.difference or difference_of_verdicts(before, run)
            change = change_between(before, run, difference)
            yield RunStep(case, before, run, difference, change, change is Change.REGRESSED)
        else:
            alone = groups.count(groups[run.side]) == 1
            yield RunStep(case, None, run, Difference(), None, run.status.faulty and alone, awaits_merge=not alone)
