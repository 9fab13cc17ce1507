"""A comparison in a test runner's terms, for JUnit files and the pytest plug-in alike."""

from enum import Enum, auto

from sdkdiff._runs.run import Step


class Result(Enum):
    PASSED = auto()
    FAILED = auto()
    ERROR = auto()
    EXPECTED_FAILURE = auto()
    SKIPPED = auto()


def result_of(step: Step, strict: bool) -> tuple[Result, str]:
    run = step.run
    message = " -> ".join(side.status for side in step.sides) + f": {step.remark or run.verdict.reason}"
    if step.new_trouble:
        return Result.FAILED, message
    if step.not_judged:
        return Result.ERROR, f"not judged: {message}"
    if strict and step.not_compared:
        return Result.ERROR, f"not really compared: {step.not_compared}"
    if run.listing:
        return Result.EXPECTED_FAILURE, f"known issue: {run.listing.reason} {run.listing.link}".strip()
    if run.status.faulty:
        return Result.EXPECTED_FAILURE, f"failed before too: {message}"
    return (Result.PASSED, "") if run.status.passing or step.difference.settled_by_a else (Result.SKIPPED, message)
