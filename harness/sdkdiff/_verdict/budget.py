"""The noise budget: how far a correct toolchain of some precision could be off, on one model and its inputs."""

import dataclasses
import json
import math
import weakref
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest
from sdkdiff._core.numerics import NumberFormat, Numerics, Precision
from sdkdiff._core.progress import stage
from sdkdiff._core.threads import Once
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.tflite.lowering import lowered
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._graph.value_types import uses_bfloat16
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict import workers
from sdkdiff._verdict.noise import Effort, Noise
from sdkdiff._verdict.precisions import RELATIVE_NOISE
from sdkdiff._verdict.statistics import Target

_TIME_FOR_SIMULATIONS = 10
"""As a multiple of the time that a toolchain gets for one compile and its runs."""
_LARGEST_IN_DEVIATIONS = 4
"""The largest of some ten thousand normal errors."""

_AS_GOOD_AS_EXACT = 16
_STEPS_OF_AN_INTEGER_KERNEL = 3.0
"""Rounding to a grid so coarse moves a result by up to two codes, as a kernel's tables and short multipliers do."""

Budget = Mapping[str, Noise]
"""By output name."""


class NoBudget(Exception):
    """The fake-quantised model cannot be run."""


class Budgets:
    """Works budgets out and keeps them. Toolchains and variants that declare the same numerics share one."""

    def __init__(self, runner: Runner, cache: Cache) -> None:
        self._runner = runner
        self._cache = cache
        self._known: weakref.WeakKeyDictionary[Case, Once[Budget | str]] = weakref.WeakKeyDictionary()

    def of(self, case: Case, numerics: Numerics, effort: Effort, only: Sequence[str] = ()) -> Budget:
        """Of all outputs, or `only` of some. Raises NoBudget."""
        numerics = _essentials(case, numerics)
        outputs = [name for name in case.model.output_names if name in only or not only]
        settings = _settings(case, numerics, effort, outputs)
        work_out = partial(self._work_out, case, outputs, settings, uses_encodings=numerics.uses_encodings)
        budget = self._known.setdefault(case, Once()).get(tuple(settings.values()), work_out)
        if isinstance(budget, str):
            raise NoBudget(budget)
        return budget

    def forget(self, case: Case, numerics: Numerics, effort: Effort) -> None:
        """That of all outputs, which takes as much memory as they do."""
        settings = _settings(case, _essentials(case, numerics), effort, case.model.output_names)
        self._known.setdefault(case, Once()).forget(tuple(settings.values()))

    def _work_out(
        self, case: Case, outputs: Sequence[str], settings: Mapping[str, str | int], *, uses_encodings: bool
    ) -> Budget | str:
        if not outputs:
            return {}
        if uses_bfloat16(case.model):
            return "the model holds bfloat16 tensors, for which onnxruntime has few kernels"
        key = digest("budget", workers.identity(), case.run_digest, settings) if self._cache.enabled else ""
        if isinstance(case.model, TfliteModel):
            case, uses_encodings = _in_onnx(case, case.model), True
            if not (outputs := [name for name in outputs if name in case.model.output_names]):  # Others are guessed.
                return "the model has an operator that sdkdiff cannot simulate"
            settings = {**settings, "outputs": json.dumps(outputs)}
        rows = self._cache.get(key)
        if rows is None:
            encodings = case.encodings if uses_encodings else {}
            job = Case(case.name, cpu_form(case.onnx), case.inputs, case.calibration, encodings=encodings)
            toolchain = workers.own_toolchain("quantsim", "quantsim/driver.py", settings, "linked-onnx")
            with stage(f"{case.name}: simulating the noise of a correct toolchain"):
                outcome = self._runner.run(toolchain, job, timeout=self._runner.timeout * _TIME_FOR_SIMULATIONS)
            if outcome.failure:
                return f"the fake-quantised model cannot be run: {outcome.failure.message}"
            rows = list(outcome.outputs)
            self._cache.put(key, rows)
        return dict(zip(outputs, map(Noise.from_arrays, rows), strict=True))


def _in_onnx(case: Case, model: TfliteModel) -> Case:
    """A quantised model brings its scales, so a toolchain has no say in them but only in how each result is rounded."""
    found, bits = lowered(model), model.precision.activations.bits
    encodings = dict.fromkeys(found.exact, Encoding(_AS_GOOD_AS_EXACT))
    for result, codes in found.results.items():
        step = model.quantisations[codes].scales[0] * _STEPS_OF_AN_INTEGER_KERNEL
        encodings[result] = Encoding(bits, (step,), (2 ** (bits - 1),))
    return Case(case.name, found.model, case.inputs, case.calibration, encodings=encodings)


def _settings(case: Case, numerics: Numerics, effort: Effort, outputs: Sequence[str]) -> dict[str, str | int]:
    return {
        "numerics": json.dumps(vars(numerics)),
        "outputs": json.dumps(outputs),
        "effort": effort.value,
        "ordinary": case.ordinary,
    }


def _essentials(case: Case, numerics: Numerics) -> Numerics:
    """The same declaration without what makes no difference to this case, so that more runs share a budget."""
    others = {node: own for node, own in sorted(numerics.node_precisions.items()) if own is not numerics.precision}
    if not any(precision.is_quantised for precision in (numerics.precision, *others.values())):
        return Numerics(numerics.precision, others)
    frames = numerics.calibration_frames
    return dataclasses.replace(
        numerics,
        node_precisions=others,
        calibration_frames=frames if frames and frames < len(case.calibration_samples) else None,
        uses_encodings=numerics.uses_encodings and bool(case.encodings),
    )


def estimated_noise(target: Target, precision: Precision, nodes: int) -> Noise:
    """For a model that cannot be simulated: as if the input, and each node's weights and result, cost it a step."""
    spread = np.zeros(target.size, np.float32)
    dtype = target.arrays[0].dtype
    are_codes = precision.is_fixed_point and dtype.kind in "iu" and 8 * dtype.itemsize <= precision.activations.bits
    if not (target.is_float or are_codes):
        return Noise({"changed": 0.0}, spread, labels=True)
    variance = (nodes + 1) * _step(precision.activations) ** 2 / 12 + nodes * _step(precision.weights) ** 2 / 12
    rms = target.largest * math.sqrt(variance)
    spread += _LARGEST_IN_DEVIATIONS * rms
    worst, step = {"largest": _LARGEST_IN_DEVIATIONS * rms, "RMS": rms}, float(are_codes)
    return Noise(worst, spread, step=step, coarsest_step=step, quantised=precision.is_quantised)


def _step(number_format: NumberFormat) -> float:
    """As a share of the largest value, where the range is twice what that needs."""
    return 2.0 ** (2 - number_format.bits) if number_format.is_fixed_point else 2 * RELATIVE_NOISE[number_format]
