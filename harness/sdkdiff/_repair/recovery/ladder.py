"""Ever larger sets of layers to widen, in the order of the error that each removes for its work, by simulation."""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._cases.sample_set import evenly_spread
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Numerics
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.work import work_of_nodes
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.recovery.goal import Yardstick
from sdkdiff._repair.recovery.sources import Source, sources_of
from sdkdiff._toolchains.profile import Widening
from sdkdiff._verdict import workers

AFFORDABLE = 0.25
"""The share of the work up to which a margin of accuracy is worth having."""

_WEIGHTS = "weights of "
"""Before an output's name, in a sample for the simulation: what its errors are multiplied by."""
_COST_OF_A_NODE = 0.0005
"""As a share of the work. Formats must be converted around it, however little it computes."""
_LONGEST_STRIDE = 0.08
_SIMULATED_WORK = 3e11
"""In multiply-adds: some seconds on one core."""
_FEWEST_RUNS, _MOST_RUNS = 48, 200
_MOST_SAMPLES, _MOST_TO_CALIBRATE_ON = 4, 16
_TIME_FOR_SIMULATIONS = 4


@dataclass(frozen=True)
class Rung:
    nodes: frozenset[str]
    work: float
    error: float
    """What the simulation expects to be left."""


def work_by_label(case: Case) -> dict[str, int]:
    amounts = Counter[str]()
    for node in work_of_nodes(case.model, {name: array.shape for name, array in case.inputs[0].items()}):
        amounts[node.labels[-1]] += node.amount
    return dict(amounts)


def ladder_for(checker: Checker, case: Case, numerics: Numerics, widening: Widening) -> list[Rung]:
    """The last rung is the whole model. Raises CaseError if it cannot be simulated."""
    widens_weights = numerics.precision.weights.coarser_than(widening.to.weights)
    sources = sources_of(ModelFacts(case, checker.reference), widening, widens_weights=widens_weights)
    if not sources:
        return []
    index, amounts = case.model.index, work_by_label(case)
    total = sum(amounts.values()) or 1
    shares = {name: amounts.get(index.labels[position], 0) / total for name, position in index.producer.items()}
    return rungs(sources, _errors(checker, case, sources, numerics, widening, total), shares)


def simulated_error(checker: Checker, case: Case, numerics: Numerics, widening: Widening) -> float:
    """What a correct toolchain does to the outputs, over their variation. Raises CaseError."""
    sources = sources_of(ModelFacts(case, checker.reference), widening, widens_weights=True)
    work = sum(work_by_label(case).values()) or 1
    return math.sqrt(sum(_errors(checker, case, sources, numerics, widening, work, most_runs=2)))


def rungs(sources: Sequence[Source], errors: Sequence[float], shares: Mapping[str, float]) -> list[Rung]:
    """Each halves the squared error of the one before it, or takes a good deal more of the work."""
    steps = list(_greedily(sources, errors, shares))
    kept = steps[:1]
    for step, after in zip(steps[1:], [*steps[2:], None], strict=False):
        last = kept[-1]
        is_a_gain = step.error * math.sqrt(2) < last.error or step.work > last.work + _LONGEST_STRIDE
        if is_a_gain or after is None or step.work <= AFFORDABLE < after.work:
            kept.append(step)
    return kept


def _greedily(sources: Sequence[Source], errors: Sequence[float], shares: Mapping[str, float]) -> Iterator[Rung]:
    wide, left = frozenset[str](), dict(zip(sources, errors, strict=True))

    def worth(source: Source) -> float:
        return left[source] / math.fsum(shares.get(name, 0.0) + _COST_OF_A_NODE for name in source.needs - wide)

    while left:
        wide |= max(left, key=worth).needs
        left = {source: error for source, error in left.items() if not source.needs <= wide}
        yield Rung(wide, math.fsum(shares.get(name, 0.0) for name in wide), math.sqrt(sum(left.values())))


def _errors(
    checker: Checker,
    case: Case,
    sources: Sequence[Source],
    numerics: Numerics,
    widening: Widening,
    work: int,
    most_runs: int = _MOST_RUNS,
) -> list[float]:
    affordable = max(int(_SIMULATED_WORK / work / _FEWEST_RUNS), 1)
    few = case.with_samples(evenly_spread(min(len(case.inputs), _MOST_SAMPLES, affordable), len(case.inputs)))
    few = dataclasses.replace(few, expected=())
    inputs = tuple(
        {**sample, **{_WEIGHTS + name: array for name, array in weights.items()}}
        for sample, weights in zip(few.inputs, Yardstick(checker, few).weights(), strict=True)
    )
    calibration = few.calibration_samples
    numbers = evenly_spread(min(len(calibration), _MOST_TO_CALIBRATE_ON), len(calibration))
    options: dict[str, str | int] = {
        "prefix": _WEIGHTS,
        "places": json.dumps([(source.name, source.is_constants) for source in sources]),
        "numerics": json.dumps(vars(dataclasses.replace(numerics, node_precisions={}))),
        "runs": min(max(int(_SIMULATED_WORK / work / len(inputs)), _FEWEST_RUNS), most_runs),
        "per_channel": int(widening.per_channel),
        "folds": int(widening.folds),
    }
    job = Case(case.name, cpu_form(case.onnx), inputs, tuple(calibration[number] for number in numbers))
    toolchain = workers.own_toolchain("sensitivity", "quantsim/sensitivity.py", options, "linked-onnx")
    outcome = checker.runner.run(toolchain, job, timeout=checker.runner.timeout * _TIME_FOR_SIMULATIONS)
    if outcome.failure:
        raise CaseError(f"its layers cannot be ranked, since the simulation fails: {outcome.failure.message}")
    return [float(error) for error in outcome.outputs[0]["errors"]]
