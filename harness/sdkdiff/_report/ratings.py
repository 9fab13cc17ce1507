"""One word for each model: the least reassuring of what its variants and pairs of toolchains showed."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from sdkdiff._runs.causes import urgency
from sdkdiff._runs.decision import Decision, Rating
from sdkdiff._runs.run import Run
from sdkdiff._runs.steps import Step

_WORDS = {
    Rating.WORSE: ("worse", "fails"),
    Rating.UNTOLD: ("not compared", "not checked"),
    Rating.WRONG: ("already wrong", "lost"),
    Rating.KNOWN_WORSE: ("worse (known)", "fails (known)"),
    Rating.KNOWN_UNTOLD: ("not compared (known)", "not checked (known)"),
    Rating.KNOWN_WRONG: ("already wrong (known)", "lost (known)"),
    Rating.FIXED: ("fixed", ""),
    Rating.CHANGED: ("changed", ""),
    Rating.IDENTICAL: ("identical", "passes"),
    Rating.APART: ("beyond both", "beyond it"),
}
"""In a pair, and for a toolchain that stands alone."""


@dataclass(frozen=True, slots=True)
class Rated:
    """Some steps of one case."""

    lead: Step
    decision: Decision
    """The lead's, which is the least reassuring."""
    decided: tuple[tuple[Step, Decision], ...]

    @property
    def rating(self) -> Rating:
        return self.decision.rating

    @property
    def word(self) -> str:
        return rating_word(self.rating, self.lead)


def rating_word(rating: Rating, step: Step) -> str:
    return _WORDS[rating][step.before is None]


def rated_models(run: Run) -> list[Rated]:
    """The least reassuring first, and among equals the one whose outputs moved furthest."""
    return sorted(_rated_by(run, lambda step: step.case.position), key=lambda each: _order(each.lead, each.decision))


def rated_pairs(run: Run) -> list[Rated]:
    """One for each model and pair of toolchains, or toolchain that stands alone."""
    return _rated_by(run, lambda step: (step.case.position, step.run.side))


def _rated_by(run: Run, key: Callable[[Step], Hashable]) -> list[Rated]:
    groups: dict[Hashable, list[tuple[Step, Decision]]] = defaultdict(list)
    for step, decision in run.decided:
        groups[key(step)].append((step, decision))
    return [Rated(*min(group, key=lambda item: _order(*item)), tuple(group)) for group in groups.values()]


def _order(step: Step, decision: Decision) -> tuple[object, ...]:
    return decision.rating, urgency(step) if step.trouble else (), 0 if step.trouble else -(step.difference.size or 0)
