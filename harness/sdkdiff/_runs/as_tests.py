"""A decision in a test runner's terms, for JUnit files and the pytest plug-in alike."""

from enum import Enum, auto

from sdkdiff._runs.decision import Decision, Rating
from sdkdiff._runs.steps import Step


class Result(Enum):
    PASSED = auto()
    FAILED = auto()
    ERROR = auto()
    EXPECTED_FAILURE = auto()
    SKIPPED = auto()


def result_of(step: Step, decision: Decision) -> tuple[Result, str]:
    """A failure is what exits 1, and an error what exits 2."""
    rating, cause = decision.rating, step.run.root_cause
    message = " -> ".join(side.status for side in step.sides) + f": {decision.reason}"
    if rating is Rating.WORSE:
        return Result.FAILED, message
    if rating is Rating.UNTOLD:
        return Result.ERROR, f"cannot tell: {message}"
    if rating is Rating.WRONG:
        return Result.ERROR, f"already wrong: {message}" + (f"; {cause.text}" if cause else "")
    if listing := decision.listing:
        return Result.EXPECTED_FAILURE, f"known issue: {listing.reason} {listing.link}".strip()
    if rating is Rating.APART:
        return (Result.EXPECTED_FAILURE if step.run.status.faulty else Result.SKIPPED), message
    return Result.PASSED, ""
