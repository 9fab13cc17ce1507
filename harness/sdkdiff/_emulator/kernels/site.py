"""What a kernel's builder is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid, Requantiser, WeightedSum
from sdkdiff._emulator.calibration import Statistics
from sdkdiff._emulator.graph import Graph
from sdkdiff._emulator.layers import Layer
from sdkdiff._emulator.scheme import FamilyScheme

_MULTIPLIER_BITS_FOR_BYTES = 16
_MULTIPLIER_BITS_FOR_WORDS = 22


@dataclass(frozen=True)
class Kernel:
    compute: Callable[..., Sequence[Array]]
    """From the codes of the layer's inputs, which it leaves unchanged, to those of its outputs."""
    grid: Grid
    """That of every output but indices."""
    adjust_bias: Callable[[Array], None] | None = None
    """Adds a real number to each channel's bias."""


@dataclass(frozen=True)
class LayerSite:
    layer: Layer
    graph: Graph
    scheme: FamilyScheme
    inputs: Sequence[Grid]
    seen: Statistics
    """What calibration saw of the layer's output."""

    @property
    def given_grid(self) -> Grid | None:
        """The output's grid, if the model or an override fixes it."""
        override = self.scheme.overrides.get(self.layer.outputs[0], ())
        return self.layer.quantised_to or (override[0] if len(override) == 1 else None)

    def output_grid(self) -> Grid:
        return self.given_grid or self.scheme.activation_grid(self.seen, self.layer.bits, self.layer.limits)

    def requantiser(self, step: Array | float, bound: float, grid: Grid, bias: ArrayLike = 0) -> Requantiser:
        """From accumulators with this step to the layer's output."""
        bits = _MULTIPLIER_BITS_FOR_BYTES if grid.bits <= 8 else _MULTIPLIER_BITS_FOR_WORDS
        return Requantiser(step / grid.step, bound, grid.code_limits(self.layer.limits), bits, bias)

    def weighted_sum(
        self, terms: Sequence[tuple[Grid, Array | float]], grid: Grid, offset: Array | float = 0.0
    ) -> WeightedSum:
        """From tensors on these grids, each with a gain, to the layer's output."""
        ratios = [gain * source.step / grid.step for source, gain in terms]
        bounds = [source.bound for source, _ in terms]
        return WeightedSum(ratios, bounds, offset / grid.step, grid.code_limits(self.layer.limits))
