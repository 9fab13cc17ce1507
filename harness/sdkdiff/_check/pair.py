"""Choosing the variant that explain, bisect, reduce and bundle work on."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.change import change_between
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.status import Change
from sdkdiff._toolchains.sweeps import Variant, variants_matching
from sdkdiff._toolchains.toolchain import Toolchain


@dataclass(frozen=True)
class CheckedVariant:
    variant: Variant
    sides: tuple[Checked, ...]

    @property
    def regressed(self) -> bool:
        """With one toolchain: it is at fault against the reference."""
        if len(self.sides) == 1:
            return self.sides[0].status.faulty
        return change_between(self.sides[0], self.sides[-1]) is Change.REGRESSED


def survey(checker: Checker, toolchains: Sequence[Toolchain], case: Case, typed: str | None) -> list[CheckedVariant]:
    """Check the variants that `--variant` allows, in order and unconfirmed, up to the first that regressed."""
    seen = []
    for variant in variants_matching(toolchains, typed):
        seen.append(CheckedVariant(variant, tuple(checker.check(side, case, confirm=False) for side in variant.sides)))
        if seen[-1].regressed:
            break
    return seen


def chosen(surveyed: Sequence[CheckedVariant]) -> CheckedVariant | None:
    """The first variant that regressed, else the first in which the last toolchain is at fault."""
    if surveyed[-1].regressed:
        return surveyed[-1]
    return next((item for item in surveyed if item.sides[-1].status.faulty), None)
