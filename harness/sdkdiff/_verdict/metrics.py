"""How far one set of values is from another. Measuring only: nothing here passes or fails."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.statistics import dot

MARGINS = (0.1, 0.01, 0.001, 0.0001)


@dataclass(frozen=True)
class Metrics:
    elements: int
    within: tuple[float, ...]
    """For each of MARGINS, the share of elements whose absolute error is no larger."""
    max_error: float
    rms_error: float
    pearson: float
    cosine: float
    sqnr_db: float


def measure(pairs: Iterable[tuple[Array, Array]]) -> Metrics | None:
    """Metrics over (actual, expected) pairs of equal size, or None if they hold no numbers."""
    numeric = [pair for pair in pairs if pair[0].size and all(array.dtype.kind not in "OUS" for array in pair)]
    if not numeric:
        return None
    actual, expected = (np.concatenate([pair[side].ravel() for pair in numeric], dtype=np.float64) for side in (0, 1))
    with np.errstate(all="ignore"):
        error = np.abs(actual - expected)
        if not math.isfinite(error.max()):
            agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
            error = np.where(agree, 0.0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))
            finite = np.isfinite(actual) & np.isfinite(expected)
            actual, expected = actual[finite], expected[finite]
        noise, signal = dot(error, error), dot(expected, expected)
        return Metrics(
            elements=error.size,
            within=tuple(int(np.count_nonzero(error <= margin)) / error.size for margin in MARGINS),
            max_error=float(error.max()),
            rms_error=math.sqrt(noise / error.size),
            pearson=_cosine(actual - actual.mean(), expected - expected.mean()) if actual.size else math.nan,
            cosine=_cosine(actual, expected),
            sqnr_db=float(10 * np.log10(signal / noise)) if noise else math.inf,
        )


def _cosine(left: Array, right: Array) -> float:
    norms = math.sqrt(dot(left, left)) * math.sqrt(dot(right, right))
    return dot(left, right) / norms if norms else math.nan
