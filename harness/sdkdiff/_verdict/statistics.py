"""The ways in which an error is sized. Simulations and toolchains are measured by the same code."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from sdkdiff._core.mapped import let_go
from sdkdiff._core.outcome import Array

_BLOCK = 1 << 16
"""The values that are worked on at once in float64. They fit a CPU's cache, and no whole output is ever copied."""
_MOST_VALUES_SAMPLED = 4096
"""Enough for a median to within a few percent."""
_FEWEST_VALUES_IN_A_SLICE = 16
"""The RMS of fewer varies too much from one correct run to the next."""
SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
"""A runtime may flush what is smaller to zero."""

_MASKED = float(np.finfo(np.float32).min)
_PRINTED_UNITS = (1e-4, 1e-5)
"""The last digit of PyTorch's `print`, and of `%.5f`."""
_PRINTED_SIZES = (1e3, 1e6)
"""In such units. Smaller values are multiples by design, and larger ones because float32 has no more digits."""


def flat(arrays: Sequence[Array]) -> Array:
    """One output over all samples: numbers as float64, and text as objects."""
    if arrays[0].dtype.kind in "OUS":
        items = [
            item.decode(errors="replace") if isinstance(item, bytes) else str(item) for a in arrays for item in a.flat
        ]
        return np.array(items, dtype=object)
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float64, casting="unsafe")


def blocks(*sides: Sequence[Array]) -> Iterator[tuple[Array, ...]]:
    """`flat` of each side, a bounded part at a time. The sides' arrays pair up in size."""
    if sum(array.size for array in sides[0]) <= _BLOCK:
        yield tuple(map(flat, sides))
        return
    for arrays in zip(*sides, strict=True):
        whole = [array.ravel() for array in arrays]
        for start in range(0, whole[0].size, _BLOCK):
            yield tuple(flat([array[start : start + _BLOCK]]) for array in whole)
        let_go(arrays)


def per_value(function: Callable[..., Array], dtype: type[np.generic], *sides: Sequence[Array]) -> Array:
    """`function` of the sides' `blocks`, as one flat array."""
    result, start = np.empty(sum(array.size for array in sides[0]), dtype), 0
    for block in blocks(*sides):
        result[start : start + block[0].size] = function(*block)
        start += block[0].size
    return result


def are_equal(got: Array, want: Array) -> bool:
    """A worker's output is the expected array itself if it has the same bits, and then neither is read."""
    return got is want or np.array_equal(got, want)


def distance(got: Array, want: Array) -> Array:
    """Infinite where NaN or Inf stands on one side only."""
    with np.errstate(invalid="ignore", over="ignore"):
        error: Array = np.abs(got - want)
        if not math.isfinite(error.sum()):
            error = np.where(agree(got, want), 0.0, np.where(np.isfinite(error), error, np.inf))
    return error


def agree(got: Array, want: Array) -> Array:
    """Equal, both NaN, or -Inf for the lowest float32, which is how attention masks spell it."""
    return np.asarray((got == want) | (np.isnan(got) & np.isnan(want)) | (np.isneginf(got) & (want == _MASKED)))


def finite_size(values: Array) -> Array:
    """The absolute values, with 0 for NaN and Inf."""
    sizes: Array = np.abs(values)
    return sizes if math.isfinite(sizes.max(initial=0)) else np.where(np.isfinite(values), sizes, 0.0)


