"""The noise budget: how far a correct toolchain of some precision could be off, on one model and its inputs."""

import dataclasses
import json
import math
import weakref
from collections.abc import Mapping

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict import workers
from sdkdiff._verdict.noise import Noise
from sdkdiff._verdict.precisions import BITS, FLOAT_NOISE, coarsest_of
from sdkdiff._verdict.statistics import Target

_TIME_FOR_TWINS = 10
"""As a multiple of the time that a toolchain gets for one compile and its runs."""

Budget = Mapping[str, Noise]
"""By output name."""


class NoBudget(Exception):
    """The twins cannot be run."""


class Budgets:
    """Works budgets out and keeps them. Toolchains and variants that declare the same numerics share one."""

    def __init__(self, runner: Runner, cache: Cache) -> None:
        self._runner = runner
        self._cache = cache
        self._known: weakref.WeakKeyDictionary[Case, dict[str, Budget | str]] = weakref.WeakKeyDictionary()

    def of(self, case: Case, numerics: Numerics, *, thorough: bool = False) -> Budget:
        """A few twins clear most runs. `thorough` adds many more, to be sure of a failure. Raises NoBudget."""
        numerics = _essentials(case, numerics)
        settings: dict[str, str | int] = {"numerics": json.dumps(vars(numerics)), "thorough": thorough}
        known, key = self._known.setdefault(case, {}), digest(settings)
        if key not in known:
            known[key] = self._work_out(case, settings, uses_encodings=numerics.uses_encodings)
        budget = known[key]
        if isinstance(budget, str):
            raise NoBudget(budget)
        return budget

    def _work_out(self, case: Case, settings: Mapping[str, str | int], *, uses_encodings: bool) -> Budget | str:
        key = digest("budget", workers.identity(), case.run_digest, settings) if self._cache.enabled else ""
        rows = self._cache.get(key)
        if rows is None:
            encodings = case.encodings if uses_encodings else {}
            job = Case(case.name, cpu_form(case.model), case.inputs, case.calibration, encodings=encodings)
            toolchain = workers.own_toolchain("twins", "twins/driver.py", settings)
            outcome = self._runner.run(toolchain, job, timeout=self._runner.timeout * _TIME_FOR_TWINS)
            if outcome.failure:
                return outcome.failure.message
            rows = list(outcome.outputs)
            self._cache.put(key, rows)
        return dict(zip(case.model.output_names, map(Noise.from_arrays, rows), strict=True))


def _essentials(case: Case, numerics: Numerics) -> Numerics:
    """The same declaration without what makes no difference to this case, so that more runs share a budget."""
    others = {node: own for node, own in sorted(numerics.node_precisions.items()) if own is not numerics.precision}
    if coarsest_of(numerics) not in BITS:
        return Numerics(numerics.precision, others)
    frames = numerics.calibration_frames
    return dataclasses.replace(
        numerics,
        node_precisions=others,
        calibration_frames=frames if frames and frames < len(case.calibration_samples) else None,
        uses_encodings=numerics.uses_encodings and bool(case.encodings),
    )


def estimated_noise(target: Target, precision: Precision, nodes: int) -> Noise:
    """For a model that has no twins: as if the input, and each node's weights and result, cost the output a step."""
    spread = np.zeros(target.values.size, np.float32)
    if not target.is_float:
        return Noise({"changed": 0.0}, spread, labels=True)
    reach = float(np.abs(target.finite).max(initial=0))
    step = reach * (2.0 ** (2 - BITS[precision]) if precision in BITS else 2 * FLOAT_NOISE[precision])
    typical = step * math.sqrt((2 * nodes + 1) / 12)
    return Noise({"largest": 4 * typical, "rms": typical}, spread + 4 * typical, quantised=precision in BITS)
