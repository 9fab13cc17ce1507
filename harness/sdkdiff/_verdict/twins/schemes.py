"""The ways in which a correct quantiser may lay a grid over a range."""

import functools
import math
import random
from dataclasses import dataclass, replace

import numpy as np

from sdkdiff._cases.case import Encoding
from sdkdiff._core.outcome import Array

_SMALLEST_STEP = 1e-30
_JITTER = 0.04
_TIGHT_SHARES = (0.25, None, 0.0, 0.5)


@dataclass(frozen=True)
class Grid:
    """x = (code - zero) * step, with codes from 0 to 2**bits - 1."""

    step: float
    zero: int
    bits: int

    def snap(self, values: Array) -> Array:
        """Round half to even, and saturate."""
        return _snap(values, self.step, -self.zero, 2**self.bits - 1 - self.zero)


@dataclass(frozen=True)
class Scheme:
    symmetric: bool
    ladder: float | None = None
    """Ranges are raised to this number times a power of two. None leaves them free."""
    unsigned: bool = False
    """Though symmetric, it spends no codes on negative values where there are none."""
    fixed_ranges: bool = False
    folds: bool = True
    """Per-channel factors that follow a layer are folded into its weights before those are rounded."""
    stretch: float = 1.0
    """Multiplies every step. Just above 1, it draws other rounding errors of the same size."""
    tight_share: float | None = None
    """The model's inputs, and this share of the other tensors, get a grid that fits their range with no room to spare.

    Real toolchains clip one tensor and spare the next. Clipping all or none hides the errors that then do not cancel.
    """

    def for_tensor(self, name: str, *, is_input: bool) -> "Scheme":
        if self.tight_share is None:
            return self
        tight = is_input or random.Random(f"{self.stretch} {name}").random() < self.tight_share
        return replace(self, symmetric=False, ladder=None) if tight else self

    def grid(self, low: float, high: float, bits: int) -> Grid:
        if not self.symmetric:
            step = max((high - low) / (2**bits - 1), _SMALLEST_STEP)
            return Grid(step * self.stretch, round(-low / step), bits)
        reach = max(-low, high, _SMALLEST_STEP)
        zero = 0 if self.unsigned and low >= 0 else 2 ** (bits - 1)
        if self.ladder is None:
            return Grid(reach / (2**bits - 1 - zero) * self.stretch, zero, bits)
        reach = self.ladder * 2.0 ** math.ceil(math.log2(reach / self.ladder))
        return Grid(reach / (2**bits - zero) * self.stretch, zero, bits)

    def grid_for(self, values: Array, bits: int, min_range: float = 0.0) -> Grid:
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if not math.isfinite(high - low):
            return self.grid_for(values[np.isfinite(values)], bits, min_range)
        return self.grid(low, max(high, low + min_range), bits)

    def encoded_grid(self, encoding: Encoding) -> Grid:
        return Grid(encoding.scales[0] * self.stretch, encoding.zero_points[0], encoding.bits)

    def snap_per_channel(self, values: Array, encoding: Encoding) -> Array:
        axis = next((axis for axis, size in enumerate(values.shape) if size == len(encoding.scales)), None)
        if axis is None:
            return self.grid_for(values, encoding.bits).snap(values)
        shape = [-1 if other == axis else 1 for other in range(values.ndim)]
        steps, zeros = np.reshape(encoding.scales, shape) * self.stretch, np.reshape(encoding.zero_points, shape)
        return _snap(values, steps, -zeros, 2**encoding.bits - 1 - zeros)


def _snap(values: Array, step: float | Array, lowest: int | Array, highest: int | Array) -> Array:
    codes = np.asarray(values / step)
    np.rint(codes, out=codes)
    np.maximum(codes, lowest, out=codes)
    np.minimum(codes, highest, out=codes)
    codes *= step
    return codes


_POWER_OF_TWO = Scheme(symmetric=True, ladder=1.0)
_FIRST = (
    _POWER_OF_TWO,
    Scheme(symmetric=False, fixed_ranges=True),
    Scheme(symmetric=True, folds=False),
    Scheme(symmetric=True, ladder=1.0, unsigned=True, fixed_ranges=True, stretch=1.01),
    Scheme(symmetric=False, folds=False),
    Scheme(symmetric=True, ladder=2 ** (1 / 3), fixed_ranges=True),
    Scheme(symmetric=True, ladder=2 ** (2 / 3)),
    replace(_POWER_OF_TWO, fixed_ranges=True, folds=False, stretch=1.02),
)


@functools.cache
def scheme_of(twin: int) -> Scheme:
    """The first twins are the schemes in common use. Later ones are seeded variations of them."""
    scheme = _FIRST[twin % len(_FIRST)]
    if twin < len(_FIRST):
        return scheme
    draw = random.Random(twin)
    ladder = scheme.ladder if scheme.ladder in (None, 1.0) else 2 ** draw.random()
    tight_share = _TIGHT_SHARES[twin // len(_FIRST) % len(_TIGHT_SHARES)] if ladder else None
    return replace(scheme, ladder=ladder, stretch=1 + _JITTER * draw.random(), tight_share=tight_share)
