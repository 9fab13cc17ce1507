"""Choosing the variant that explain, bisect, reduce, bundle and repair work on."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import Observation, looked_into, observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.status import Change
from sdkdiff._toolchains.sweeps import Variant


@dataclass(frozen=True)
class Choice:
    variant: Variant
    oracle: Oracle
    """Its runs cover the variants that were passed over, too. There may be no failure for it to be about."""
    variants_tried: int


def choose_variant(checker: Checker, variants: Sequence[Variant], case: Case) -> Choice:
    """The first variant that regressed; else the first in which B is at fault, does not pass, or drifted."""
    seen: list[Observation] = []
    for variant in variants:
        *others, b = variant.sides
        seen.append(observe(checker, others[0] if others else None, b, case))
        if seen[-1].regressed or (seen[-1].fails and not others):
            break
    for number in range(len(seen)):
        if not any(any(_interest(each)) for each in seen):
            seen[number] = looked_into(checker, seen[number])
    best = max(range(len(seen)), key=lambda number: _interest(seen[number]))
    return Choice(variants[best], Oracle(checker, seen[best], sum(each.b.runs for each in seen)), len(seen))


def _interest(seen: Observation) -> tuple[bool, ...]:
    return seen.regressed, seen.fails, not seen.b.status.passing, seen.change is Change.DRIFTED
