"""What the twins of a model showed about each of its outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.statistics import Target, flat

MARGIN = 1.5
"""The limit is this many times the worst twin's error."""


@dataclass
class Noise:
    """The worst that any twin did to one output."""

    worst: dict[str, float]
    """By the name of a statistic. For labels there is one, `changed`: the number of elements that differ."""
    spread: Array
    """For each element of every sample, the largest error. Infinite where NaN or Inf came or went."""
    slices: Array = field(default_factory=lambda: np.zeros(0))
    """For each channel, row and so on of a quantised model's output, the largest RMS error."""
    not_finite: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The elements that are NaN or Inf before any noise is added."""
    step: float = 0.0
    """Of an asymmetric grid over the calibrated range; 0 if the output is not quantised."""
    coarsest_step: float = 0.0
    quantised: bool = False
    """Some tensor of the model is in fixed point."""
    labels: bool = False
    """Its values are choices (positions, truth values, text), so they are equal or not, and never near."""
    jumps: bool = False
    """It depends on a step function."""
    shape_varies: bool = False

    def observe(self, target: Target, arrays: Sequence[Array], weight: float = 1.0) -> None:
        """Take in one twin's values. `weight` scales the sizes of its error."""
        if [array.shape for array in arrays] != [array.shape for array in target.arrays]:
            self.shape_varies = True
            return
        if self.labels:
            error = (flat(arrays) != target.values).astype(np.float64)
            sizes = {"changed": float(error.sum())}
        else:
            error = target.error(flat(arrays))
            finite = error if math.isfinite(error.sum()) else np.where(np.isinf(error), 0.0, error)
            sizes = target.sizes(finite, quantised=self.quantised)
            if self.quantised:
                slices = target.slice_sizes(finite) * weight
                self.slices = np.maximum(self.slices, slices) if self.slices.size else slices
        np.maximum(self.spread, np.abs(error), out=self.spread, casting="same_kind")
        for name, size in sizes.items():
            self.worst[name] = max(self.worst.get(name, 0.0), size * weight)

    def to_arrays(self) -> dict[str, Any]:
        """Flat, as a worker's reply must be."""
        fields = {name: value for name, value in vars(self).items() if name != "worst"}
        return {
            **fields,
            "statistics": np.array(list(self.worst), object),
            "worst": np.array(list(self.worst.values())),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Noise":
        fields: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in arrays.items()}
        return cls(dict(zip(fields.pop("statistics"), fields.pop("worst").tolist(), strict=True)), **fields)
