"""What a toolchain declares about its arithmetic."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Precision(StrEnum):
    """Ordered from the most to the least precise."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT16 = "int16"
    INT8 = "int8"


class RangeRule(StrEnum):
    """How a calibrator turns the values that it saw into a tensor's range."""

    MINMAX = "minmax"
    PERCENTILE = "percentile"
    MEAN_OF_EXTREMES = "mean-of-extremes"


@dataclass(frozen=True)
class Numerics:
    """What a toolchain declares about its arithmetic: all that the noise budget may know of it."""

    precision: Precision = Precision.FLOAT32
    node_precisions: Mapping[str, Precision] = field(default_factory=dict)
    """By node label, the nodes that differ from `precision`: those left in float, or moved to 16 bits."""
    ranges: tuple[RangeRule, ...] = (RangeRule.MINMAX,)
    """Every rule named applies: TIDL takes the mean, over frames, of percentiles."""
    percentile: float = 99.99
    min_range: float = 0.0
    bias_bits: int = 32
    bias_scale: str = "accumulator"
    """`accumulator`: the bias shares the accumulator's scale. `own`: it is quantised over its own range."""
    weight_clipping: bool = False
    """8-bit weights above 15 are clipped to the larger of 15 and the power of two above 16 medians, less one."""
    calibration_frames: int | None = None
    """Only the first so many calibration samples are used."""
    uses_encodings: bool = False
    """A case's encodings override calibration."""


def numerics_from_data(data: Mapping[str, Any], defaults: Numerics) -> Numerics:
    if not data:
        return defaults
    merged = dataclasses.replace(defaults, **data)
    return dataclasses.replace(
        merged,
        precision=Precision(merged.precision),
        node_precisions={node: Precision(precision) for node, precision in merged.node_precisions.items()},
        ranges=tuple(map(RangeRule, merged.ranges)),
    )
