"""Checks of an output's form: its presence, type and shape, and patterns that no rounding produces."""

from collections.abc import Sequence

import numpy as np

from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.finding import Finding
from sdkdiff._verdict.statistics import Target
from sdkdiff._verdict.verdict import Symptom

_FEWEST_TELLING_ELEMENTS = 3


def aligned(name: str, actual: Sequence[Sample], expected: Sequence[Array]) -> list[Array] | Finding:
    """The output in each sample, without extra leading ones, or what is wrong with its form."""
    arrays = []
    for number, want in enumerate(expected):
        where = f" in sample {number}" if number else ""
        if number >= len(actual) or name not in actual[number]:
            return Finding(name, symptom=Symptom.MISSING, problem=f"is missing{where}")
        got = actual[number][name]
        if _type_name(got) != _type_name(want):
            return Finding(name, symptom=Symptom.TYPE, problem=f"is {_type_name(got)}{where}, not {_type_name(want)}")
        if got.shape != (1,) * (got.ndim - want.ndim) + want.shape:
            problem = f"has shape {list(got.shape)}{where}, not {list(want.shape)}"
            return Finding(name, symptom=Symptom.SHAPE, problem=problem)
        arrays.append(got.reshape(want.shape))
    return arrays


def _type_name(array: Array) -> str:
    return "string" if array.dtype.kind in "OUS" else array.dtype.name


def pattern(arrays: Sequence[Array], values: Array, target: Target, leeway: Array) -> str:
    """Says what is zeroed or constant, or nothing. Only elements that are off by more than their `leeway` count."""
    lost = (values == 0) & (np.abs(target.finite) > leeway)
    if np.count_nonzero(lost) >= _FEWEST_TELLING_ELEMENTS or (lost.size and lost.all()):
        if not values.any():
            return "is all zeros"
        if found := _zeroed_part(arrays, values == 0, lost):
            return found
    if values.size > 1 and values[0] == values[-1] and (values == values[0]).all():
        off = np.abs(target.finite - values[0]) > leeway
        varies = (target.finite - leeway).max() > (target.finite + leeway).min()
        if varies and np.count_nonzero(off) >= min(_FEWEST_TELLING_ELEMENTS, values.size):
            return f"is constant: every value is {values[0]:.6g}"
    return ""


def _zeroed_part(arrays: Sequence[Array], zero: Array, lost: Array) -> str:
    shape = arrays[0].shape
    if any(array.shape != shape for array in arrays):
        return ""
    always_zero, losses = zero.reshape(-1, *shape).all(axis=0), lost.reshape(-1, *shape).sum(axis=0)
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
