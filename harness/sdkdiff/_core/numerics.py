"""What a toolchain declares about its arithmetic."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import TYPE_CHECKING, Any


class NumberFormat(Enum):
    """How one tensor's values are stored. Ordered from the finest to the coarsest."""

    FLOAT32 = ("float", 32)
    FLOAT16 = ("float", 16)
    INT16 = ("int", 16)
    BFLOAT16 = ("bfloat", 16)
    INT8 = ("int", 8)
    FLOAT8 = ("float", 8)
    """E4M3, with a scale that fits it to the tensor's range."""
    INT4 = ("int", 4)

    def __init__(self, kind: str, bits: int) -> None:
        self.kind = kind
        self.bits = bits

    @property
    def is_fixed_point(self) -> bool:
        return self.kind == "int"

    @property
    def is_quantised(self) -> bool:
        """It has a scale, which comes from the tensor's range."""
        return self.is_fixed_point or self is NumberFormat.FLOAT8

    def coarser_than(self, other: "NumberFormat") -> bool:
        return list(NumberFormat).index(self) > list(NumberFormat).index(other)


class Precision(StrEnum):
    """A pair of number formats, for weights and for activations. Ordered from the most to the least precise."""

    weights: NumberFormat
    activations: NumberFormat

    FLOAT32 = "float32", NumberFormat.FLOAT32, NumberFormat.FLOAT32
    FLOAT16 = "float16", NumberFormat.FLOAT16, NumberFormat.FLOAT16
    INT16 = "int16", NumberFormat.INT16, NumberFormat.INT16
    BFLOAT16 = "bfloat16", NumberFormat.BFLOAT16, NumberFormat.BFLOAT16
    W8AFP16 = "w8afp16", NumberFormat.INT8, NumberFormat.FLOAT16
    W8A16 = "w8a16", NumberFormat.INT8, NumberFormat.INT16
    INT8 = "int8", NumberFormat.INT8, NumberFormat.INT8
    FP8 = "fp8", NumberFormat.FLOAT8, NumberFormat.FLOAT8
    W4AFP16 = "w4afp16", NumberFormat.INT4, NumberFormat.FLOAT16
    W4A16 = "w4a16", NumberFormat.INT4, NumberFormat.INT16
    W4A8 = "w4a8", NumberFormat.INT4, NumberFormat.INT8

    if not TYPE_CHECKING:  # To a type checker this would be the signature of `Precision("int8")` too.

        def __new__(cls, name, weights, activations):
            member = str.__new__(cls, name)
            member._value_, member.weights, member.activations = name, weights, activations
            return member

    @classmethod
    def _missing_(cls, value: object) -> "Precision":
        spelling = str(value).strip().casefold()
        spelling = _OTHER_SPELLINGS.get(spelling, spelling)
        for member in cls:
            if member == spelling:
                return member
        raise ValueError(f"{value!r} is not a number format that sdkdiff knows. Use one of: {', '.join(cls)}.")

    @property
    def is_fixed_point(self) -> bool:
        """Its activations are integers."""
        return self.activations.is_fixed_point

    @property
    def is_quantised(self) -> bool:
        """Its weights have a scale, and perhaps its activations: it is more than a shorter float."""
        return self.weights.is_quantised

    def coarser_than(self, other: "Precision") -> bool:
        """In its weights or in its activations. So w4a16 and int8 are each coarser than the other."""
        return self.weights.coarser_than(other.weights) or self.activations.coarser_than(other.activations)


_OTHER_SPELLINGS = {
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "float8": "fp8",
    "w16a16": "int16",
    "w8a8": "int8",
}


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
    function_bits: Mapping[str, int] = field(default_factory=dict)
    """By operator type, the bits that are right in a fixed-point result, where a table gives fewer than it has."""

    def precision_of(self, label: str) -> Precision:
        return self.node_precisions.get(label, self.precision)

    def coarser_than(self, other: "Numerics") -> bool:
        """At any node. Both may be true of a pair."""
        labels = {*self.node_precisions, *other.node_precisions}
        return self.precision.coarser_than(other.precision) or any(
            self.precision_of(label).coarser_than(other.precision_of(label)) for label in labels
        )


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
