"""The squared error that rounding at each place alone adds to the outputs, by simulation."""

import dataclasses
import json
from collections.abc import Sequence

from sdkdiff._cases.case import Case
from sdkdiff._cases.sample_set import evenly_spread
from sdkdiff._check.accuracy_goal import Yardstick
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Numerics
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.tflite.lowering import lowered
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._toolchains.profile import Widening
from sdkdiff._verdict import workers

_WEIGHTS = "weights of "
"""Before an output's name, in a sample for the simulation: what its errors are multiplied by."""
_SIMULATED_WORK = 3e11
"""In multiply-adds: some seconds on one core."""
_FEWEST_RUNS, _MOST_RUNS = 48, 200
_MOST_SAMPLES, _MOST_TO_CALIBRATE_ON = 4, 16
_TIME_FOR_SIMULATIONS = 4


def errors_by_place(
    checker: Checker,
    case: Case,
    places: Sequence[tuple[str, bool]],
    numerics: Numerics,
    widening: Widening,
    work: int,
    most_runs: int = _MOST_RUNS,
) -> list[float]:
    """A place is a tensor's name, and whether it stands for its node's constants. Raises CaseError."""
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
        "places": json.dumps(places),
        "numerics": json.dumps(vars(dataclasses.replace(numerics, node_precisions={}))),
        "runs": min(max(int(_SIMULATED_WORK / work / len(inputs)), _FEWEST_RUNS), most_runs),
        "per_channel": int(widening.per_channel),
        "folds": int(widening.folds),
    }
    model = lowered(case.model).model if isinstance(case.model, TfliteModel) else cpu_form(case.onnx)
    job = Case(case.name, model, inputs, tuple(calibration[number] for number in numbers))
    toolchain = workers.own_toolchain("sensitivity", "quantsim/sensitivity.py", options, "linked-onnx")
    outcome = checker.runner.run(toolchain, job, timeout=checker.runner.timeout * _TIME_FOR_SIMULATIONS)
    if outcome.failure:
        raise CaseError(f"its layers cannot be ranked, since the simulation fails: {outcome.failure.message}")
    return [float(error) for error in outcome.outputs[0]["errors"]]
