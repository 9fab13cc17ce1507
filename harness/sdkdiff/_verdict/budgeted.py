"""Holding one output to its noise budget: its error as a whole, in each slice, and value by value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.limits import FLOOR, by_equality, if_finite, not_finite
from sdkdiff._verdict.noise import MARGIN, Noise
from sdkdiff._verdict.statistics import SMALLEST_NORMAL, Target, finite_size, per_value, sizes_of
from sdkdiff._verdict.structure import pattern
from sdkdiff._verdict.verdict import Finding, Symptom

_SLICE_MARGIN = 2.0
"""Wider than MARGIN, since each of a network's thousands of channels is a chance of a false alarm."""
_SAMPLE_MARGIN = 8.0
"""A correct quantiser with slightly narrower ranges clips a few samples, one of 900 by 5.4 times its noise."""

_VALUE_MARGIN = 8.0
"""Wider again, for millions of values. Of 1,150 healthy runs, the worst value was at 2.4 times its own noise."""
_QUIETEST_SLICE = 0.25
"""As a share of the whole output's noise. A channel that is dead in every simulation may come just alive."""
_STRAYS_PER_TIE = 0.25
"""Where one tie tips the next, the simulations have followed most such chains and not all."""
_STRAYS_PER_LABEL = 0.05
"""The same for labels. It is less, as it is counted against one simulation's changes, which all of them outnumber."""
_BEYOND_DOUBT = 8.0
"""No further simulations raise a limit by this much, unless one of them meets a tie."""


@dataclass(frozen=True)
class _Excess:
    ratio: float
    """Of an error to its limit."""
    words: str
    of_whole: bool = True


def by_budget(name: str, arrays: Sequence[Array], target: Target, noise: Noise, widening: float) -> Finding:
    """`widening` multiplies every limit, for a reference that has noise of its own."""
    if noise.labels:
        return _labels(name, target.differs(arrays), target.averaged, noise, widening)
    limits = _Limits(target, noise, widening)
    error = limits.error(arrays)
    largest = float(error.max(initial=0))
    if math.isinf(largest):
        return not_finite(name, arrays, np.isinf(error))
    if not target.is_float and not largest and not noise.spread.any():
        return by_equality(name, arrays, target.arrays)  # 64-bit integers can differ by less than float64 shows.
    worst, found = limits.worst(arrays, error), pattern(arrays, target, noise, widening)
    step = noise.step or (1.0 if noise.discontinuous and not target.is_float else 0.0)
    ratio, steps = worst.ratio, largest / step if step else None
    if ratio <= 1 and not found:
        share = limits.of["RMS"] / target.rms if target.rms else 0.0
        insensitive = limits.pass_half_the_reference()
        return Finding(name, ratio, steps=steps, insensitive=insensitive, noise_share=share, noisy=True)
    excess = f"is {_times(ratio)} the noise budget" if math.isfinite(ratio) else "where it must be exact"
    excess = f"{worst.words} {excess}"
    problem = f"{found} ({excess})" if found and ratio > 1 else found or f"is wrong: {excess}"
    certain = ratio > _BEYOND_DOUBT and worst.of_whole and not noise.discontinuous
    return Finding(name, if_finite(ratio), Symptom.VALUES, problem, steps, noisy=True, certain=certain)


