"""One word for each model: the least reassuring of what its variants and pairs of toolchains showed."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import IntEnum, auto

from sdkdiff._core.status import Agreement, Change
from sdkdiff._runs.causes import urgency
from sdkdiff._runs.run import Gap, Run, Step


class Rating(IntEnum):
    """The least reassuring first."""

    WORSE = auto()
    BLOCKING = auto()
    """Not compared, in a way that makes the run exit 2."""
    KNOWN = auto()
    NOT_COMPARED = auto()
    FIXED = auto()
    CHANGED = auto()
    IDENTICAL = auto()
    """For a toolchain that stands alone, a pass."""


_IN_A_PAIR = ("worse", "not compared", "worse (known)", "not compared", "fixed", "changed", "identical")
_ALONE = ("fails", "not checked", "fails (known)", "not checked", "", "", "passes")


@dataclass(frozen=True, slots=True)
class Rated:
    """Some steps of one case."""

    rating: Rating
    lead: Step
    """The one that gave the rating."""
    steps: tuple[Step, ...]

    @property
    def word(self) -> str:
        return rating_word(self.rating, self.lead)


def rating_word(rating: Rating, step: Step) -> str:
    return (_IN_A_PAIR if step.before else _ALONE)[rating - 1]


def rating_of(step: Step, strict: bool) -> Rating:
    fails = step.trouble or (step.before is None and step.run.status.faulty)
    if fails and not step.run.known:
        return Rating.WORSE
    if step.not_judged or (strict and step.not_compared):
        return Rating.BLOCKING
    if fails:
        return Rating.KNOWN
    identical = step.difference.outputs is Agreement.IDENTICAL
    # Noise that hides whether A and B are right does not hide that they are the same.
    if step.gap and not (identical and step.gap[0] is Gap.INCONCLUSIVE):
        return Rating.NOT_COMPARED
    if step.before is None or (identical and step.change is Change.SAME):
        return Rating.IDENTICAL
    return Rating.FIXED if step.change is Change.FIXED else Rating.CHANGED


def rated_models(run: Run) -> list[Rated]:
    """The least reassuring first, and among equals the one whose outputs moved furthest."""
    return sorted(_rated_by(run, lambda step: step.case.position), key=lambda each: _order(each.rating, each.lead))


def rated_pairs(run: Run) -> list[Rated]:
    """One for each model and pair of toolchains, or toolchain that stands alone."""
    return _rated_by(run, lambda step: (step.case.position, step.run.side))


def _rated_by(run: Run, key: Callable[[Step], Hashable]) -> list[Rated]:
    groups: dict[Hashable, list[tuple[Rating, Step]]] = defaultdict(list)
    for step in run.tested_steps:
        groups[key(step)].append((rating_of(step, run.header.strict), step))
    return [
        Rated(*min(group, key=lambda item: _order(*item)), tuple(step for _, step in group))
        for group in groups.values()
    ]


def _order(rating: Rating, step: Step) -> tuple[object, ...]:
    return rating, urgency(step) if step.trouble else (), 0 if step.trouble else -(step.difference.size or 0)
