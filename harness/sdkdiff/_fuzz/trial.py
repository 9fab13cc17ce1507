"""Trying one model: a quick look that clears most of them, and a thorough one for the rest."""

from dataclasses import dataclass
from enum import StrEnum

from sdkdiff._cases.case import Case
from sdkdiff._check.change import change_between
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Change, Status
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import Toolchain

_STEADY_RUNS = 2
_STEADY_RUNS_AGAINST_FLAKY = 12


class Result(StrEnum):
    """What came of one model. The values are keys in fuzz.json."""

    CLEAN = "clean"
    REFUSED = "refused"
    FAILS_ON_A = "fails_on_a"
    UNJUDGED = "unjudged"
    UNCONFIRMED = "unconfirmed"
    FAULT = "fault"


@dataclass(frozen=True)
class Suspect:
    case: Case
    variant: Variant
    failed: Checked

    @property
    def a(self) -> Toolchain | None:
        return self.variant.sides[0] if len(self.variant.sides) > 1 else None

    @property
    def b(self) -> Toolchain:
        return self.variant.sides[-1]


def screen(checker: Checker, variant: Variant, case: Case) -> Suspect | Result:
    """One run on each side. If they give the same bits neither is worse, and the reference is not needed."""
    *others, b = variant.sides
    before = checker.runner.run(others[0], case) if others else None
    after = checker.runner.run(b, case)
    if before and before.failure and before.failure.status.faulty:
        return Result.FAILS_ON_A
    if before and not before.failure and not after.failure and _same(before, after):
        return Result.CLEAN
    failed = Checked(b, after, checker.judge.judge(case, after))
    if failed.status.passing:
        return Result.CLEAN
    trusted = Checked(others[0], before, checker.judge.judge(case, before)) if before else None
    if _at_fault(trusted, failed):
        return Suspect(case, variant, failed)
    if Status.BROKEN in (failed.status, trusted and trusted.status):
        return Result.UNJUDGED
    return Result.FAILS_ON_A if trusted and trusted.status.faulty else Result.REFUSED


def confirm(checker: Checker, variant: Variant, case: Case) -> Suspect | None:
    """Judge it just as `compare` would, and then make sure that A did not merely get lucky."""
    *others, b = variant.sides
    failed = checker.check(b, case)
    trusted = checker.check(others[0], case) if others and not failed.status.passing else None
    if not _at_fault(trusted, failed):
        return None
    if trusted and trusted.status.passing:
        for _ in range(_STEADY_RUNS_AGAINST_FLAKY if failed.status is Status.FLAKY else _STEADY_RUNS):
            again = checker.runner.run(trusted.toolchain, case, fresh=True)
            if again.failure or not (_same(again, trusted.outcome) or checker.judge.judge(case, again).status.passing):
                return None
    return Suspect(case, variant, failed)


def _at_fault(trusted: Checked | None, failed: Checked) -> bool:
    return change_between(trusted, failed) is Change.REGRESSED if trusted else failed.status.faulty


def _same(first: Outcome, second: Outcome) -> bool:
    """At another precision the same bits are held to another budget."""
    return first.numerics == second.numerics and digest(first.outputs) == digest(second.outputs)
