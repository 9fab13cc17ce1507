"""The float pass over the calibration frames. It keeps a few numbers per tensor, and no activations."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sdkdiff._core.outcome import Array, Sample
from sdkdiff._emulator.arithmetic import Limits
from sdkdiff._emulator.graph import Graph, Node, TensorType
from sdkdiff._emulator.program import ProgramStep, StepProgram

_NODES_PER_SESSION = 48
"""A session returns all its tensors at once, so this bounds how many are alive."""

_VALUES_PER_OUTLIER = 10_000
_SHAPE_OPS = ("Shape", "Size")
_DATA_DEPENDENT_OPS = frozenset({"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique"})
_SIZED_BY_INPUT = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    ("Expand", "OneHot", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"), 1
)
"""The inputs, from this position on, whose values decide the output's shape."""


@dataclass
class ChannelMeans:
    """A running mean for each index of axis 1."""

    _sums: Array | None = None
    _count: int = 0

    def add(self, values: Array) -> None:
        if values.ndim >= 2 and (self._sums is None or values.shape[1] == len(self._sums)):
            sums = values.sum(axis=(0, *range(2, values.ndim)), dtype=np.float64)
            self._sums = sums if self._sums is None else self._sums + sums
            self._count += values.size // max(len(sums), 1)

    @property
    def values(self) -> Array | None:
        return None if self._sums is None else self._sums / max(self._count, 1)


@dataclass
class Statistics:
    low: float = math.inf
    high: float = -math.inf
    finite: bool = True
    frames: int = 0
    means: ChannelMeans = field(default_factory=ChannelMeans)
    _clipped_low_sum: float = 0.0
    _clipped_high_sum: float = 0.0

    def add(self, values: Array, *, clipping: bool = False) -> None:
        if not values.size:
            return
        low, high = float(values.min()), float(values.max())
        self.finite &= math.isfinite(low) and math.isfinite(high)
        self.low, self.high = min(self.low, low), max(self.high, high)
        if clipping and self.finite and (outliers := values.size // _VALUES_PER_OUTLIER):
            low, high = -_largest_but(-values.ravel(), outliers), _largest_but(values.ravel(), outliers)
        self._clipped_low_sum += low
        self._clipped_high_sum += high
        self.frames += 1

    @property
    def extremes(self) -> Limits:
        return (self.low, self.high) if self.frames else (0.0, 0.0)

    @property
    def clipped_extremes(self) -> Limits:
        """The mean over frames of the extremes that are left when 1 value in 10,000 is dropped at each end."""
        frames = max(self.frames, 1)
        return self._clipped_low_sum / frames, self._clipped_high_sum / frames


def _largest_but(values: Array, outliers: int) -> float:
    """The largest value once so many are dropped. Block maxima give a floor for it, so that few need sorting."""
    maxima = np.maximum.reduceat(values, np.arange(0, len(values), _VALUES_PER_OUTLIER // 8))
    floor = float(np.sort(maxima)[-1 - outliers])
    above = np.sort(values[values > floor])
    return float(above[-1 - outliers]) if len(above) > outliers else floor


@dataclass(frozen=True)
class Calibration:
    statistics: dict[str, Statistics]
    shape_arithmetic: set[str]
    """Tensors computed from shapes alone. They are indices even where their type is float."""
    dynamic: set[str]
    """Tensors whose shape depends on the values of the inputs."""


def calibrate(
    graph: Graph, frames: Sequence[Sample], *, fixed_shapes: bool, clipping: bool, means: bool
) -> Calibration:
    """Fills in `graph.types`. With `fixed_shapes`, it also folds the graph's shape arithmetic into constants."""
    arithmetic, dynamic = _trace_shapes(graph)
    statistics: dict[str, Statistics] = defaultdict(Statistics)
    folded = {}

    def watch(name: str, values: Array) -> None:
        if name not in graph.types:
            graph.types[name] = TensorType(values.dtype, values.shape)
        if fixed_shapes and name in arithmetic:
            folded[name] = values
        elif values.dtype == np.float32:
            statistics[name].add(values, clipping=clipping)
            if means:
                statistics[name].means.add(values)

    program = _float_program(graph, frames[0])
    for frame in frames:
        for name, values in frame.items():
            watch(name, values)
        program.run(frame, watch)
    if folded:
        graph.freeze(folded)
    return Calibration(statistics, arithmetic, dynamic)


def _float_program(graph: Graph, frame: Sample) -> StepProgram:
    known = {name: values.dtype for name, values in frame.items()}
    steps = []
    for start in range(0, len(graph.nodes), _NODES_PER_SESSION):
        names = [name for node in graph.nodes[start : start + _NODES_PER_SESSION] for name in node.outputs]
        session = graph.host.session(names, known).plain_only()
        known.update(session.output_types())
        steps.append(ProgramStep.on_host(session))
    return StepProgram(steps)


def _trace_shapes(graph: Graph) -> tuple[set[str], set[str]]:
    arithmetic: set[str] = set()
    dynamic: set[str] = set()

    def is_settled(names: Sequence[str]) -> bool:
        return all(not name or name in arithmetic or name in graph.constants for name in names)

    def sizes(node: Node) -> Sequence[str]:
        return node.inputs[_SIZED_BY_INPUT.get(node.op, len(node.inputs)) :]

    for node in graph.nodes:
        if node.op in _DATA_DEPENDENT_OPS or not dynamic.isdisjoint(node.reads) or not is_settled(sizes(node)):
            dynamic.update(node.outputs)
        elif node.op in _SHAPE_OPS or (is_settled(node.reads) and not arithmetic.isdisjoint(node.reads)):
            arithmetic.update(node.outputs)
    return arithmetic, dynamic