class Target:
    """The right values of one output over all samples. Errors are averaged over the last `ordinary`, or over all."""

    def __init__(self, arrays: Sequence[Array], ordinary: int = 0) -> None:
        self.averaged = slice(sum(array.size for array in arrays[:-ordinary]), None)
        self.arrays = arrays
        self.size = sum(array.size for array in arrays)
        self.is_float = arrays[0].dtype.kind not in "biuOUS"

    @property
    def largest(self) -> float:
        return self._summary[0]

    @property
    def rms(self) -> float:
        return self._summary[1]

    @property
    def median(self) -> float:
        """Of the sizes that are not zero. Unlike the RMS, it lets no few huge values hide the rest."""
        return self._summary[2]

    @cached_property
    def _summary(self) -> tuple[float, float, float]:
        largest, squares, sampled = 0.0, 0.0, []
        for (values,) in blocks(self.arrays):
            sizes = finite_size(values)
            largest, squares = max(largest, float(sizes.max(initial=0))), squares + dot(sizes, sizes)
            nonzero = sizes if sizes.min(initial=1) else sizes[sizes > 0]
            sampled.append(nonzero[:: self.size // _MOST_VALUES_SAMPLED + 1].copy())
        present = np.sort(np.concatenate(sampled))
        return (
            largest,
            math.sqrt(squares / (self.size or 1)),
            float(present[present.size // 2]) if present.size else 0.0,
        )

    @cached_property
    def last_decimal(self) -> float:
        """The unit of the last digit, if the values were printed with four or five decimals and read back. Else 0."""
        if self.arrays[0].dtype != np.float32:
            return 0.0
        values = finite_size(next(blocks(self.arrays))[0][:_MOST_VALUES_SAMPLED])

        def are_multiples(unit: float) -> bool:
            return np.array_equal((np.rint(values / unit) * unit).astype(np.float32), values)

        largest, (least, most) = float(values.max(initial=0)), _PRINTED_SIZES
        found = next((unit for unit in _PRINTED_UNITS if least < largest / unit < most and are_multiples(unit)), 0.0)
        return 0.0 if found and are_multiples(10 * _PRINTED_UNITS[0]) else found

    def error(self, arrays: Sequence[Array]) -> Array:
        """The `distance` of every value, in float32 unless the output has more digits."""
        dtype = np.float64 if self.arrays[0].itemsize > np.float32().itemsize else np.float32
        with np.errstate(over="ignore"):
            return per_value(distance, dtype, arrays, self.arrays)

    def differs(self, arrays: Sequence[Array]) -> Array:
        return per_value(np.not_equal, np.bool_, arrays, self.arrays)

    @cached_property
    def _sliced_axes(self) -> list[int]:
        shape = self.arrays[0].shape
        if any(array.shape != shape for array in self.arrays):
            return []
        most = (self.size - self.averaged.start) // _FEWEST_VALUES_IN_A_SLICE
        return [axis for axis, size in enumerate(shape) if 1 < size <= most]

    def slice_sizes(self, error: Array, *, overwrite: bool = False) -> Array:
        """The RMS error of each channel, row, column and so on, one axis after another."""
        if not self._sliced_axes:
            return np.zeros(0)
        error = error[self.averaged]
        shape, unit = self.arrays[0].shape, float(error.max()) or 1.0
        squares = np.divide(error, unit, out=error if overwrite else None)  # So that no square overflows.
        squares *= squares
        parts = [squares.reshape(-1, shape[axis], math.prod(shape[axis + 1 :])) for axis in self._sliced_axes]
        sums = np.concatenate([np.einsum("abc->b", part) * part.shape[1] for part in parts], dtype=np.float64)
        return np.asarray(unit * np.sqrt(sums / error.size))

    def slice_name(self, position: int) -> str:
        """Of an element of `slice_sizes`."""
        shape = self.arrays[0].shape
        return [f"index {at} of axis {axis}" for axis in self._sliced_axes for at in range(shape[axis])][position]


def sizes_of(error: Array, averaged: slice = slice(None)) -> dict[str, float]:
    """By the statistic's name. The typical error, a squared mean of roots, hardly feels a few clipped values."""
    squares = roots = 0.0
    largest, error = float(error.max(initial=0)), error[averaged]
    for start in range(0, error.size, _BLOCK):
        part = error[start : start + _BLOCK].astype(np.float64)
        squares, roots = squares + dot(part, part), roots + float(np.sqrt(part).sum())
    count = error.size or 1
    return {"largest": largest, "RMS": math.sqrt(squares / count), "typical": (roots / count) ** 2}


def dot(left: Array, right: Array) -> float:
    """Not through BLAS, whose threads spin for milliseconds on every call when the cores are busy."""
    return float(np.einsum("i,i", left, right))
