"""Holding one output to a limit: the float floor, the noise budget, a tolerance, or equality."""

import math
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Tolerance
from sdkdiff._core.outcome import Array, Precision
from sdkdiff._verdict.finding import Finding
from sdkdiff._verdict.noise import MARGIN, Noise
from sdkdiff._verdict.precisions import FLOAT_NOISE
from sdkdiff._verdict.statistics import Target, flat, rms
from sdkdiff._verdict.structure import pattern
from sdkdiff._verdict.verdict import Symptom

_FLOOR = FLOAT_NOISE[Precision.FLOAT32]
_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
_BEYOND_DOUBT = 8.0
_LEEWAY = 2.0
_STRAY_LABELS = 0.05
_STATISTICS = {"largest": "largest error", "rms": "RMS error", "relative": "largest relative error"}


def by_float_floor(name: str, arrays: Sequence[Array], expected: Sequence[Array]) -> Finding | None:
    """A pass if the error is too small to need a budget: no more than one float32 operator may add."""
    if all(got.tobytes() == want.tobytes() for got, want in zip(arrays, expected, strict=True)):
        return Finding(name, 0.0)
    target, values = Target(expected), flat(arrays)
    if not target.is_float:
        return Finding(name, 0.0) if all(map(np.array_equal, _plain(arrays), _plain(expected))) else None
    error = np.abs(target.error(values))
    ratio = float((error / (_FLOOR * target.magnitudes + _SMALLEST_NORMAL)).max())
    return Finding(name, ratio) if ratio <= 1 and not (error[values == 0] > _SMALLEST_NORMAL).any() else None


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
        return _not_finite(name, values, np.isinf(error))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(error > 0, error / (tolerance.atol + tolerance.rtol * np.abs(target.finite)), 0.0)
    ratio, noisy = float(ratios.max(initial=0)), by_float_floor(name, arrays, expected) is None
    if ratio <= 1:
        return Finding(name, ratio, noisy=noisy)
    problem = (
        f"has {np.count_nonzero(ratios > 1)} of {error.size} values outside atol={tolerance.atol:g}, "
        f"rtol={tolerance.rtol:g} (largest error {error.max():.3g})"
    )
    return Finding(name, _if_finite(ratio), Symptom.VALUES, problem, noisy=noisy)


def by_budget(name: str, arrays: Sequence[Array], target: Target, noise: Noise, slack: float = 1.0) -> Finding:
    """`slack` widens every limit, for a reference that has noise of its own."""
    values = flat(arrays)
    if noise.labels:
        return _labels(name, values != target.values, noise, slack)
    excused = np.isinf(noise.spread)
    error = np.where(excused, 0.0, target.error(values))
    if np.isinf(error).any():
        return _not_finite(name, values, np.isinf(error))
    if not target.is_float and not error.any() and not noise.spread.any():
        return by_equality(name, arrays, target.arrays)  # 64-bit integers can differ by less than float64 shows.
    limits = {statistic: limit * slack for statistic, limit in _limits(target, noise).items()}
    sizes = target.sizes(error, quantised=noise.quantised)
    ratio, statistic = _worst(sizes, limits)
    step = noise.step or (1.0 if noise.jumps and not target.is_float else 0.0)
    steps = sizes["largest"] / step if step and sizes else None
    leeway = slack * (_LEEWAY * noise.spread + noise.coarsest_step + _SMALLEST_NORMAL)
    found = pattern(arrays, values, target, leeway) or _flushed(values, target, leeway, noise)
    if ratio <= 1 and not found:
        halved = target.sizes(np.where(excused, 0.0, target.finite / 2), quantised=noise.quantised)
        signal = rms(target.finite)
        blind = signal > 0 and _worst(halved, limits)[0] <= 1
        share = limits["rms"] / signal if signal else 0.0
        return Finding(name, ratio, steps=steps, blind=blind, noise_share=share, noisy=True)
    size = f"{_STATISTICS[statistic]} {sizes[statistic]:.3g}"
    excess = f"{size} is {_times(ratio)} the noise budget" if math.isfinite(ratio) else f"{size} where it must be exact"
    problem = f"{found} ({excess})" if found and ratio > 1 else found or f"is wrong: {excess}"
    certain = ratio > _BEYOND_DOUBT and not noise.jumps
    return Finding(name, _if_finite(ratio), Symptom.VALUES, problem, steps, noisy=True, certain=certain)


