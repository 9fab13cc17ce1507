"""The ways in which a correct quantiser may choose a scale and a zero point for a range."""

import functools
import math
import random
from dataclasses import dataclass, replace

import numpy as np
import onnx

from sdkdiff._cases.case import Encoding
from sdkdiff._core.outcome import Array

FLOAT8_LARGEST = 448.0
_FLOAT8 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
_SMALLEST_SCALE = 1e-30
"""For a tensor of zeros. Its products with other scales are still above zero."""
_JITTER = 0.04
"""Enough to move most 8-bit values to another code, and too little to matter to the size of the noise."""


@dataclass(frozen=True)
class TensorQuantiser:
    """x = (code - zero_point) * scale, with codes from 0 to 2**bits - 1, or with fp8 numbers if it is `floating`."""

    scale: float
    zero_point: int
    bits: int
    floating: bool = False

    def snap(self, values: Array) -> Array:
        """Round half to even, and saturate."""
        if self.floating:
            codes = np.clip(values / self.scale, -FLOAT8_LARGEST, FLOAT8_LARGEST).astype(_FLOAT8)
            return np.asarray(codes.astype(values.dtype) * self.scale)
        return _snap(values, self.scale, -self.zero_point, 2**self.bits - 1 - self.zero_point)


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
    """Multiplies every scale. Just above 1, it draws other rounding errors of the same size."""

    def for_range(self, low: float, high: float, bits: int, *, floating: bool = False) -> TensorQuantiser:
        if not (self.symmetric or floating):
            scale = max((high - low) / (2**bits - 1), _SMALLEST_SCALE)
            return TensorQuantiser(scale * self.stretch, round(-low / scale), bits)
        reach = max(-low, high, _SMALLEST_SCALE)
        if self.ladder is not None:
            reach = self.ladder * 2.0 ** math.ceil(math.log2(reach / self.ladder))
        if floating:
            return TensorQuantiser(reach / FLOAT8_LARGEST * self.stretch, 0, bits, floating=True)
        zero_point = 0 if self.unsigned and low >= 0 else 2 ** (bits - 1)
        codes = 2**bits - zero_point - (self.ladder is None)
        return TensorQuantiser(reach / codes * self.stretch, zero_point, bits)

    def for_values(
        self, values: Array, bits: int, min_range: float = 0.0, *, floating: bool = False
    ) -> TensorQuantiser:
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if not math.isfinite(high - low):
            return self.for_values(values[np.isfinite(values)], bits, min_range, floating=floating)
        return self.for_range(low, max(high, low + min_range), bits, floating=floating)

    def encoded(self, encoding: Encoding) -> TensorQuantiser:
        return TensorQuantiser(encoding.scales[0] * self.stretch, encoding.zero_points[0], encoding.bits)

    def snap_per_channel(self, values: Array, encoding: Encoding) -> Array:
        axis = next((axis for axis, size in enumerate(values.shape) if size == len(encoding.scales)), None)
        if axis is None:
            return self.for_values(values, encoding.bits).snap(values)
        shape = [-1 if other == axis else 1 for other in range(values.ndim)]
        scales, zeros = np.reshape(encoding.scales, shape) * self.stretch, np.reshape(encoding.zero_points, shape)
        return _snap(values, scales, -zeros, 2**encoding.bits - 1 - zeros)


def _snap(values: Array, scale: float | Array, lowest: int | Array, highest: int | Array) -> Array:
    codes = np.asarray(values / scale)
    np.rint(codes, out=codes)
    np.maximum(codes, lowest, out=codes)
    np.minimum(codes, highest, out=codes)
    codes *= scale
    return codes


_POWER_OF_TWO = Scheme(symmetric=True, ladder=1.0)
COMMON_SCHEMES = (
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
def scheme_of(simulation: int) -> Scheme:
    """The first simulations have the schemes in common use. Later ones have seeded variations of them."""
    rounds, place = divmod(simulation, len(COMMON_SCHEMES))
    scheme = COMMON_SCHEMES[place]
    if not rounds:
        return scheme
    draw = random.Random(simulation)
    ladder = scheme.ladder if scheme.ladder in (None, 1.0) else 2 ** draw.random()
    return replace(scheme, ladder=ladder, stretch=1 + _JITTER * draw.random())
