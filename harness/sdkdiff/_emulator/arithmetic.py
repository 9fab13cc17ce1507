"""Fixed-point primitives.

Codes and accumulators are integers held in floating-point arrays, so that BLAS can multiply them. That is exact, in
any order of summation, while every partial sum stays within the mantissa: `carrier` picks a type in which it does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sdkdiff._core.outcome import Array

Limits = tuple[float, float]
NO_LIMITS: Limits = (-math.inf, math.inf)

_FLOAT32_INTEGERS = 2.0**24
_FLOAT64_BITS = 52
_ACCUMULATOR_BITS = 30
_FRACTION_BITS = 24


def carrier(bound: float) -> type[np.floating[Any]]:
    """The narrowest type that holds every integer up to `bound` in magnitude."""
    return np.float32 if bound <= _FLOAT32_INTEGERS else np.float64


def round_half_up(values: ArrayLike) -> Array:
    return np.asarray(np.floor(np.add(values, 0.5, dtype=np.float64)))


def round_half_away(values: ArrayLike) -> Array:
    return np.asarray(np.trunc(np.add(values, np.copysign(0.5, values), dtype=np.float64)))


def ceil_power_of_two(values: ArrayLike) -> Array:
    """For positive values."""
    mantissa, exponent = np.frexp(np.asarray(values, np.float64))
    return np.asarray(np.ldexp(1.0, exponent - (mantissa == 0.5)))


def saturate(values: Array, limits: Limits) -> Array:
    """Clamp whole numbers, in place, and return them as codes."""
    values = np.asarray(values)
    return values.clip(*limits, out=values).astype(np.float32, copy=False)


@dataclass(frozen=True)
class Grid:
    """The values that a tensor can take: `step` times a code from `low` to `high`.

    Codes are centred, with the zero point already taken off. Zero is then code 0 on every grid, and no kernel needs
    to know whether a scheme is asymmetric.
    """

    step: float
    low: int
    high: int
    signed: bool
    """How memory holds it."""

    @classmethod
    def of(cls, step: float, bits: int, *, signed: bool, zero_point: int = 0) -> "Grid":
        low = -zero_point - (1 << bits - 1) * signed
        return cls(step, low, low + (1 << bits) - 1, signed)

    @classmethod
    def for_type(cls, dtype: np.dtype[Any], step: float = 1.0, zero_point: int = 0) -> "Grid":
        return cls.of(step, 8 * dtype.itemsize, signed=dtype.kind == "i", zero_point=zero_point)

    @property
    def bits(self) -> int:
        return (self.high - self.low).bit_length()

    @property
    def zero_point(self) -> int:
        return -self.low - (1 << self.bits - 1) * self.signed

    @property
    def bound(self) -> int:
        return max(-self.low, self.high)

    def code_limits(self, limits: Limits = NO_LIMITS) -> Limits:
        """The codes at which to saturate so that values also stay within `limits`."""
        low, high = (math.floor(min(max(limit / self.step, self.low), self.high) + 0.5) for limit in limits)
        return low, high

    def quantise(self, values: Array, limits: Limits = NO_LIMITS) -> Array:
        """Ties round up, infinities saturate and NaN becomes zero."""
        codes = saturate(round_half_up(np.divide(values, self.step, dtype=np.float64)), self.code_limits(limits))
        codes[np.isnan(codes)] = 0
        return codes

    def dequantise(self, codes: Array, dtype: np.dtype[Any]) -> Array:
        return np.asarray(np.multiply(codes, self.step, dtype=np.float64) + 0.0, dtype)


class Requantiser:
    """Accumulators to codes: add the bias, multiply by an integer, shift right with ties rounding up, and saturate.

    `ratio` (accumulator step over output step, one or one per channel) becomes a multiplier of `multiplier_bits` and
    a shift; a power of two is a plain shift. Accumulators wider than 30 bits are first shifted down to that, with
    the same rounding, if there is a multiplier. `bound` is the largest magnitude of an accumulator without its bias.
    """

    def __init__(
        self, ratio: ArrayLike, bound: float, limits: Limits, multiplier_bits: int, bias: ArrayLike = 0
    ) -> None:
        mantissa, exponent = np.frexp(np.asarray(ratio, np.float64))
        factor = np.ldexp(round_half_up(np.ldexp(mantissa, multiplier_bits)), exponent - multiplier_bits)
        bound += float(np.abs(bias).max())
        self._limits = limits
        self._shift_only = bool((mantissa == 0.5).all())
        if self._shift_only:
            self._type = carrier(bound + 1 / float(factor.min())) if factor.max() <= 1 else np.float64
            self._early_shift = 0
            self._offset = np.asarray(factor * bias + 0.5, self._type)
        else:
            self._type = np.float64
            self._early_shift = max(0, int(bound).bit_length() - _ACCUMULATOR_BITS)
            self._offset = np.asarray(bias if self._early_shift else factor * bias + 0.5, np.float64)
        self._factor = np.asarray(np.ldexp(factor, self._early_shift), self._type)

    def __call__(self, accumulators: Array) -> Array:
        if self._early_shift:
            values = round_half_up(np.ldexp(accumulators + self._offset, -self._early_shift)) * self._factor + 0.5
        else:
            values = np.multiply(accumulators, self._factor, dtype=self._type)
            values += self._offset
        values = np.asarray(values)
        return saturate(np.floor(values, out=values), self._limits)


class WeightedSum:
    """The sum of codes times integer multipliers, plus an integer offset, then one rounding shift and saturation.

    `ratios` and `offset` are in output steps, may be arrays, and keep 24 fractional bits where the sum has room.
    """

    def __init__(self, ratios: Sequence[ArrayLike], bounds: Sequence[float], offset: ArrayLike, limits: Limits) -> None:
        largest = sum(float(np.abs(ratio).max()) * bound for ratio, bound in zip(ratios, bounds, strict=True))
        largest += float(np.abs(offset).max()) + 1
        shift = min(_FRACTION_BITS, _FLOAT64_BITS - math.frexp(largest)[1])

        def fixed(value: ArrayLike) -> Array:
            return np.asarray(np.ldexp(round_half_away(np.ldexp(np.asarray(value, np.float64), shift)), -shift))

        self._factors = [fixed(ratio) for ratio in ratios]
        self._offset = fixed(offset) + 0.5
        self._limits = limits

    def __call__(self, *terms: Array) -> Array:
        total = self._offset
        for codes, factor in zip(terms, self._factors, strict=True):
            total = total + np.multiply(codes, factor, dtype=np.float64)
        return saturate(np.floor(total), self._limits)
