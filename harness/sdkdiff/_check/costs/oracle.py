"""Answers "is B still dearer than A?" for the searches, about one cost of one case."""

import dataclasses
from collections.abc import Collection, Sequence

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.measure import measure, with_few_samples
from sdkdiff._check.costs.records import Cost, CostComparison, Figure
from sdkdiff._check.costs.statistics import MOST_TRIALS
from sdkdiff._check.observation import Observation, observe
from sdkdiff._core.status import Change, Worse
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import Toolchain

_TRIALS_OF_A_PROBE = 2
"""A search needs the size of a gap, and no proof that there is one."""


class CostOracle:
    """It is about the first cost in `found` that is worse, if any is."""

    def __init__(
        self, checker: Checker, variant: Variant, case: Case, limits: CostLimits, found: CostComparison
    ) -> None:
        self._checker, self.limits = checker, limits
        self.variant, self.case = variant, with_few_samples(case)
        self.a, self.b = variant.sides
        self.reference = checker.reference
        self.found = found
        self.runs = max((figure.trials for figure in self.found.figures), default=1)

    @property
    def figure(self) -> Figure:
        return next(figure for figure in self.found.figures if figure.cost in self.found.worse)

    def ask(self, b: Toolchain | None = None, case: Case | None = None) -> CostComparison:
        """Another B or another model against A, as thoroughly as `compare` would."""
        return self._measured(self.a, b or self.b, case or self.case, MOST_TRIALS)

    def probe(self, case: Case, a: Toolchain | None = None, b: Toolchain | None = None) -> Figure | None:
        """A quick reading. None if a side cannot run the model."""
        return self._measured(a or self.a, b or self.b, case, _TRIALS_OF_A_PROBE).figure(self.figure.cost)

    def observed(self, case: Case, a: Toolchain, b: Toolchain) -> Observation | None:
        """What `compare --measure` sees, if that is this cost regression and no other."""
        seen = observe_costs(self._checker, a, b, case, self.limits, [self.figure.cost])
        return seen if seen.worse == (Worse(self.figure.cost),) else None

    def keeps_values(self, b: Toolchain) -> bool:
        self.runs += 1
        seen = observe(self._checker, self.a, b, self.case)
        return not seen.regressed and not seen.b.outcome.failure

    def _measured(self, a: Toolchain, b: Toolchain, case: Case, trials: int) -> CostComparison:
        found = measure(self._checker.runner, a, b, case, self.limits, costs=[self.figure.cost], most_trials=trials)
        self.runs += max((figure.trials for figure in found.figures), default=1)
        return found


def observe_costs(
    checker: Checker, a: Toolchain, b: Toolchain, case: Case, limits: CostLimits, costs: Collection[Cost]
) -> Observation:
    seen = observe(checker, a, b, case)
    if not _ran_on_both(seen) or seen.difference is None:
        return seen
    found = measure(checker.runner, a, b, case, limits, costs=costs)
    change = Change.REGRESSED if found.worse else seen.change
    return dataclasses.replace(seen, change=change, difference=seen.difference.with_costs(found))


def _ran_on_both(seen: Observation) -> bool:
    return seen.a is not None and not seen.a.outcome.failure and not seen.b.outcome.failure


def look_at_costs(checker: Checker, variants: Sequence[Variant], case: Case, limits: CostLimits) -> CostOracle | None:
    """At the first variant in which a cost regressed, else at the last one measured.

    None if the case regressed in another way, which matters more, or if no variant runs on both sides.
    """
    running = []
    for variant in variants:
        seen = observe(checker, variant.sides[0], variant.sides[-1], case)
        if seen.regressed:
            return None
        if _ran_on_both(seen):
            running.append(variant)
    oracle = None
    for variant in running:
        found = measure(checker.runner, variant.sides[0], variant.sides[-1], case, limits)
        oracle = CostOracle(checker, variant, case, limits, found)
        if found.worse:
            break
    return oracle
