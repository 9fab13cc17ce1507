"""The failure that a command is asked to work on: which variant shows it, and that it repeats."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._check.pair import chosen, survey
from sdkdiff._reduce.reduce import NothingToReduce, replay
from sdkdiff._toolchains.toolchain import Toolchain


@dataclass(frozen=True)
class Target:
    case: Case
    variant: str
    a: Toolchain | None
    failure: Checked
    """B's, confirmed. Its `runs` cover the variants that passed, too."""

    @property
    def b(self) -> Toolchain:
        return self.failure.toolchain


def find_target(checker: Checker, toolchains: Sequence[Toolchain], case: Case, variant: str | None) -> Target:
    """Raises NothingToReduce."""
    surveyed = survey(checker, toolchains, case, variant)
    item = chosen(surveyed)
    if item is None:
        last = next((seen.sides[-1] for seen in surveyed if not seen.sides[-1].status.passing), surveyed[0].sides[-1])
        if not last.status.passing:
            reason = last.verdict.reason.rstrip(".")
            raise NothingToReduce(
                f"{case.name} is {last.status} on {last.toolchain.label}, which is no fault: {reason}."
            )
        swept = f" in any of {len(surveyed)} variants" if len(surveyed) > 1 else ""
        raise NothingToReduce(
            f"{case.name} does not fail on {toolchains[-1].label}{swept}. There is nothing to reduce."
        )
    first = item.sides[-1]
    failure = replay(checker, first.toolchain, case, first)
    runs = failure.runs + sum(seen.sides[-1].runs for seen in surveyed if seen is not item)
    a = item.variant.sides[0] if len(toolchains) > 1 else None
    return Target(case, item.variant.name, a, dataclasses.replace(failure, runs=runs))
