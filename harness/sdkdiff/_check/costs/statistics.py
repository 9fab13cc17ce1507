"""Whether a cost rose past its limit, from trials that each hold three processes: A, A again, and B.

The process is the unit, since each has its own luck with memory layout, which no number of rounds averages out.
All arithmetic is on logarithms. The noise is pooled from A against itself and from the scatter of B over A.

B is *worse* when its ratio is past the limit and, with the correction for the number of tests, certainly not 1.
Trials go on until the ratio is clearly on one side of the limit, which on a quiet machine takes about two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from sdkdiff._check.costs.records import Standing

MOST_TRIALS = 16
"""Enough to tell 30% from nothing among 200 cases when processes differ by 10%."""
FEWEST_TRIALS_TO_ACCUSE = 4
"""Bursts of load that strike B alone, and alike, do happen three times running."""
_FALSE_ALARMS_PER_RUN = 0.01
_NOISY_COSTS = 3
"""Latency, memory and compile time."""
_RISK_OF_A_MISS = 0.005
"""Of calling a ratio that is exactly at the limit `within`, at each look."""
_RISK_AT_THE_LIMIT = 0.05
_RISK_AT_THE_LIMIT_IN_THE_END = 0.2
"""Of calling a real rise that is exactly at the limit `worse`: at each look, and when no more trials can be had."""
_TRIMMED_SHARE = 0.2
"""From each end, as in Yuen's test: a burst of load spoils a whole trial."""
_LEAST_ERROR = 1e-3
"""Readings that are counted in pages or ticks can all be equal."""


class TrialValues(NamedTuple):
    a: float
    a_again: float
    b: float


@dataclass(frozen=True)
class Estimate:
    a: float
    log_ratio: float
    error: float
    """The standard error of `log_ratio`."""
    degrees_of_freedom: int
    noise: float

    @property
    def b(self) -> float:
        return self.a * math.exp(self.log_ratio)

    def chance_if_ratio_were(self, log_ratio: float) -> float:
        """Of an estimate as high as this one or higher."""
        return student_tail((self.log_ratio - log_ratio) / self.error, self.degrees_of_freedom)


def estimate(trials: Sequence[TrialValues]) -> Estimate:
    cut = int(_TRIMMED_SHARE * len(trials))
    kept = len(trials) - 2 * cut
    middle = sorted(math.log(b / math.sqrt(a * again)) for a, again, b in trials)[cut : cut + kept]
    winsorised = middle + [middle[0], middle[-1]] * cut
    centre = fmean(winsorised)
    apart = sorted(abs(math.log(a / again)) for a, again, _ in trials)
    squares = sum((ratio - centre) ** 2 for ratio in winsorised)
    # B over the mean of two As varies 3/4 as much as one A over the other.
    squares += 0.75 * sum(min(gap, apart[-1 - cut]) ** 2 for gap in apart)
    freedom = 2 * kept - 1
    error = max(math.sqrt(squares / freedom / kept), _LEAST_ERROR)
    typical_a = math.exp(median(math.log(value) for trial in trials for value in (trial.a, trial.a_again)))
    return Estimate(typical_a, fmean(middle), error, freedom, math.expm1(median(apart)))


def decide(trials: Sequence[TrialValues], limit: float, cases_in_run: int, *, last: bool) -> Standing | None:
    """None asks for another trial. `limit` is a ratio above 1."""
    bound, found = math.log(limit), estimate(trials)
    if 1 - found.chance_if_ratio_were(bound) < _RISK_OF_A_MISS:
        return Standing.WITHIN
    looks = MOST_TRIALS - FEWEST_TRIALS_TO_ACCUSE + 1
    beyond_noise = found.chance_if_ratio_were(0) < _FALSE_ALARMS_PER_RUN / (cases_in_run * _NOISY_COSTS * looks)
    past_limit = found.chance_if_ratio_were(bound) < (_RISK_AT_THE_LIMIT_IN_THE_END if last else _RISK_AT_THE_LIMIT)
    if len(trials) >= FEWEST_TRIALS_TO_ACCUSE and beyond_noise and past_limit:
        return Standing.WORSE
    return Standing.UNRESOLVED if last else None


def is_suspect(trials: Sequence[TrialValues], limit: float) -> bool:
    """B is nearer to the limit than to A."""
    return estimate(trials).log_ratio > math.log(limit) / 2


def student_tail(t: float, freedom: int) -> float:
    """P(T > t) for an odd number of degrees of freedom: Abramowitz and Stegun, 26.7.3."""
    angle = math.atan(t / math.sqrt(freedom))
    term, series = math.cos(angle), 0.0
    for power in range(1, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 0.5 - (angle + math.sin(angle) * series) / math.pi
