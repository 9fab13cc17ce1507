"""Trying one model: a quick look that clears most of them, and a thorough one for the rest."""

from dataclasses import dataclass
from enum import StrEnum

from sdkdiff._cases.case import Case
from sdkdiff._check import screening
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import Observation
from sdkdiff._core.status import Status
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import Toolchain


class ModelResult(StrEnum):
    """What came of one model. The values are keys in fuzz.json."""

    CLEAN = "clean"
    REFUSED = "refused"
    FAILS_ON_A = "fails_on_a"
    UNJUDGED = "unjudged"
    UNCONFIRMED = "unconfirmed"
    FAULT = "fault"


@dataclass(frozen=True)
class Suspect:
    variant: Variant
    seen: Observation

    @property
    def case(self) -> Case:
        return self.seen.case

    @property
    def failed(self) -> Checked:
        return self.seen.b

    @property
    def a(self) -> Toolchain | None:
        return _sides(self.variant)[0]

    @property
    def b(self) -> Toolchain:
        return _sides(self.variant)[1]


def screen(checker: Checker, variant: Variant, case: Case) -> Suspect | ModelResult:
    seen = screening.glance(checker, *_sides(variant), case)
    if seen is None:
        return ModelResult.CLEAN
    if screening.is_new_fault(seen):
        return Suspect(variant, seen)
    if Status.BROKEN in (seen.b.status, seen.a and seen.a.status):
        return ModelResult.UNJUDGED
    return ModelResult.FAILS_ON_A if seen.a and seen.a.status.faulty else ModelResult.REFUSED


def confirm(checker: Checker, variant: Variant, case: Case) -> Suspect | None:
    seen = screening.confirmed(checker, *_sides(variant), case)
    return Suspect(variant, seen) if seen else None


def _sides(variant: Variant) -> tuple[Toolchain | None, Toolchain]:
    return variant.sides[0] if len(variant.sides) > 1 else None, variant.sides[-1]
