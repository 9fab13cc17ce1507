"""What failures have in common: how strongly each option, bit width, operator and placement goes with failing."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

from sdkdiff._runs.steps import Step

_FACTORS_TO_COMBINE = 8
_GAIN_FOR_A_PAIR = 0.05
_TELLING_CORRELATION = 0.4
# Among equals, a statement about how the model ran says the most.
_KINDS = ("placement", "option", "precision", "operator", "combination")


@dataclass(frozen=True)
class Factor:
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
    def telling(self) -> bool:
        """Strong enough to point at. Any one failure correlates with whatever is peculiar to its case."""
        return self.failed_with > 1 and self.correlation >= _TELLING_CORRELATION


def judged_steps(steps: Sequence[Step], side: int) -> list[Step]:
    return [step for step in steps if step.run.side == side and (step.run.status.passing or step.run.status.faulty)]


def factor_members(steps: Sequence[Step]) -> dict[tuple[str, str], set[int]]:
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
