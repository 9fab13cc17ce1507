"""Grouping failures by cause: the one that `--explain` found, or else what they have in common."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sdkdiff._runs.factors import factor_members, judged_steps, rank_factors
from sdkdiff._runs.run import Run, Step, failure_kind

MOST_DRAWN = 50
_MOST_FACTORS_PER_TOOLCHAIN = 12
_MOST_OPERATORS_NAMED = 4


@dataclass(frozen=True)
class Cause:
    side: int
    title: str
    steps: tuple[Step, ...]
    """The most urgent first."""
    proved: bool


def urgency(step: Step) -> tuple[bool, ...]:
    """New trouble first, then what used to pass. Among equals, a public report is the best one to show."""
    was_right = step.before is not None and step.before.status.passing
    return not step.new_trouble, not step.trouble, not was_right, "thread" not in step.case.tags


def causes(run: Run) -> list[Cause]:
    groups: dict[tuple[int, str, bool], list[Step]] = defaultdict(list)
    for side in range(len(run.header.sides)):
        for step, title, proved in _titled_failures(judged_steps(run.steps, side)):
            groups[side, title, proved].append(step)
    for step in run.troubles:
        if not step.run.status.faulty:  # It is refused now, or is right by itself and still worse than before.
            title = step.explained.cause if step.explained else _symptom_in_model(step)
            groups[step.run.side, title, bool(step.explained)].append(step)
    found = [
        Cause(side, title, tuple(sorted(steps, key=urgency)), proved) for (side, title, proved), steps in groups.items()
    ]
    return sorted(found, key=lambda cause: (urgency(cause.steps[0])[:2], -len(cause.steps), cause.side, cause.title))


def worth_drawing(run: Run) -> list[Step]:
    """The failures to show in detail: one for each cause, then a second for each, and so on."""
    rounds = itertools.zip_longest(*(cause.steps for cause in causes(run)))
    return list(itertools.islice((step for steps in rounds for step in steps if step), MOST_DRAWN))


def _titled_failures(steps: list[Step]) -> Iterator[tuple[Step, str, bool]]:
    failed = {position for position, step in enumerate(steps) if step.run.status.faulty}
    if not failed:
        return
    passed = set(range(len(steps))) - failed
    for position in sorted(failed):
        if explained := steps[position].explained:
            failed.remove(position)
            yield steps[position], explained.cause, True
    members = factor_members(steps)
    for _ in range(_MOST_FACTORS_PER_TOOLCHAIN):
        ranked = rank_factors(members, failed, failed | passed) if failed else []
        shared = next((factor for factor in ranked if factor.telling), None)
        if shared is None:
            break
        for position in sorted(failed & shared.members):
            yield steps[position], f"{steps[position].run.status} with {shared.name}", False
        failed.difference_update(shared.members)
    for position in sorted(failed):
        yield steps[position], _symptom_in_model(steps[position]), False


def _symptom_in_model(step: Step) -> str:
    operators = list(dict.fromkeys(step.case.operators.values()))
    return failure_kind(step.run) + f" in {', '.join(operators)}" * (0 < len(operators) <= _MOST_OPERATORS_NAMED)
