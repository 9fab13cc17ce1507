"""A comparison in a test runner's terms, for JUnit files and the pytest plug-in alike."""

from enum import Enum, auto

from sdkdiff._core.status import Status
from sdkdiff._runs.run import Step


class Result(Enum):
    PASSED = auto()
    FAILED = auto()
    ERROR = auto()
    EXPECTED_FAILURE = auto()
    SKIPPED = auto()


def result_of(step: Step, strict: bool) -> tuple[Result, str]:
    run, sides = step.run, [side for side in (step.before, step.run) if side]
    message = " -> ".join(side.status for side in sides) + f": {step.remark or run.verdict.reason}"
    if step.new_trouble:
        return Result.FAILED, message
    if any(side.status is Status.BROKEN and not side.known for side in sides):
        return Result.ERROR, f"not judged: {message}"
    if strict and any(side.status is Status.INCONCLUSIVE for side in sides):
        return Result.ERROR, message
    if run.known and run.listing:
        return Result.EXPECTED_FAILURE, f"known issue: {run.listing.reason} {run.listing.link}".strip()
    if run.status.faulty:
        return Result.EXPECTED_FAILURE, f"failed before too: {message}"
    return (Result.PASSED, "") if run.status.passing else (Result.SKIPPED, message)
