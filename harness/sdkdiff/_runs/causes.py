"""Grouping failures by cause: their known issue, what `--explain` found, or else what they have in common."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sdkdiff._check.failure import COLLAPSED, symptom_of
from sdkdiff._core.status import Status, Worse
from sdkdiff._runs.factors import factor_members, rank_factors
from sdkdiff._runs.run import Run
from sdkdiff._runs.steps import Step
from sdkdiff._verdict.verdict import Symptom

MOST_DRAWN = 50
_MOST_FACTORS_PER_TOOLCHAIN = 12
_MOST_OPERATORS_NAMED = 4
_IN_WORDS: dict[str, str] = {
    Symptom.VALUES: "wrong values",
    COLLAPSED: "a constant output",
    Symptom.SHAPE: "a wrong shape",
    Symptom.TYPE: "a wrong type",
    Symptom.MISSING: "a missing output",
    Symptom.NOT_FINITE: "NaN or Inf",
    Symptom.TASK: "a lower score",
    Status.UNSUPPORTED: "a refusal",
    Status.ERROR: "an error",
    Status.CRASH: "a crash",
    Status.TIMEOUT: "a timeout",
    Status.FLAKY: "a failure that comes and goes",
    Worse.OFFLOAD: "less work on the accelerator",
    Worse.LATENCY: "higher latency",
    Worse.MEMORY: "more memory",
    Worse.COMPILE_TIME: "a slower compile",
    Worse.SIZE: "a larger artefact",
}


class Basis(Enum):
    """What a cause's title rests on."""

    KNOWN_ISSUE = auto()
    EXPLAINED = auto()
    RESEMBLANCE = auto()


@dataclass(frozen=True)
class Cause:
    side: int
    title: str
    basis: Basis
    steps: tuple[Step, ...]
    """The most urgent first."""

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(step.case.name for step in self.steps))


def urgency(step: Step) -> tuple[bool, ...]:
    """New trouble first, then what used to pass. Among equals, a public report is the best one to show."""
    was_right = step.before is not None and step.before.status.passing
    return not step.new_trouble, not step.trouble, not was_right, "thread" not in step.case.tags


def causes(run: Run) -> list[Cause]:
    """Of the run's troubles: the new first, and among those the one that hits most."""
    return _grouped(run, run.troubles)


def worth_drawing(run: Run) -> list[Step]:
    """One trouble for each cause, then a second for each, and so on. Other failures get the room that is left."""
    others = [step for step, _ in run.decided if step.run.shows_a_fault and not step.trouble]
    in_turn = (
        step
        for group in (run.troubles, others)
        for steps in itertools.zip_longest(*(cause.steps for cause in _grouped(run, group)))
        for step in filter(None, steps)
    )
    return list(itertools.islice(in_turn, MOST_DRAWN))


def _grouped(run: Run, steps: Sequence[Step]) -> list[Cause]:
    groups: dict[tuple[int, str, Basis], list[Step]] = defaultdict(list)
    unexplained: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        if listing := step.run.listing:
            groups[step.run.side, listing.reason or _symptom(step), Basis.KNOWN_ISSUE].append(step)
        elif step.explained:
            groups[step.run.side, step.explained.cause, Basis.EXPLAINED].append(step)
        else:
            unexplained[step.run.side].append(step)
    for side, failures in unexplained.items():
        passes = [step for step in run.steps if step.run.side == side and not step.run.faults]
        for step, title in _titled_by_resemblance(failures, passes):
            groups[side, title, Basis.RESEMBLANCE].append(step)
    found = [Cause(*key, tuple(sorted(members, key=urgency))) for key, members in groups.items()]
    return sorted(found, key=lambda cause: (urgency(cause.steps[0])[0], -len(cause.cases), cause.side, cause.title))


def _titled_by_resemblance(failures: list[Step], passes: list[Step]) -> Iterator[tuple[Step, str]]:
    failed = set(range(len(failures)))
    passed = set(range(len(failures), len(failures) + len(passes)))
    members = factor_members([*failures, *passes]) if len(failures) > 1 else {}
    for _ in range(_MOST_FACTORS_PER_TOOLCHAIN):
        ranked = rank_factors(members, failed, failed | passed) if failed else []
        shared = next((factor for factor in ranked if factor.telling), None)
        if shared is None:
            break
        for position in sorted(failed & shared.members):
            yield failures[position], f"{_symptom(failures[position])} with {shared.name}"
        failed.difference_update(shared.members)
    for position in sorted(failed):
        yield failures[position], _symptom(failures[position]) + _place(failures[position])


def _symptom(step: Step) -> str:
    """Of its first fault, which is about values if any is."""
    run, kind = step.run, next((fault.kind for fault in step.run.faults), Worse.VALUES)
    if kind is not Worse.VALUES:
        return _IN_WORDS[kind]
    if run.status.passing and run.verdict.lost and not step.is_already_wrong:
        return "a lost output"
    if run.status.passing or run.status is Status.BROKEN:
        return "more error than on A" if run.status.passing else "other outputs than A's"
    return _IN_WORDS.get(symptom_of(run.verdict) or run.status, run.status) + (f" at {run.stage}" if run.stage else "")


def _place(step: Step) -> str:
    known = step.case.operators
    nodes = next((fault.nodes for fault in step.run.faults if fault.nodes), known)
    operators = list(dict.fromkeys(known[node] for node in nodes if node in known))
    return f" in {', '.join(operators)}" if 0 < len(operators) <= _MOST_OPERATORS_NAMED else ""
