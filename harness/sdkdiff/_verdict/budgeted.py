"""Holding one output to its noise budget."""

import math
from collections.abc import Sequence

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.finding import Finding
from sdkdiff._verdict.limits import FLOOR, SMALLEST_NORMAL, by_equality, if_finite, not_finite
from sdkdiff._verdict.noise import MARGIN, Noise
from sdkdiff._verdict.statistics import Target, flat, rms
from sdkdiff._verdict.structure import pattern
from sdkdiff._verdict.verdict import Symptom

_FINE_MARGIN = 2.0
"""For the statistics that differ more from one correct quantiser to the next."""
_BEYOND_DOUBT = 8.0
_STANDARD_ERRORS = 4.0
_LEEWAY = 2.0
_STRAY_LABELS = 0.05
_STATISTICS = {
    "largest": ("largest error", MARGIN),
    "rms": ("RMS error", MARGIN),
    "relative": ("largest relative error", _FINE_MARGIN),
    "typical": ("typical error", _FINE_MARGIN),
    "mean": ("mean error", _FINE_MARGIN),
}


def by_budget(
    name: str, arrays: Sequence[Array], target: Target, noise: Noise, slack: float, *, float32: bool
) -> Finding:
    """`slack` widens every limit, for a reference that has noise of its own. `float32`: no node is coarser."""
    values = flat(arrays)
    if noise.labels:
        return _labels(name, values != target.values, noise, slack)
    excused = np.isinf(noise.spread)
    # Where stored outputs are finite and the twins' own kernels are not, that is a fault of theirs and excuses none.
    at = noise.not_finite
    excused[at] &= np.isfinite(values[at]) | ~np.isfinite(target.values[at])
    error = np.where(excused, 0.0, target.error(values))
    if np.isinf(error).any():
        return not_finite(name, values, np.isinf(error))
    if not target.is_float and not error.any() and not noise.spread.any():
        return by_equality(name, arrays, target.arrays)  # 64-bit integers can differ by less than float64 shows.
    limits = _Limits(target, noise, slack)
    ratio, size = limits.worst(error)
    step = noise.step or (1.0 if noise.jumps and not target.is_float else 0.0)
    steps = float(np.abs(error).max(initial=0)) / step if step else None
    leeway = slack * (_LEEWAY * noise.spread + noise.coarsest_step + SMALLEST_NORMAL)
    found = pattern(arrays, values, target, leeway) or _flushed(values, target, leeway, noise)
    found = found or (_far_from_ties(error, target, leeway, noise) if ratio <= 1 and float32 else "")
    if ratio <= 1 and not found:
        signal = rms(target.finite)
        share = limits.of["rms"] / signal if signal else 0.0
        may_be_blind = share >= 0.5 or (signal > 0 and bool(excused.any()))
        blind = may_be_blind and limits.worst(np.where(excused, 0.0, target.finite / 2))[0] <= 1
        return Finding(name, ratio, steps=steps, blind=blind, noise_share=share, noisy=True)
    excess = f"{size} is {_times(ratio)} the noise budget" if math.isfinite(ratio) else f"{size} where it must be exact"
    problem = f"{found} ({excess})" if found and ratio > 1 else found or f"is wrong: {excess}"
    certain = ratio > _BEYOND_DOUBT and not noise.jumps
    return Finding(name, if_finite(ratio), Symptom.VALUES, problem, steps, noisy=True, certain=certain)


