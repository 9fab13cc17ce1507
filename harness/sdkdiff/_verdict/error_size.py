"""The size of one output's error, in the few numbers that it takes to hold B's to A's.

Every figure that sdkdiff gives of an error is made of the same `distance` of each value.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdkdiff._core.numerics import NumberFormat
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.statistics import SMALLEST_NORMAL, Target, are_equal, blocks, distance, dot, finite_size, flat

_SAMPLED_VALUES = 4096
_FEWEST_VALUES_TO_COLLAPSE = 3
_FRACTION_BITS = {NumberFormat.FLOAT32: 23, NumberFormat.FLOAT16: 10, NumberFormat.BFLOAT16: 7, NumberFormat.FLOAT8: 3}


@dataclass(frozen=True, slots=True)
class ErrorSize:
    rms: float
    """As a share of the right values' RMS. For labels and text, the share that differ."""
    gain: float = 0.0
    """The part of the error that is in proportion to the right values: 0.05 if they came out 5% too large."""
    count: float = 0.0
    """How many values carry the error, in effect. The fewer, the more of its size is luck."""
    rounding: float = 0.0
    """What rounding the right values once to the declared format costs, in the unit of `rms`."""
    typical: float = 0.0
    """The squared mean of roots, in that unit. It hardly feels the few large errors that can make up the RMS."""
    signal_count: float = 0.0
    """How many of the right values carry the signal, in effect: of a detector's scores, those of its few objects."""


def paired(name: str, actual: Sequence[Sample], expected: Sequence[Sample]) -> tuple[list[Array], list[Array]] | None:
    """One output of each sample that has a right value for it. None if it is missing or of another size or kind."""
    pairs = [(got.get(name), want[name]) for got, want in zip(actual, expected, strict=False) if name in want]
    fitting = [
        (got, want)
        for got, want in pairs
        if got is not None and got.size == want.size and (got.dtype.kind in "OUS") == (want.dtype.kind in "OUS")
    ]
    return (
        ([got for got, _ in fitting], [want for _, want in fitting]) if pairs and len(fitting) == len(pairs) else None
    )


def error_size(
    actual: Sequence[Array],
    expected: Sequence[Array],
    stored_as: NumberFormat = NumberFormat.FLOAT32,
    span: float = 0.0,
) -> ErrorSize:
    """Over pairs of arrays of equal size. Infinite where NaN or Inf stands on one side only.

    `span` is the range whose steps count as rounding, if that is wider than the values' own.
    """
    size = sum(array.size for array in expected)
    if not size:
        return ErrorSize(0.0)
    if expected[0].dtype.kind in "bOUS":
        changed = int(np.count_nonzero(flat(actual) != flat(expected)))
        return ErrorSize(changed / size, count=changed)
    if not stored_as.is_fixed_point and all(map(are_equal, actual, expected)):
        return ErrorSize(0.0, rounding=rounding_error(stored_as, 0.0, 0.0))
    signal = noise = fourth = signal_fourth = along = low = high = 0.0
    with np.errstate(all="ignore"):
        for right, error in _errors(actual, expected):
            squares, powers = error * error, right * right
            signal, noise = signal + float(powers.sum()), noise + float(squares.sum())
            signal_fourth += dot(powers, powers)
            fourth, along = fourth + dot(squares, squares), along + dot(error, right)
            low, high = min(low, float(right.min())), max(high, float(right.max()))
    rounding = rounding_error(stored_as, max(high - low, span), signal / size)
    if not noise:
        return ErrorSize(0.0, rounding=rounding)
    if not (signal and math.isfinite(noise + signal)):
        return ErrorSize(math.inf)
    sampled = _sampled_errors(actual, expected)
    count = min(noise / fourth * noise, _distinct_errors(sampled)) if 0 < fourth < math.inf else 1.0
    typical = float(np.sqrt(np.abs(sampled)).mean()) ** 2 / math.sqrt(signal / size) if sampled.size else 0.0
    signal_count = signal / signal_fourth * signal if 0 < signal_fourth < math.inf else 1.0
    return ErrorSize(math.sqrt(noise / signal), along / signal, count, rounding, typical, signal_count)


