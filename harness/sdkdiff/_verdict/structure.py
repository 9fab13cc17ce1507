"""Checks of an output's form: its presence, type and shape, and patterns that no rounding produces."""

import math
from collections.abc import Sequence

import numpy as np

from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.noise import Noise
from sdkdiff._verdict.statistics import SMALLEST_NORMAL, Target, blocks, finite_size, per_value
from sdkdiff._verdict.verdict import Finding, Symptom

_FEWEST_TELLING_ELEMENTS = 3
"""One or two values that are zero make no pattern."""
_PATTERN_MARGIN = 2.0
"""Times a value's own noise. It can be less than for a value alone, since several must be off in just the same way."""


def aligned(name: str, actual: Sequence[Sample], expected: Sequence[Array]) -> list[Array] | Finding:
    """The output in each sample, without extra leading ones, or what is wrong with its form."""
    arrays = []
    for number, want in enumerate(expected):
        where = f" in sample {number}" if number else ""
        if number >= len(actual) or name not in actual[number]:
            return Finding(name, symptom=Symptom.MISSING, problem=f"is missing{where}")
        got = actual[number][name]
        if got.dtype != want.dtype and _type_name(got) != _type_name(want):
            return Finding(name, symptom=Symptom.TYPE, problem=f"is {_type_name(got)}{where}, not {_type_name(want)}")
        if got.shape != (1,) * (got.ndim - want.ndim) + want.shape:
            problem = f"has shape {list(got.shape)}{where}, not {list(want.shape)}"
            return Finding(name, symptom=Symptom.SHAPE, problem=problem)
        arrays.append(got if got.shape == want.shape else got.reshape(want.shape))
    return arrays


def _type_name(array: Array) -> str:
    return "string" if array.dtype.kind in "OUS" else array.dtype.name


def pattern(arrays: Sequence[Array], target: Target, noise: Noise, widening: float) -> str:
    """Says what is zeroed or constant, or nothing. Only values that noise could not have made so count."""
    filled = [array for array in arrays if array.size]
    if not filled:
        return ""
    # Every such pattern reaches the last value of a sample.
    last = float(filled[-1].flat[-1])
    constant = filled[0].flat[0] == last and all((array == last).all() for array in filled)
    if not math.isfinite(last) or (last and not constant):
        return ""
    spreads = np.split(noise.spread, np.cumsum([array.size for array in arrays])[:-1])

    def tolerance(spread: Array) -> Array:
        return widening * (_PATTERN_MARGIN * spread + noise.coarsest_step + SMALLEST_NORMAL)

    def is_off(right: Array, spread: Array) -> Array:
        return np.asarray(finite_size(right - last) > tolerance(spread))

    same = np.concatenate([(array == last).ravel() for array in arrays])
    lost = same & per_value(is_off, np.bool_, target.arrays, spreads)
    if np.count_nonzero(lost) < min(_FEWEST_TELLING_ELEMENTS, lost.size):
        return ""
    if not last:
        return "is all zeros" if constant else _zeroed_part(arrays, same, lost)
    floor, ceiling = -math.inf, math.inf
    for values, spread in blocks(target.arrays, spreads):
        right = np.where(np.isfinite(values), values, 0.0)
        floor, ceiling = max(floor, (right - tolerance(spread)).max()), min(ceiling, (right + tolerance(spread)).min())
    return f"is constant: every value is {last:.6g}" if floor > ceiling else ""


def _zeroed_part(arrays: Sequence[Array], zero: Array, lost: Array) -> str:
    shape = arrays[0].shape
    if any(array.shape != shape for array in arrays):
        return ""
    always_zero, losses = zero.reshape(-1, *shape).all(axis=0), lost.reshape(-1, *shape).sum(axis=0, dtype=np.int32)
    for axis, size in enumerate(shape):
        others = tuple(other for other in range(len(shape)) if other != axis)
        length = _zeroed_tail(np.asarray(np.all(always_zero, axis=others)), losses.sum(axis=others))
        if length:
            return f"has a zeroed tail: the last {length} of {size} along axis {axis}"
    length = _zeroed_tail(always_zero.ravel(), losses.ravel())
    return f"has a zeroed tail: the last {length} of {always_zero.size} values" if length else ""


def _zeroed_tail(zero: Array, losses: Array) -> int:
    length = int(np.argmin(zero[::-1]))
    return length if length and losses[-length:].sum() >= _FEWEST_TELLING_ELEMENTS else 0
