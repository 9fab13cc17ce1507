"""Values to stand in for a user's. They take from the real ones only the sign and rough size, never a position."""

import math
from collections.abc import Callable

import numpy as np

from sdkdiff._core.outcome import Array

Recipe = Callable[[Array, np.random.Generator], Array]

_LEVELS = 8
_PLAIN_DIGITS = 2


def simple(array: Array, random: np.random.Generator) -> Array:
    """Small whole numbers times one power of two, which a person can check by hand."""
    values = _finite(array)
    steps = random.integers(1, _LEVELS, array.shape, endpoint=True) * _signs(values, array.shape, random)
    typical = math.sqrt(float(np.mean(values * values))) or 1.0
    unit = 2.0 ** round(math.log2(typical / (_LEVELS / 2)))
    if _is_whole(array):
        return _spread(array, random)
    return _as(steps * unit, array)


def seeded(array: Array, random: np.random.Generator) -> Array:
    """Random values of about the same mean, spread and range, with about the same share of zeros, NaN and Inf."""
    values = _finite(array)
    low, high = _rounded(values.min(), math.floor), _rounded(values.max(), math.ceil)
    if _is_whole(array):
        low, high = values.min(), values.max()
    mean, spread = _rounded(values.mean(), round, digits=1), _rounded(values.std(), round, digits=1)
    made = random.normal(mean, spread, array.size)
    made = np.where((made < low) | (made > high), random.uniform(low, high, array.size), made)
    made[random.random(array.size) < round(float(np.mean(values == 0)), 1)] = 0
    everything = array.astype(np.float64)
    special = [low, high, *np.unique(everything[~np.isfinite(everything)])]
    places = random.permutation(array.size)[: len(special)]
    made[places] = sorted(special, key=lambda value: -abs(value))[: len(places)]
    return _as(made.reshape(array.shape), array)


def uniform(array: Array, random: np.random.Generator) -> Array:
    """One round value throughout, for faults that need a tensor to be constant or nearly so."""
    return _as(np.full(array.shape, _rounded(np.median(_finite(array)), round)), array)


def power_of_two(array: Array, random: np.random.Generator) -> Array:
    """Of a scalar. Products of such scales stay exact, as the scale of a quantised bias must."""
    value = float(_finite(array)[0])
    return _as(np.full(array.shape, math.copysign(2.0 ** round(math.log2(abs(value))), value) if value else 0), array)


def placeholders(array: Array, random: np.random.Generator) -> Array:
    return np.array([f"s{number}" for number in random.integers(0, _LEVELS, array.size)], object).reshape(array.shape)


def is_plain(array: Array) -> bool:
    """Whether it holds just one round value, such as a bound of 6 or an epsilon, and so tells nothing of its owner."""
    if not array.size:
        return True
    if array.dtype.kind in "OUSc":
        return False
    value = float(array.flat[0])
    if not (np.isnan(array.astype(np.float64)) if math.isnan(value) else array == array.flat[0]).all():
        return False
    if not math.isfinite(value) or abs(value) >= float(np.finfo(np.float32).max) or _is_whole(array):
        return True
    is_power_of_two = abs(math.frexp(value)[0]) == 0.5
    return is_power_of_two or bool(_as(np.array(_rounded(value, round)), array) == array.flat[0])


def _spread(array: Array, random: np.random.Generator) -> Array:
    """Whole numbers over the same range, so that indices stay valid and quantised codes keep their size."""
    values = _finite(array)
    low, high = values.min(), values.max()
    return _as(np.rint(random.uniform(low - 0.49, high + 0.49, array.shape)), array)


def _signs(values: Array, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if values.min() >= 0 or values.max() <= 0:
        return np.full(shape, 1 if values.min() >= 0 else -1)
    return np.asarray(random.permutation(np.resize([1, -1], math.prod(shape))).reshape(shape))


def _finite(array: Array) -> Array:
    values = array.astype(np.float64).ravel()
    values = np.clip(values[np.isfinite(values)], -1e150, 1e150)
    return values if values.size else np.zeros(1)


def _is_whole(array: Array) -> bool:
    return array.dtype.kind in "biu" or "int" in array.dtype.name


def _rounded(value: float, direction: Callable[[float], int], digits: int = _PLAIN_DIGITS) -> float:
    if not value:
        return 0.0
    exponent = math.floor(math.log10(abs(value))) - digits + 1
    return float(f"{direction(round(value / 10.0**exponent, 4))}e{exponent}")


def _as(values: Array, like: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.rint(values) if _is_whole(like) else values).astype(like.dtype)
