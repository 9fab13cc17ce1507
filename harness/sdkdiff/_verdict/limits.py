"""Holding one output to a fixed limit: the float floor, a tolerance, or equality."""

import math
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Tolerance
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array
from sdkdiff._verdict.precisions import FLOAT_NOISE
from sdkdiff._verdict.statistics import (
    SMALLEST_NORMAL,
    Target,
    are_equal,
    blocks,
    distance,
    finite_size,
    flat,
    per_value,
)
from sdkdiff._verdict.verdict import Finding, Symptom

FLOOR = FLOAT_NOISE[Precision.FLOAT32]
"""No limit is less than this share of a value and of the output's median, which one float32 operator may add."""


def by_float_floor(name: str, arrays: Sequence[Array], expected: Sequence[Array]) -> Finding | None:
    """A pass if the error is too small to need a budget."""
    if all(map(are_equal, _plain(arrays), _plain(expected))):
        return Finding(name, 0.0)
    target, ratio = Target(expected), 0.0
    if not target.is_float:
        return None
    for got, want in blocks(arrays, expected):
        floor = np.where(got == 0, 0.0, FLOOR * (finite_size(want) + target.median)) + SMALLEST_NORMAL
        with np.errstate(over="ignore"):
            ratio = max(ratio, float((distance(got, want) / floor).max()))
        if ratio > 1:
            return None
    return Finding(name, ratio)


def _plain(arrays: Sequence[Array]) -> list[Array]:
    return [flat([array]) if array.dtype.kind in "OUS" else array for array in arrays]


def by_equality(name: str, arrays: Sequence[Array], expected: Sequence[Array]) -> Finding:
    """Bit for bit, except that one NaN is as good as another."""
    differing = 0
    for got, want in zip(_plain(arrays), _plain(expected), strict=True):
        same = got == want
        if want.dtype.kind == "f":
            same = (same & (np.signbit(got) == np.signbit(want))) | (np.isnan(got) & np.isnan(want))
        differing += int(want.size - np.count_nonzero(same))
    if not differing:
        return Finding(name, 0.0)
    problem = f"is not exact: {differing} of {sum(want.size for want in expected)} values differ"
    return Finding(name, None, Symptom.VALUES, problem, noisy=True)


def by_tolerance(name: str, arrays: Sequence[Array], expected: Sequence[Array], tolerance: Tolerance) -> Finding:
    target = Target(expected)
    if expected[0].dtype.kind in "OUS" or not (tolerance.atol or tolerance.rtol or target.is_float):
        return by_equality(name, arrays, expected)
    ratio, largest, outside = 0.0, 0.0, 0
    for got, want in blocks(arrays, expected):
        error = distance(got, want)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.where(error > 0, error / (tolerance.atol + tolerance.rtol * finite_size(want)), 0.0)
        ratio, largest = max(ratio, float(ratios.max(initial=0))), max(largest, float(error.max(initial=0)))
        outside += int(np.count_nonzero(ratios > 1))
    if math.isinf(largest):
        return not_finite(name, arrays, np.isinf(target.error(arrays)))
    noisy = by_float_floor(name, arrays, expected) is None
    if ratio <= 1:
        return Finding(name, ratio, noisy=noisy)
    problem = (
        f"has {outside} of {target.size} values outside atol={tolerance.atol:g}, "
        f"rtol={tolerance.rtol:g} (largest error {largest:.3g})"
    )
    return Finding(name, if_finite(ratio), Symptom.VALUES, problem, noisy=noisy)


def not_finite(name: str, arrays: Sequence[Array], wrong: Array) -> Finding:
    new = np.count_nonzero(wrong & ~per_value(np.isfinite, np.bool_, arrays))
    problem = (
        f"has NaN or Inf at {new} of {wrong.size} values where the reference has not"
        if new
        else f"is finite at {np.count_nonzero(wrong)} of {wrong.size} values where the reference has NaN or Inf"
    )
    return Finding(name, None, Symptom.NOT_FINITE, problem, noisy=True, certain=False)


def if_finite(ratio: float) -> float | None:
    return ratio if math.isfinite(ratio) else None
