"""What a family decides about numbers: the grids of activations, weights and biases."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid, Limits, round_half_away
from sdkdiff._emulator.calibration import Statistics

WIDE_BIAS_BITS = 48
"""For layers with 16-bit operands, whose products alone take 32 bits."""

_WEIGHTS_PER_BLOCK = 1 << 16


@dataclass(frozen=True)
class ChannelGrids:
    """One grid for each row of a weight matrix, or one for all: the fields are arrays of either length."""

    step: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, grids: list[Grid]) -> "ChannelGrids":
        step, low, high = np.array([(grid.step, grid.low, grid.high) for grid in grids], np.float64).T
        return cls(step, low, high)

    @classmethod
    def symmetric(cls, step: Array, bits: int) -> "ChannelGrids":
        return cls(step, np.array([-(2.0 ** (bits - 1))]), np.array([2.0 ** (bits - 1) - 1]))

    def quantise(self, rows: Array) -> Array:
        """Ties round away from zero."""
        step, low, high = (np.broadcast_to(part, len(rows))[:, None] for part in (self.step, self.low, self.high))
        codes = np.empty(rows.shape, np.int16 if (high - low).max() < 256 else np.float64)
        # In blocks, so that the float64 copies stay small however big the layer.
        height = max(1, _WEIGHTS_PER_BLOCK // rows.shape[1])
        for start in range(0, len(rows), height):
            block = slice(start, start + height)
            codes[block] = round_half_away(rows[block] / step[block]).clip(low[block], high[block])
        return codes


@dataclass(frozen=True, kw_only=True)
class FamilyScheme(ABC):
    bits: int = 8
    weight_bits: int = 8
    clips_activations: bool = False
    bias_passes: int = 0
    """Rounds of bias calibration."""
    prequantised: bool = False
    """Grids come from the model's QuantizeLinear and DequantizeLinear nodes, and what has none stays on the host."""
    overrides: Mapping[str, list[Grid]] = field(default_factory=dict)
    """By tensor name, grids that replace calibration: one, or one per output channel."""
    widths: Mapping[str, int] = field(default_factory=dict)
    """By tensor name, the activations and weights that have another number of bits."""

    @abstractmethod
    def activation_grid(self, seen: Statistics, bits: int, limits: Limits) -> Grid:
        """`limits` are those of the Relu or Clip that made the tensor."""

    @abstractmethod
    def weight_grids(self, rows: Array, bits: int, *, depthwise: bool) -> ChannelGrids:
        """`rows` has one row per output channel."""

    def accumulator_grid(self, accumulator_step: Array, seen: Statistics, bits: int, limits: Limits) -> Grid:
        """The output grid of a layer with weights, which a scheme may tie to that of its accumulators."""
        return self.activation_grid(seen, bits, limits)

    def allowed_step(self, step: Array) -> Array:
        """The smallest steps that the scheme can use and that are no smaller than these."""
        return step

    def bias_bits(self, operand_bits: int) -> int:
        """The signed width that a bias must fit at the accumulator's scale."""
        return 32 if operand_bits <= 8 else WIDE_BIAS_BITS

    def stored_bias(self, name: str, bias: Array) -> Array:
        """The bias after any rounding that it gets before it is brought to the accumulator's scale."""
        return bias


def row_extremes(rows: Array, *, per_row: bool) -> tuple[Array, Array]:
    """Each range includes zero."""
    axis = 1 if per_row else None
    low, high = rows.min(axis=axis, initial=0), rows.max(axis=axis, initial=0)
    return np.array(low, np.float64, ndmin=1), np.array(high, np.float64, ndmin=1)
