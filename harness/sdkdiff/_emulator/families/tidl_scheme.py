"""TIDL's quantisation, after TI's guide and its PyTorch simulation. TI's "scale" is the reciprocal of a step."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid, Limits, ceil_power_of_two
from sdkdiff._emulator.calibration import Statistics
from sdkdiff._emulator.scheme import WIDE_BIAS_BITS, ChannelGrids, Scheme, row_extremes

_SMALLEST_RANGE = 2.0**-100
_WIDEST_CHANNEL_RATIO = 256
_CLIP_WEIGHTS_ABOVE = 15
_CLIP_WEIGHTS_AT_MEDIANS = 16


class ScaleType(IntEnum):
    FREE = 0
    POWER_OF_TWO = 1
    ASYMMETRIC = 4


@dataclass(frozen=True, kw_only=True)
class TidlScheme(Scheme):
    scale_type: ScaleType = ScaleType.FREE
    clips_weights: bool = False
    channel_wise: bool = False
    """Depthwise weights get a scale per channel."""

    def activation_grid(self, seen: Statistics, bits: int, limits: Limits) -> Grid:
        low, high = self._range(seen)
        if self.scale_type is ScaleType.ASYMMETRIC and low < 0:
            step = (high - low) / (2**bits - 1)
            return Grid.of(step, bits, signed=False, zero_point=round(-low / step))
        signed = seen.low < 0
        if self.scale_type is not ScaleType.POWER_OF_TWO:
            return Grid.of(max(-low, high) / (2 ** (bits - signed) - 1), bits, signed=signed)
        if not self.clips_activations and _is_trained_range(limits):
            low, high = limits
            signed = low < 0
        return Grid.of(float(ceil_power_of_two(max(-low, high))) / 2 ** (bits - signed), bits, signed=signed)

    def accumulator_grid(self, accumulator_step: Array, seen: Statistics, bits: int, limits: Limits) -> Grid:
        """With free scales there is no multiplier: the output is the accumulator after the smallest shift that fits."""
        grid = self.activation_grid(seen, bits, limits)
        if self.scale_type is not ScaleType.FREE or len(accumulator_step) > 1:
            return grid
        step = accumulator_step * np.maximum(ceil_power_of_two(grid.step / accumulator_step), 1)
        return Grid(step.item(), grid.low, grid.high, grid.signed)

    def weight_grids(self, rows: Array, bits: int, *, depthwise: bool) -> ChannelGrids:
        per_row = self.scale_type is ScaleType.ASYMMETRIC or (depthwise and self.channel_wise)
        low, high = row_extremes(rows, per_row=per_row)
        ranges = np.maximum(-low, high)
        widest = float(ranges.max()) or 1.0
        if self.clips_weights and bits == 8 and not per_row:
            widest = _clipped_range(rows, widest)
        ranges = ranges.clip(widest / _WIDEST_CHANNEL_RATIO, widest)
        return ChannelGrids.symmetric(self.allowed_step(ranges / 2 ** (bits - 1)), bits)

    def allowed_step(self, step: Array) -> Array:
        return ceil_power_of_two(step) if self.scale_type is ScaleType.POWER_OF_TWO else step

    def bias_bits(self, operand_bits: int) -> int:
        if operand_bits > 8:
            return WIDE_BIAS_BITS
        return 32 if self.prequantised or self.scale_type is ScaleType.ASYMMETRIC else 16

    def _range(self, seen: Statistics) -> Limits:
        """It includes zero, and is never empty."""
        for low, high in (seen.clipped_extremes if self.clips_activations else seen.extremes, seen.extremes):
            if max(-low, high) > _SMALLEST_RANGE:
                return min(low, 0.0), max(high, 0.0)
        return 0.0, 1.0


def _is_trained_range(limits: Limits) -> bool:
    """Quantisation-aware training exports each tensor's range as Clip(0, 2^k) or Clip(-2^k, 2^k)."""
    low, high = limits
    return math.frexp(high)[0] == 0.5 and low in (0, -high)


def _clipped_range(rows: Array, largest: float) -> float:
    if largest <= _CLIP_WEIGHTS_ABOVE:
        return largest
    usual = _CLIP_WEIGHTS_AT_MEDIANS * float(np.median(np.abs(rows)))
    if largest <= usual:
        return largest
    return min(largest, float(ceil_power_of_two(max(usual, _CLIP_WEIGHTS_ABOVE))) - 1)