class _Limits:
    """A margin times the worst simulation, but never so little that the last bit of the output would decide."""

    def __init__(self, target: Target, noise: Noise, widening: float) -> None:
        self._target, self._noise, self._widening = target, noise, widening
        self._step = step = max(noise.coarsest_step, target.last_decimal)
        relative = FLOOR if target.is_float else 0.0
        self._rounding = rounding = relative * (target.rms + target.median)
        floors = {
            "largest": step + relative * (target.largest + target.median),
            # That of rounding every value, or of one value that is a step off.
            "RMS": step / math.sqrt(min(target.size - target.averaged.start or 1, 12)) + rounding,
        }
        if noise.quantised and "typical" in noise.worst:
            floors["typical"] = step / 2 + rounding
        self.of = {name: widening * max(MARGIN * noise.worst.get(name, 0.0), floor) for name, floor in floors.items()}

    def error(self, arrays: Sequence[Array]) -> Array:
        """With none where rounding alone brings or removes NaN and Inf."""
        error, excused, at = self._target.error(arrays), np.isinf(self._noise.spread), self._noise.not_finite
        if at.size:
            # Where stored outputs are finite and onnxruntime's kernels are not, that is its fault and excuses none.
            ours, right = (per_value(np.isfinite, np.bool_, side)[at] for side in (arrays, self._target.arrays))
            excused[at] &= ours | ~right
        error[excused] = 0
        return error

    def worst(self, arrays: Sequence[Array], error: Array) -> _Excess:
        """A part is named only if the whole is within its limits: else it would mislead."""
        sizes = sizes_of(error, self._target.averaged)
        ratio, name = max((_ratio(sizes[name], limit), name) for name, limit in self.of.items())
        whole = _Excess(ratio, f"{name} error {sizes[name]:.3g}")
        parts = (
            () if ratio > 1 else (self._worst_sample(error), self._worst_slice(error), self._worst_value(arrays, error))
        )
        return max((whole, *filter(None, parts)), key=lambda excess: excess.ratio)

    def pass_half_the_reference(self) -> bool:
        target = self._target
        if not target.rms or (self.of["RMS"] < target.rms / 2 and math.isfinite(self._noise.spread.max())):
            return False
        halved = [array / 2 for array in target.arrays]
        # A narrow failure does not count, since the further simulations that it would call for may well clear it.
        return self.worst(halved, self.error(halved)).ratio <= MARGIN

    def _worst_sample(self, error: Array) -> _Excess | None:
        """The clipping of one outlier widens the limits of the whole, and must excuse no other sample."""
        sizes = [array.size for array in self._target.arrays]
        if not self._noise.quantised or self._noise.discontinuous or len(sizes) < 2 or not all(sizes):
            return None
        starts = np.cumsum([0, *sizes[:-1]])
        errors, noises = (np.maximum.reduceat(each, starts).astype(float) for each in (error, self._noise.spread))
        usual = max(float(np.sort(noises)[(len(sizes) - 1) // 2]), self._step) + self._rounding
        ratios = errors / (self._widening * _SAMPLE_MARGIN * np.maximum(noises, usual + SMALLEST_NORMAL))
        at = int(ratios.argmax())
        return _Excess(float(ratios[at]), f"largest error {errors[at]:.3g} in one sample", of_whole=False)

    def _worst_slice(self, error: Array) -> _Excess | None:
        noise, target = self._noise, self._target
        sizes = target.slice_sizes(error) if noise.slices.size else np.zeros(0)
        if not sizes.size or sizes.size != noise.slices.size or not target.largest:
            return None
        # Noise that can change a value by all of its size moves edges, and so strikes slices that no simulation's did.
        at_edges = min(noise.worst["largest"] / target.largest, 1.0) * float(noise.slices.max())
        least = max(max(_QUIETEST_SLICE * noise.worst["RMS"], self._step / 2) + self._rounding, at_edges)
        if not least:
            return None
        ratios = sizes / (self._widening * _SLICE_MARGIN * np.maximum(noise.slices, least))
        at = int(ratios.argmax())
        where = f" at {target.slice_name(at)}" if ratios[at] > 1 else ""
        return _Excess(float(ratios[at]), f"RMS error {sizes[at]:.3g}{where}")

    def _worst_value(self, arrays: Sequence[Array], error: Array) -> _Excess | None:
        """A tie, or a division by almost nothing, excuses the values that it moves and no others."""
        noise, target = self._noise, self._target
        # Logits so large that a short float cannot tell them apart give their row's share to any of them.
        is_chaotic = noise.shared_out and not noise.all_ties_seen and 2 * self.of["RMS"] > target.rms
        if not noise.rounding or is_chaotic:
            return None
        relative, margin = noise.rounding if target.is_float else 0.0, self._widening * _VALUE_MARGIN

        def floor(right: Array) -> Array:
            return np.asarray(relative * (finite_size(right) + target.median) + self._step + SMALLEST_NORMAL)

        def limit(got: Array, right: Array, spread: Array) -> Array:
            # Floating point keeps small values however large their neighbours are, so a zero needs its own excuse.
            return np.asarray(margin * (spread + np.where(got == 0, self._step + SMALLEST_NORMAL, floor(right))))

        ends = np.cumsum([array.size for array in arrays])[:-1]
        samples = zip(arrays, target.arrays, np.split(noise.spread, ends), np.split(error, ends), strict=True)
        count, worst = 0, (0.0, 0.0)
        for got, right, spread, own in samples:
            strays = per_value(lambda own, *rest: own > limit(*rest), np.bool_, [own], [got], [right], [spread])
            if not strays.any():
                continue
            tipped = per_value(lambda right, spread: spread > margin * floor(right), np.bool_, [right], [spread])
            if np.count_nonzero(strays) > (0 if noise.all_ties_seen else _STRAYS_PER_TIE * np.count_nonzero(tipped)):
                at = int((own * strays).argmax())
                there = limit(*(np.array(array.flat[at], np.float64) for array in (got, right, spread)))
                count, worst = count + int(strays.sum()), max(worst, (float(own[at] / there), float(own[at])))
        where = f"{count} of {error.size} values" + (" that are far from a tie" if noise.discontinuous else "")
        return _Excess(worst[0], f"at {where}, error {worst[1]:.3g}", of_whole=False) if count else None


def _ratio(size: float, limit: float) -> float:
    return size / limit if limit else math.inf if size else 0.0


def _labels(name: str, differs: Array, averaged: slice, noise: Noise, widening: float) -> Finding:
    """A choice may change only where it is a near tie, which is where some simulation changed it too."""
    changed, most = int(np.count_nonzero(differs[averaged])), noise.worst.get("changed", 0.0)
    clear = int(np.count_nonzero(differs & (noise.spread == 0)))
    # A count varies by about its root.
    limit, clear_limit = widening * (MARGIN * most + 2 * math.sqrt(most)), widening * _STRAYS_PER_LABEL * most
    if changed <= limit and clear <= clear_limit:
        insensitive = bool(noise.spread.all()) and limit >= differs[averaged].size
        share = most / differs[averaged].size if most else 0.0
        return Finding(
            name, changed / limit if changed else 0.0, insensitive=insensitive, noise_share=share, noisy=changed > 0
        )
    problem = f"is wrong at {np.count_nonzero(differs)} of {differs.size} values"
    if most:
        problem += f", {clear} of them far from a tie" if clear > clear_limit else f"; noise changes at most {most:.0f}"
    ratio = max(changed / limit, clear / clear_limit) if most else None
    return Finding(name, ratio, Symptom.VALUES, problem, noisy=True, certain=not noise.discontinuous)


def _times(ratio: float) -> str:
    return f"{ratio:.2f} times" if ratio < 10 else f"{ratio:,.0f} times" if ratio < 1e6 else f"{ratio:.1e} times"