def relative_error(actual: Sequence[Sample], expected: Sequence[Sample], name: str) -> float:
    """The `rms` of one tensor over all samples. Infinite if it is missing or of another size."""
    return error_size(*pair).rms if (pair := paired(name, actual, expected)) else math.inf


class Gap(NamedTuple):
    """The error of one sample, which is quick to work out. Infinite for another shape or type."""

    rms: float
    largest: float
    relative: float
    """The largest beside its own value, which shows a fault among small values next to large ones, if asked for."""


def gap(got: Array | None, want: Array, *, relative: bool = True) -> Gap:
    if got is None or got.size != want.size or _form(got) != _form(want):
        return Gap(math.inf, math.inf, math.inf)
    if want.dtype.kind in "OUS":
        share = float(Target([want]).differs([got]).mean()) if want.size else 0.0
        return Gap(share, share, share)
    squares = largest = beside_own = 0.0
    typical = Target([want]).median + SMALLEST_NORMAL if relative else 0.0
    with np.errstate(over="ignore"):
        for values, right in blocks([got], [want]):
            error = distance(values, right)
            squares, largest = squares + dot(error, error), max(largest, float(error.max(initial=0)))
            if relative:
                beside_own = max(beside_own, float((error / (finite_size(right) + typical)).max(initial=0)))
    return Gap(math.sqrt(squares / (want.size or 1)), largest, beside_own)


def _form(array: Array) -> tuple[object, ...]:
    return "text" if array.dtype.kind in "OUS" else array.dtype, *(size for size in array.shape if size != 1)


def nans_in(got: Array | None, want: Array) -> int:
    """How many values are NaN or Inf on one side only."""
    if got is None or got.size != want.size or not got.dtype.kind == want.dtype.kind == "f":
        return 0
    return sum(int(np.count_nonzero(np.isinf(distance(*block)))) for block in blocks([got], [want]))


def _sampled_errors(actual: Sequence[Array], expected: Sequence[Array]) -> Array:
    stride = sum(array.size for array in expected) // _SAMPLED_VALUES | 1
    pairs = zip(actual, expected, strict=True)
    with np.errstate(all="ignore"):
        errors = np.concatenate([got.flat[::stride].astype(np.float64) - want.flat[::stride] for got, want in pairs])
    return np.asarray(errors[np.isfinite(errors)])


def _distinct_errors(errors: Array) -> float:
    """The plain background of a picture is one value many times over, and so is its error: that counts as one."""
    with np.errstate(all="ignore"):
        values, repeats = np.unique(errors, return_counts=True)
        energies = repeats * values**2
        return float(energies.sum()) ** 2 / spread if 0 < (spread := dot(energies, energies)) < math.inf else math.inf


def _errors(actual: Sequence[Array], expected: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """The right values, with 0 for NaN and Inf, and the `distance` from them with its sign."""
    for got, want in blocks(actual, expected):
        error = got - want
        if not math.isfinite(error.sum()):
            want, error = np.where(np.isfinite(want), want, 0.0), np.copysign(distance(got, want), error)
        yield want, error


def rounding_error(stored_as: NumberFormat, span: float, mean_square: float) -> float:
    if not stored_as.is_fixed_point:
        return 0.5 ** _FRACTION_BITS[stored_as] / math.sqrt(12)
    return span * 0.5**stored_as.bits / math.sqrt(12 * mean_square) if mean_square else 0.0


def collapse(arrays: Sequence[Array]) -> str:
    """Says how an output lost all its information, over every sample, or nothing."""
    arrays = [array for array in arrays if array.size]
    if sum(array.size for array in arrays) < _FEWEST_VALUES_TO_COLLAPSE or arrays[0].dtype.kind in "OUS":
        return ""
    first = arrays[0].flat[0]
    if not np.isfinite(first):
        return "" if any(np.isfinite(array).any() for array in arrays) else "all NaN or Inf"
    if all(array.flat[-1] == first and (array == first).all() for array in arrays):
        return "constant" if first else "all zeros"
    return ""