def _limits(target: Target, noise: Noise) -> dict[str, float]:
    limits = {statistic: MARGIN * worst for statistic, worst in noise.worst.items()}
    floors = {"largest": noise.coarsest_step, "rms": noise.coarsest_step / math.sqrt(min(target.values.size or 1, 12))}
    if target.is_float:
        floors["largest"] += _FLOOR * float(target.magnitudes.max(initial=0))
        floors["rms"] += _FLOOR * rms(target.magnitudes)
    if "relative" in limits:
        floors["relative"] = _FLOOR
    return {**limits, **{statistic: max(limits.get(statistic, 0.0), floor) for statistic, floor in floors.items()}}


def _worst(sizes: dict[str, float], limits: dict[str, float]) -> tuple[float, str]:
    ratios = [
        (size / limits[statistic] if limits[statistic] else math.inf if size else 0.0, statistic)
        for statistic, size in sizes.items()
        if statistic in limits
    ]
    return max(ratios, default=(0.0, "largest"))


def _flushed(values: Array, target: Target, leeway: Array, noise: Noise) -> str:
    """Floating point keeps small values however large their neighbours are."""
    if noise.quantised or noise.jumps or not target.is_float:
        return ""
    lost = (values == 0) & (np.abs(target.finite) > _BEYOND_DOUBT / _LEEWAY * leeway)
    if not lost.any():
        return ""
    return f"is zero at {np.count_nonzero(lost)} values that should be up to {np.abs(target.finite[lost]).max():.3g}"


def _labels(name: str, differs: Array, noise: Noise, slack: float) -> Finding:
    """A choice may change only where it is a near tie, which is where some twin changed it too."""
    changed, most = int(np.count_nonzero(differs)), noise.worst.get("changed", 0.0)
    clear = int(np.count_nonzero(differs & (noise.spread == 0)))
    limit, clear_limit = slack * (MARGIN * most + 2 * math.sqrt(most)), slack * _STRAY_LABELS * most
    if changed <= limit and clear <= clear_limit:
        blind = bool(noise.spread.all()) and limit >= differs.size
        share = most / differs.size if most else 0.0
        return Finding(name, changed / limit if changed else 0.0, blind=blind, noise_share=share, noisy=changed > 0)
    problem = f"is wrong at {changed} of {differs.size} values"
    if most:
        problem += f", {clear} of them far from a tie" if clear > clear_limit else f"; noise changes at most {most:.0f}"
    ratio = max(changed / limit, clear / clear_limit) if most else None
    return Finding(name, ratio, Symptom.VALUES, problem, noisy=True, certain=not noise.jumps)


def _not_finite(name: str, values: Array, wrong: Array) -> Finding:
    new = np.count_nonzero(wrong & ~np.isfinite(values))
    problem = (
        f"has NaN or Inf at {new} of {values.size} values where the reference has not"
        if new
        else f"is finite at {np.count_nonzero(wrong)} of {values.size} values where the reference has NaN or Inf"
    )
    return Finding(name, None, Symptom.NOT_FINITE, problem, noisy=True, certain=False)


def _if_finite(ratio: float) -> float | None:
    return ratio if math.isfinite(ratio) else None


def _times(ratio: float) -> str:
    return f"{ratio:.2f} times" if ratio < 10 else f"{ratio:,.0f} times" if ratio < 1e6 else f"{ratio:.1e} times"
