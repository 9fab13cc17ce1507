"""Holding one output to a fixed limit: the float floor, a tolerance, or equality."""

import math
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Tolerance
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array
from sdkdiff._verdict.finding import Finding
from sdkdiff._verdict.precisions import FLOAT_NOISE
from sdkdiff._verdict.statistics import Target, flat
from sdkdiff._verdict.verdict import Symptom

FLOOR = FLOAT_NOISE[Precision.FLOAT32]
SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


def by_float_floor(name: str, arrays: Sequence[Array], expected: Sequence[Array]) -> Finding | None:
    """A pass if the error is too small to need a budget: no more than one float32 operator may add."""
    if all(got.tobytes() == want.tobytes() for got, want in zip(arrays, expected, strict=True)):
        return Finding(name, 0.0)
    target, values = Target(expected), flat(arrays)
    if not target.is_float:
        return Finding(name, 0.0) if all(map(np.array_equal, _plain(arrays), _plain(expected))) else None
    error = np.abs(target.error(values))
    ratio = float((error / (FLOOR * target.magnitudes + SMALLEST_NORMAL)).max())
    return Finding(name, ratio) if ratio <= 1 and not (error[values == 0] > SMALLEST_NORMAL).any() else None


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
    if target.values.dtype.hasobject or not (tolerance.atol or tolerance.rtol or target.is_float):
        return by_equality(name, arrays, expected)
    values = flat(arrays)
    error = np.abs(target.error(values))
    if np.isinf(error).any():
        return not_finite(name, values, np.isinf(error))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(error > 0, error / (tolerance.atol + tolerance.rtol * np.abs(target.finite)), 0.0)
    ratio, noisy = float(ratios.max(initial=0)), by_float_floor(name, arrays, expected) is None
    if ratio <= 1:
        return Finding(name, ratio, noisy=noisy)
    problem = (
        f"has {np.count_nonzero(ratios > 1)} of {error.size} values outside atol={tolerance.atol:g}, "
        f"rtol={tolerance.rtol:g} (largest error {error.max():.3g})"
    )
    return Finding(name, if_finite(ratio), Symptom.VALUES, problem, noisy=noisy)


def not_finite(name: str, values: Array, wrong: Array) -> Finding:
    new = np.count_nonzero(wrong & ~np.isfinite(values))
    problem = (
        f"has NaN or Inf at {new} of {values.size} values where the reference has not"
        if new
        else f"is finite at {np.count_nonzero(wrong)} of {values.size} values where the reference has NaN or Inf"
    )
    return Finding(name, None, Symptom.NOT_FINITE, problem, noisy=True, certain=False)


def if_finite(ratio: float) -> float | None:
    return ratio if math.isfinite(ratio) else None
