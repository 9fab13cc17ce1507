"""Whether one comparison lets a model ship. The first line, the exit code, JUnit and pytest all follow `decide`."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from sdkdiff._check.worse import OFFLOAD_LIMIT
from sdkdiff._core.status import Agreement, Change, Status, Worse
from sdkdiff._runs.records import EvidenceGap, Listing
from sdkdiff._runs.steps import RunStep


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
        if score.warning:
            yield EvidenceGap.LABELS, score.warning
        elif score.cannot_fail and step.difference.outputs is Agreement.CHANGED:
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
