"""From an outcome to a verdict."""

from collections.abc import Callable

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Outcome, Precision
from sdkdiff._core.status import Status
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.metrics import measure
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.verdict import Policy, Symptom, Verdict

RunPiece = Callable[[Case], Outcome]


class Judge:
    """Safe to share between threads."""

    def __init__(self, runner: Runner, cache: Cache, policy: Policy) -> None:
        self.reference = Reference(runner)
        self._cache = cache
        self._policy = policy

    def judge(self, case: Case, outcome: Outcome, run_piece: RunPiece | None = None) -> Verdict:
        """`run_piece` runs another case on the same toolchain, so that a noisy network can be judged in pieces."""
        try:
            expected = self.reference.outputs(case)
        except CaseError as error:
            return Verdict(Status.BROKEN, str(error))
        if outcome.failure:
            return Verdict(outcome.failure.status, outcome.failure.message)
        pairs = []
        for got, want in zip(outcome.outputs, expected, strict=True):
            for name, array in want.items():
                if name not in got or got[name].shape != array.shape:
                    return Verdict(Status.MISMATCH, f"{name} is missing or misshapen", Symptom.SHAPE, name)
                pairs.append((got[name], array))
        metrics = measure(pairs)
        limit = {Precision.INT8: 15, Precision.INT16: 30, Precision.FLOAT16: 40}.get(outcome.numerics.precision, 80)
        if metrics and (np.isnan(metrics.sqnr_db) or metrics.sqnr_db < limit):
            return Verdict(Status.MISMATCH, "wrong values", Symptom.VALUES, metrics=metrics, above_float_noise=True)
        return Verdict(Status.PASS, metrics=metrics)
