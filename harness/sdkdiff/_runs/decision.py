"""One run beside the run before it: what the upgrade did to a case, and whether that lets the model ship.

The first line, the exit code, JUnit and pytest all follow `decide`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from sdkdiff._check.costs.records import CostComparison
from sdkdiff._check.difference import Difference
from sdkdiff._check.failure import FailureKind
from sdkdiff._check.settle import change_between, moved_nodes
from sdkdiff._check.worse import OFFLOAD_LIMIT
from sdkdiff._core.status import Agreement, Change, Status, Worse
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


def case_names(steps: Iterable[RunStep]) -> list[str]:
    return list(dict.fromkeys(step.case.name for step in steps))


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


class Rating(IntEnum):
    """The least reassuring first."""

    WORSE = auto()
    """For a toolchain that stands alone, a fault."""
    UNTOLD = auto()
    WRONG = auto()
    """B is no worse, and yet the model fails or is lost."""
    KNOWN_WORSE = auto()
    KNOWN_UNTOLD = auto()
    KNOWN_WRONG = auto()
    FIXED = auto()
    CHANGED = auto()
    IDENTICAL = auto()
    """For a toolchain that stands alone, a pass."""
    APART = auto()
    """A built-in case that is beyond both sides. It does not count: the corpus is wider than any SDK on purpose."""

    @property
    def blocks(self) -> bool:
        return self <= Rating.WRONG

    @property
    def is_known(self) -> bool:
        return Rating.KNOWN_WORSE <= self <= Rating.KNOWN_WRONG


@dataclass(frozen=True, slots=True)
class Decision:
    rating: Rating
    reason: str = ""
    gap: EvidenceGap | None = None
    listing: Listing | None = None
    """The known issue that covers it."""


def decide(step: RunStep) -> Decision:
    """Three questions, in order: is B worse than A, is any evidence missing, and is the build any good?

    A status only says whom to blame, so one that is `inconclusive` decides nothing.
    """
    run, is_builtin = step.run, step.case.builtin
    if step.awaits_merge:
        return Decision(Rating.IDENTICAL if run.verdict.is_right else Rating.APART, run.verdict.problem)
    found = []
    if step.trouble:
        found.append(Decision(Rating.KNOWN_WORSE if run.known else Rating.WORSE, step.remark, listing=run.listing))
    for gap, reason in gaps(step):
        listing = step.listing_of_gap(gap)
        # An outage, or a cost that was asked for, is no matter of how wide the corpus is.
        if is_builtin and (listing or not (gap is EvidenceGap.COST or step.broken_side)):
            found.append(Decision(Rating.APART, reason, gap, listing))
        else:
            found.append(Decision(Rating.KNOWN_UNTOLD if listing else Rating.UNTOLD, reason, gap, listing))
    if step.is_already_wrong:
        listing = step.listing_of_lost if run.status.passing else run.listing
        rating = Rating.APART if is_builtin else Rating.KNOWN_WRONG if listing else Rating.WRONG
        found.append(Decision(rating, run.verdict.problem, listing=listing))
    if found:
        return min(found, key=lambda each: each.rating)
    if step.before is None or (step.change is Change.SAME and step.difference.outputs is Agreement.IDENTICAL):
        return Decision(Rating.IDENTICAL, step.remark)
    return Decision(Rating.FIXED if step.change is Change.FIXED else Rating.CHANGED, step.remark)


def gaps(step: RunStep) -> Iterator[tuple[EvidenceGap, str]]:
    """The evidence that is missing, with the reasons."""
    before, run, costs, score = step.before, step.run, step.costs, step.difference.score
    if broken := step.broken_side:
        yield EvidenceGap.RESULT, broken.verdict.reason or "it is broken"
    elif before is None and run.status is Status.UNSUPPORTED:
        yield EvidenceGap.RESULT, f"it is refused: {run.verdict.reason}"
    elif unrun := next((side for side in step.sides if side.status.passing and not side.gave_outputs), None):
        yield EvidenceGap.RESULT, unrun.verdict.reason
    elif before and before.verdict.sometimes_passes and not step.difference.held_to_a_good_run:
        yield EvidenceGap.RESULT, f"A has no whole run to hold B to, so run it again: {before.verdict.reason}"

    for side in step.sides:
        if side.reproduction and not side.reproduction.holds:
            why = "; ".join((side.reproduction.text, *step.case.not_replayed))
            yield EvidenceGap.RECORDING, f"on the recorded release it is not your build, so record it again: {why}"
    if step.case.not_replayed and not any(each.reproduction for each in step.case.runs):
        why = f"{'; '.join(step.case.not_replayed)}; and {step.case.unproved}"
        yield EvidenceGap.RECORDING, f"nothing shows that it is your build: {why}"

    if run.offload and run.offload.accelerator_idle and Worse.OFFLOAD not in step.difference.worse:
        yield EvidenceGap.OFFLOAD, f"only {run.offload.share:.0%} of its work ran on the accelerator"
    if before and step.gave_outputs and before.setup.sdk == run.setup.sdk != "":
        said_a, said_b = (1 - side.offload.unplaced if side.offload else -1 for side in (before, run))
        if before.offload and before.offload.share and said_b < said_a - OFFLOAD_LIMIT:
            yield EvidenceGap.PLACEMENT, "A says where its nodes ran and B does not, so B may have left the accelerator"
        elif run.offload and run.offload.share + run.offload.denied < 1 - OFFLOAD_LIMIT and not before.offload:
            yield EvidenceGap.PLACEMENT, "B says where its nodes ran and A does not, so B may have left the accelerator"

    # A score that is lost shows that the labels suit the float model.
    if score and not score.regressed and score.metric not in run.verdict.lost:
        # Then it is the build that gets too few items right, and more labels would not help.
        is_ruined = run.verdict.lost and 2 * score.score_a < (step.case.float_score or 0)
        if score.warning:
            yield EvidenceGap.LABELS, score.warning
        elif score.cannot_fail and step.difference.outputs is Agreement.CHANGED and not is_ruined:
            yield EvidenceGap.LABELS, score.cannot_fail

    if costs.failure or costs.unresolved:
        yield EvidenceGap.COST, costs.failure or costs.reason
    elif step.difference.costs and not costs.figures:
        yield EvidenceGap.COST, "no cost could be measured"


class ResultAsTest(Enum):
    PASSED = auto()
    FAILED = auto()
    ERROR = auto()
    EXPECTED_FAILURE = auto()
    SKIPPED = auto()


def result_of(step: RunStep, decision: Decision) -> tuple[ResultAsTest, str]:
    """In a test runner's terms, for JUnit and pytest alike. A failure is what exits 1, and an error what exits 2."""
    rating, cause = decision.rating, step.run.root_cause
    message = " -> ".join(side.status for side in step.sides) + f": {decision.reason}"
    if rating is Rating.WORSE:
        return ResultAsTest.FAILED, message
    if rating is Rating.UNTOLD:
        return ResultAsTest.ERROR, f"cannot tell: {message}"
    if rating is Rating.WRONG:
        return ResultAsTest.ERROR, f"already wrong: {message}" + (f"; {cause.text}" if cause else "")
    if listing := decision.listing:
        return ResultAsTest.EXPECTED_FAILURE, f"known issue: {listing.reason} {listing.link}".strip()
    if rating is Rating.APART:
        return (ResultAsTest.EXPECTED_FAILURE if step.run.status.faulty else ResultAsTest.SKIPPED), message
    return ResultAsTest.PASSED, ""
