"""The ways in which an error is sized. Twins and toolchains are measured by the same code."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sdkdiff._core.outcome import Array

_MOST_VALUES_FOR_A_MEDIAN = 4096
_FEWEST_VALUES_IN_A_SLICE = 16
_PRINTED_UNITS = (1e-4, 1e-5)


def flat(arrays: Sequence[Array]) -> Array:
    """One output over all samples: numbers as float64, and text as objects."""
    if arrays[0].dtype.kind in "OUS":
        items = [
            item.decode(errors="replace") if isinstance(item, bytes) else str(item) for a in arrays for item in a.flat
        ]
        return np.array(items, dtype=object)
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float64, casting="unsafe")


class Target:
    """The right values of one output over all samples."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self.values = flat(arrays)
        self.is_float = arrays[0].dtype.kind not in "biuOUS"

    @cached_property
    def finite(self) -> Array:
        """The values, with 0 for NaN and Inf."""
        return np.where(np.isfinite(self.values), self.values, 0.0)

    @cached_property
    def magnitudes(self) -> Array:
        """What each element's float error is relative to. A median keeps a few huge values from hiding the rest."""
        sizes = np.abs(self.finite)
        present = sizes[sizes > 0]
        present = np.sort(present[:: present.size // _MOST_VALUES_FOR_A_MEDIAN + 1])
        magnitudes: Array = sizes + (present[present.size // 2] if present.size else 0.0)
        return magnitudes

    @cached_property
    def last_decimal(self) -> float:
        """The unit of the last digit, if the values were printed with four or five decimals and read back. Else 0."""
        values = self.finite[:_MOST_VALUES_FOR_A_MEDIAN]

        def are_multiples(unit: float) -> bool:
            return np.array_equal((np.rint(values / unit) * unit).astype(np.float32), values)

        if self.arrays[0].dtype != np.float32 or are_multiples(10 * _PRINTED_UNITS[0]):
            return 0.0
        largest = float(np.abs(values).max())
        return next((unit for unit in _PRINTED_UNITS if 1e3 < largest / unit < 1e6 and are_multiples(unit)), 0.0)

    def error(self, values: Array) -> Array:
        """Signed, and infinite where NaN or Inf stands on one side only."""
        with np.errstate(invalid="ignore", over="ignore"):
            error: Array = values - self.values
            if not math.isfinite(error.sum()):
                agree = (values == self.values) | (np.isnan(values) & np.isnan(self.values))
                error = np.where(agree, 0.0, np.where(np.isfinite(error), error, np.inf))
        return error

    def sizes(self, error: Array, *, quantised: bool) -> dict[str, float]:
        """`error` must be finite."""
        if not error.size:
            return {}
        absolute = np.abs(error)
        sizes = {"largest": float(absolute.max()), "rms": rms(error)}
        if quantised:
            # A mean of roots hardly feels the few values that were clipped, and a plain mean averages rounding away.
            sizes["typical"] = float(np.sqrt(absolute).sum() / error.size) ** 2
            sizes["mean"] = abs(float(error.sum())) / error.size
        elif self.is_float and self.magnitudes[0]:
            sizes["relative"] = float((absolute / self.magnitudes).max())
        return sizes

    @cached_property
    def _sliced_axes(self) -> list[int]:
        shape = self.arrays[0].shape
        if any(array.shape != shape for array in self.arrays):
            return []
        return [axis for axis, size in enumerate(shape) if 1 < size <= self.values.size // _FEWEST_VALUES_IN_A_SLICE]

    def slice_sizes(self, error: Array) -> Array:
        """The RMS error of each channel, row, column and so on, one axis after another."""
        if not self._sliced_axes:
            return np.zeros(0)
        shape = self.arrays[0].shape
        squares = np.square(error).reshape(len(self.arrays), -1).sum(axis=0)
        blocks = [squares.reshape(math.prod(shape[:axis]), shape[axis], -1) for axis in self._sliced_axes]
        sums = np.concatenate([np.einsum("abc->b", block) * block.shape[1] for block in blocks])
        return np.asarray(np.sqrt(sums / error.size))

    def slice_name(self, position: int) -> str:
        """Of an element of `slice_sizes`."""
        shape = self.arrays[0].shape
        return [f"index {at} of axis {axis}" for axis in self._sliced_axes for at in range(shape[axis])][position]


def rms(values: Array) -> float:
    return math.sqrt(dot(values, values) / values.size) if values.size else 0.0


def dot(left: Array, right: Array) -> float:
    """Not through BLAS, whose threads spin for milliseconds on every call when the cores are busy."""
    return float(np.einsum("i,i", left, right))
