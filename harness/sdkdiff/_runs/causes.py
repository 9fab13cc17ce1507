"""Grouping failures by cause: their known issue, what `--explain` found, or else what they have in common."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto

from sdkdiff._check.failure import COLLAPSED, symptom_of
from sdkdiff._core.status import Status, Worse
from sdkdiff._runs.decision import RunStep, case_names
from sdkdiff._runs.run import Run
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
_FACTORS_TO_COMBINE = 8
_GAIN_FOR_A_PAIR = 0.05
_TELLING_CORRELATION = 0.4
# Among equals, a statement about how the model ran says the most.
_KINDS = ("placement", "option", "precision", "operator", "combination")


class Basis(Enum):
    """What a cause's title rests on."""

    KNOWN_ISSUE = auto()
    EXPLAINED = auto()
    RESEMBLANCE = auto()


@dataclass(frozen=True)
class CauseGroup:
    side: int
    title: str
    basis: Basis
    steps: tuple[RunStep, ...]
    """The most urgent first."""

    @property
    def cases(self) -> list[str]:
        return case_names(self.steps)


def urgency(step: RunStep) -> tuple[bool, ...]:
    """New trouble first, then what used to pass. Among equals, a public report is the best one to show."""
    was_right = step.before is not None and step.before.status.passing
    return not step.new_trouble, not step.trouble, not was_right, "thread" not in step.case.tags


def causes(run: Run) -> list[CauseGroup]:
    """Of the run's troubles: the new first, and among those the one that hits most."""
    return _grouped(run, run.troubles)


def worth_drawing(run: Run) -> list[RunStep]:
    """One trouble for each cause, then a second for each, and so on. Other failures get the room that is left."""
    others = [step for step, _ in run.decided if step.run.shows_a_fault and not step.trouble]
    in_turn = (
        step
        for group in (run.troubles, others)
        for steps in itertools.zip_longest(*(cause.steps for cause in _grouped(run, group)))
        for step in filter(None, steps)
    )
    return list(itertools.islice(in_turn, MOST_DRAWN))


def _grouped(run: Run, steps: Sequence[RunStep]) -> list[CauseGroup]:
    groups: dict[tuple[int, str, Basis], list[RunStep]] = defaultdict(list)
    unexplained: dict[int, list[RunStep]] = defaultdict(list)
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
    found = [CauseGroup(*key, tuple(sorted(members, key=urgency))) for key, members in groups.items()]
    return sorted(found, key=lambda cause: (urgency(cause.steps[0])[0], -len(cause.cases), cause.side, cause.title))


def _titled_by_resemblance(failures: list[RunStep], passes: list[RunStep]) -> Iterator[tuple[RunStep, str]]:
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


def _symptom(step: RunStep) -> str:
    """Of its first fault, which is about values if any is."""
    run, kind = step.run, next((fault.kind for fault in step.run.faults), Worse.VALUES)
    if kind is not Worse.VALUES:
        return _IN_WORDS[kind]
    if step.difference.steps and step.difference.steps.needs_steps:
        return "an error that builds up over steps"
    if run.status.passing and run.verdict.lost and not step.is_already_wrong:
        return "a lost output"
    if run.status.passing or run.status is Status.BROKEN:
        return "more error than on A" if run.status.passing else "other outputs than A's"
    return _IN_WORDS.get(symptom_of(run.verdict) or run.status, run.status) + (f" at {run.stage}" if run.stage else "")


def _place(step: RunStep) -> str:
    known = step.case.operators
    nodes = next((fault.nodes for fault in step.run.faults if fault.nodes), known)
    operators = list(dict.fromkeys(known[node] for node in nodes if node in known))
    return f" in {', '.join(operators)}" if 0 < len(operators) <= _MOST_OPERATORS_NAMED else ""


@dataclass(frozen=True)
class Factor:
    """An option, bit width, operator or placement, and how strongly it goes with failing."""

    name: str
    kind: str
    members: Set[int]
    """Positions in the steps that were analysed."""
    failed_with: int
    failed_without: int
    runs_without: int
    correlation: float
    """The phi coefficient: 1 if exactly the runs with the factor fail, 0 if it makes no difference."""

    @property
    def runs_with(self) -> int:
        return len(self.members)

    @property
    def telling(self) -> bool:
        """Strong enough to point at. Any one failure correlates with whatever is peculiar to its case."""
        return self.failed_with > 1 and self.correlation >= _TELLING_CORRELATION


def judged_steps(steps: Sequence[RunStep], side: int) -> list[RunStep]:
    return [step for step in steps if step.run.side == side and (step.run.status.passing or step.run.status.faulty)]


def factor_members(steps: Sequence[RunStep]) -> dict[tuple[str, str], set[int]]:
    members = defaultdict(set)
    for position, step in enumerate(steps):
        run, operators = step.run, step.case.operators
        factors = [("placement", fact) for fact in run.facts]
        factors += [("option", f"{key}={value}") for key, value in run.options.items()]
        factors.append(("precision", f"precision {run.precision}"))
        factors += [("operator", operator) for operator in operators.values()]
        factors += [
            ("operator", f"{operators[node]} on {place.core}")
            for node, place in run.placement.items()
            if node in operators
        ]
        for factor in factors:
            members[factor].add(position)
    return members


def rank_factors(members: dict[tuple[str, str], set[int]], failed: Set[int], among: Set[int]) -> list[Factor]:
    """The factors that vary `among` these runs, strongest first, led by a pair if that explains clearly more."""

    def measured(kind: str, name: str, runs: Set[int]) -> Factor:
        hits, with_it, without = len(runs & failed), len(runs), len(among) - len(runs)
        spread = math.sqrt(with_it * without * len(failed) * (len(among) - len(failed)))
        phi = (hits * len(among) - with_it * len(failed)) / spread if spread else 0.0
        return Factor(name, kind, runs, hits, len(failed) - hits, without, phi)

    def strength(factor: Factor) -> tuple[float, int, int, str]:
        return -round(factor.correlation, 9), _KINDS.index(factor.kind), len(factor.name), factor.name

    varying = ((key, runs & among) for key, runs in members.items())
    singles = sorted((measured(*key, runs) for key, runs in varying if 0 < len(runs) < len(among)), key=strength)
    options = [factor.members for factor in singles if factor.kind == "option"]
    singles = [factor for factor in singles if factor.kind != "precision" or factor.members not in options]
    rising = [factor for factor in singles if factor.correlation > 0]
    facts = [factor for factor in rising if factor.kind == "placement"][:_FACTORS_TO_COMBINE]
    # One fault can be reached in two ways, such as at a model's input and at an inner border.
    either = [
        measured("placement", f"({first.name} or {second.name})", first.members | second.members)
        for first, second in itertools.combinations(facts, 2)
    ]
    leaders = [factor for factor in rising if factor.kind != "placement"][:_FACTORS_TO_COMBINE]
    pairs = [
        measured("combination", f"{first.name} and {second.name}", first.members & second.members)
        for first, second in [*itertools.product(leaders, facts + either), *itertools.combinations(leaders, 2)]
    ]
    best = max(pairs, key=lambda pair: round(pair.correlation, 9), default=None)
    return [best, *singles] if best and best.correlation > singles[0].correlation + _GAIN_FOR_A_PAIR else singles
