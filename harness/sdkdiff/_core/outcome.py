"""What a toolchain did with a case, before anyone judges it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from sdkdiff._core.status import Status

Array = np.ndarray[Any, np.dtype[Any]]
Sample = Mapping[str, Array]
"""One array per tensor name."""

_HOST_CORES = ("arm", "cpu")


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


@dataclass(frozen=True)
class NodePlacement:
    core: str
    """`ARM` or `CPU` for the host; anything else (`DSP`, `NPU`, ...) is an accelerator."""
    reason: str = ""

    @property
    def offloaded(self) -> bool:
        return self.core.casefold() not in _HOST_CORES


@dataclass(frozen=True)
class Failure:
    status: Status
    """One of unsupported, error, crash, timeout and broken."""
    stage: str
    message: str
    transient: bool = False
    """It may say more about this machine at this moment than about the toolchain, so it is never cached."""


@dataclass(frozen=True)
class Outcome:
    outputs: tuple[Sample, ...] = ()
    """One per input sample; empty after a failure."""
    failure: Failure | None = None
    numerics: Numerics = Numerics()
    placement: Mapping[str, NodePlacement] = field(default_factory=dict)
    """By node label; empty when the toolchain does not say."""
    facts: tuple[str, ...] = ()
    """Short, general statements about how the model was run, such as `ARM-side input conversion`.

    The tables correlate them with failure. They describe the run and never name a fault.
    """
    notes: tuple[str, ...] = ()
    log: str = ""
    sdk_version: str = ""
    fresh: bool = True
    """No earlier case ran in the process that produced it."""

    @property
    def offloaded_share(self) -> float | None:
        if not self.placement:
            return None
        return sum(place.offloaded for place in self.placement.values()) / len(self.placement)
