"""Ever larger sets of layers to widen, in the order of the error that each removes for its work, by simulation."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.offload import work_of
from sdkdiff._check.sensitivity import errors_by_place
from sdkdiff._core.numerics import Numerics
from sdkdiff._repair.recovery.sources import RoundingSource, sources_of
from sdkdiff._toolchains.profile import Widening

AFFORDABLE = 0.25
"""The share of the work up to which a margin of accuracy is worth having."""

_COST_OF_A_NODE = 0.0005
"""As a share of the work. Formats must be converted around it, however little it computes."""
_LONGEST_STRIDE = 0.08


@dataclass(frozen=True)
class Rung:
    nodes: frozenset[str]
    work: float
    error: float
    """What the simulation expects to be left."""


def work_by_label(case: Case) -> dict[str, int]:
    amounts = Counter[str]()
    for node in work_of(case):
        amounts[node.labels[-1]] += node.amount
    return dict(amounts)


def ladder_for(checker: Checker, case: Case, numerics: Numerics, widening: Widening) -> list[Rung]:
    """The last rung is the whole model. Raises CaseError if it cannot be simulated."""
    widens_weights = numerics.precision.weights.coarser_than(widening.to.weights)
    sources = sources_of(case, checker.reference, widening, widens_weights=widens_weights)
    if not sources:
        return []
    index, amounts = case.model.index, work_by_label(case)
    total = sum(amounts.values()) or 1
    shares = {name: amounts.get(index.labels[position], 0) / total for name, position in index.producer.items()}
    return rungs(sources, errors_by_place(checker, case, _places(sources), numerics, widening, total), shares)


def simulated_error(checker: Checker, case: Case, numerics: Numerics, widening: Widening) -> float:
    """What a correct toolchain does to the outputs, over their variation. Raises CaseError."""
    sources = sources_of(case, checker.reference, widening, widens_weights=True)
    work = sum(work_by_label(case).values()) or 1
    return math.sqrt(sum(errors_by_place(checker, case, _places(sources), numerics, widening, work, most_runs=2)))


def rungs(sources: Sequence[RoundingSource], errors: Sequence[float], shares: Mapping[str, float]) -> list[Rung]:
    """Each halves the squared error of the one before it, or takes a good deal more of the work."""
    steps = list(_greedily(sources, errors, shares))
    kept = steps[:1]
    for step, after in zip(steps[1:], [*steps[2:], None], strict=False):
        last = kept[-1]
        is_a_gain = step.error * math.sqrt(2) < last.error or step.work > last.work + _LONGEST_STRIDE
        if is_a_gain or after is None or step.work <= AFFORDABLE < after.work:
            kept.append(step)
    return kept


def _greedily(
    sources: Sequence[RoundingSource], errors: Sequence[float], shares: Mapping[str, float]
) -> Iterator[Rung]:
    wide, left = frozenset[str](), dict(zip(sources, errors, strict=True))

    def worth(source: RoundingSource) -> float:
        return left[source] / math.fsum(shares.get(name, 0.0) + _COST_OF_A_NODE for name in source.needs - wide)

    while left:
        wide |= max(left, key=worth).needs
        left = {source: error for source, error in left.items() if not source.needs <= wide}
        yield Rung(wide, math.fsum(shares.get(name, 0.0) for name in wide), math.sqrt(sum(left.values())))


def _places(sources: Sequence[RoundingSource]) -> list[tuple[str, bool]]:
    return [(source.name, source.is_constants) for source in sources]
