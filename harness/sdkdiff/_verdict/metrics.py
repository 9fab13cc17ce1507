"""How far one set of values is from another. Measuring only: nothing here passes or fails."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.statistics import blocks, distance, dot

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
    actual, expected = ([pair[side] for pair in numeric] for side in (0, 1))
    elements, largest, within = sum(array.size for array in expected), 0.0, np.zeros(len(MARGINS))
    sums, count = np.zeros(6), 0
    with np.errstate(all="ignore"):
        for error, got, want in _parts(actual, expected):
            largest, count = max(largest, float(error.max())), count + got.size
            within += [np.count_nonzero(error <= margin) for margin in MARGINS]
            sums += (dot(error, error), *_products(got, want), got.sum(), want.sum())
        noise, cross, own, signal, got_sum, want_sum = sums
        # A second pass, since the means may be far larger than what varies about them.
        centred = np.zeros(3)
        for _, got, want in _parts(actual, expected):
            centred += _products(got - got_sum / count, want - want_sum / count)
        return Metrics(
            elements=elements,
            within=tuple((within / elements).tolist()),
            max_error=largest,
            rms_error=math.sqrt(noise / elements),
            pearson=_cosine(*centred),
            cosine=_cosine(cross, own, signal),
            sqnr_db=float(10 * np.log10(signal / noise)) if noise else math.inf,
        )


def _parts(actual: Sequence[Array], expected: Sequence[Array]) -> Iterator[tuple[Array, Array, Array]]:
    """Every value's error, and the values that are finite on both sides."""
    for got, want in blocks(actual, expected):
        finite = slice(None) if math.isfinite(got.sum() + want.sum()) else np.isfinite(got) & np.isfinite(want)
        yield distance(got, want), got[finite], want[finite]


def _products(left: Array, right: Array) -> tuple[float, float, float]:
    return dot(left, right), dot(left, left), dot(right, right)


def _cosine(cross: float, left: float, right: float) -> float:
    norms = math.sqrt(left) * math.sqrt(right)
    return float(cross / norms) if norms else math.nan