class _Limits:
    """The margin times the worst twin, but never so little that the last bit of the output would decide."""

    def __init__(self, target: Target, noise: Noise, slack: float) -> None:
        self._target, self._quantised = target, noise.quantised
        step, count = max(noise.coarsest_step, target.last_decimal), target.values.size or 1
        worst = {"largest": 0.0, "rms": 0.0, **noise.worst}
        rounding = FLOOR * rms(target.magnitudes) if target.is_float else 0.0
        floors = {
            "largest": step + (FLOOR * float(target.magnitudes.max(initial=0)) if target.is_float else 0.0),
            "rms": step / math.sqrt(min(count, 12)) + rounding,
            "relative": FLOOR + (target.last_decimal and target.last_decimal / float(target.magnitudes.min())),
            "typical": step / 2 + rounding,
            # A few clipped values decide the mean. They may cancel in every twin and still not in a correct toolchain.
            # Rounding ties upwards is a bias of up to half a step, which a float layer after it passes on.
            "mean": max(noise.coarsest_step or worst["rms"], step, _STANDARD_ERRORS * worst["rms"] / math.sqrt(count))
            + rounding,
        }
        if noise.jumps:  # Most values may stay put in every twin, and a few jump: only RMS and largest suit that.
            worst = {name: size for name, size in worst.items() if name not in ("typical", "mean")}
        self.of = {name: slack * max(_STATISTICS[name][1] * size, floors[name]) for name, size in worst.items()}
        least = max(worst["rms"] * (1.0 if noise.jumps else 0.25), step / 2) + rounding
        if noise.slices.size and (reach := float(np.abs(target.finite).max())):
            # Noise that can change a value by all of its size moves edges, and so strikes slices that no twin's did.
            least = max(least, min(worst["largest"] / reach, 1.0) * float(noise.slices.max()))
        self._of_slices = slack * _FINE_MARGIN * np.maximum(noise.slices, least)

    def worst(self, error: Array) -> tuple[float, str]:
        """The highest ratio of a statistic to its limit, and that statistic in words."""
        ratios = [
            (_ratio(size, self.of[name]), f"{_STATISTICS[name][0]} {size:.3g}")
            for name, size in self._target.sizes(error, quantised=self._quantised).items()
            if name in self.of
        ]
        slices = self._target.slice_sizes(error) if self._of_slices.size else np.zeros(0)
        if slices.size and slices.size == self._of_slices.size and self._of_slices.all():
            at = int((slices / self._of_slices).argmax())
            ratio = float(slices[at] / self._of_slices[at])
            # One slice is named only if the whole is within its limits: else it would mislead.
            if ratio > 1 >= max(ratios)[0] or max(ratios)[0] < ratio <= 1:
                return ratio, f"RMS error {slices[at]:.3g} at {self._target.slice_name(at)}"
        return max(ratios, default=(0.0, ""))


def _ratio(size: float, limit: float) -> float:
    return size / limit if limit else math.inf if size else 0.0


def _flushed(values: Array, target: Target, leeway: Array, noise: Noise) -> str:
    """Floating point keeps small values however large their neighbours are."""
    if noise.quantised or noise.jumps or not target.is_float:
        return ""
    lost = (values == 0) & (np.abs(target.finite) > _BEYOND_DOUBT / _LEEWAY * leeway)
    if not lost.any():
        return ""
    return f"is zero at {np.count_nonzero(lost)} values that should be up to {np.abs(target.finite[lost]).max():.3g}"


def _far_from_ties(error: Array, target: Target, leeway: Array, noise: Noise) -> str:
    """Float noise tips a step function only at a near tie, so one that jumps excuses no value that no twin moved."""
    if not noise.jumps:
        return ""
    jump = noise.worst.get("largest", 0.0) / 4
    rounding = FLOOR * target.magnitudes if target.is_float else 0.0
    strays = np.count_nonzero(np.abs(error) > np.maximum(_BEYOND_DOUBT * (leeway / _LEEWAY + rounding), jump))
    # In a deep model one tie tips the next, and the twins cannot have followed every such chain.
    allowed = np.count_nonzero(noise.spread > jump) // 4
    return f"is wrong at {strays} of {error.size} values that are far from a tie" if strays > allowed else ""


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


def _times(ratio: float) -> str:
    return f"{ratio:.2f} times" if ratio < 10 else f"{ratio:,.0f} times" if ratio < 1e6 else f"{ratio:.1e} times"
