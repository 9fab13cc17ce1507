"""What the simulations of a model showed about each of its outputs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.statistics import Target, sizes_of

MARGIN = 1.5
"""A limit is this many times the worst simulation's error. Of 1,150 healthy runs of real quantisers, the worst reached
1.22 times."""


class Effort(StrEnum):
    """How many simulations are run. Each adds to the one before, so a budget only ever grows."""

    QUICK = "quick"
    USUAL = "usual"
    THOROUGH = "thorough"
    """Before a failure is believed."""


@dataclass
class Noise:
    """The worst that any simulation did to one output."""

    worst: dict[str, float]
    """By the name of a statistic. For labels there is one, `changed`: the number of elements that differ."""
    spread: Array
    """For each element of every sample, the largest error. Infinite where NaN or Inf came or went."""
    slices: Array = field(default_factory=lambda: np.zeros(0))
    """For each channel, row and so on of a quantised output, the largest RMS error."""
    not_finite: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The elements that are NaN or Inf before any noise is added."""
    step: float = 0.0
    """The scale of an asymmetric quantiser over the calibrated range; 0 if the output is not in fixed point."""
    coarsest_step: float = 0.0
    quantised: bool = False
    """It depends on a node that the toolchain quantises."""
    labels: bool = False
    """Its values are choices (positions, truth values, text), so they are equal or not, and never near."""
    discontinuous: bool = False
    """It depends on a step function."""
    rounding: float = 0.0
    """The relative noise of one operator before it, if each value can be held to its own `spread`. Else 0."""
    all_ties_seen: bool = False
    """Whichever ties a correct toolchain tips, some simulation tipped too."""
    shape_varies: bool = False
    shared_out: bool = False
    """It depends on a Softmax."""

    def observe(self, target: Target, arrays: Sequence[Array], weight: float = 1.0) -> None:
        """Take in one simulation's values. `weight` scales the sizes of its error."""
        if [array.shape for array in arrays] != [array.shape for array in target.arrays]:
            self.shape_varies = True
            return
        error = target.differs(arrays) if self.labels else target.error(arrays)
        np.maximum(self.spread, error, out=self.spread, casting="same_kind")
        if self.labels:
            sizes = {"changed": float(np.count_nonzero(error[target.averaged]))}
        else:
            error[np.isinf(error)] = 0
            sizes = sizes_of(error, target.averaged)
            if self.quantised:
                slices = target.slice_sizes(error, overwrite=True) * weight
                self.slices = np.maximum(self.slices, slices) if self.slices.size else slices
        for name, size in sizes.items():
            self.worst[name] = max(self.worst.get(name, 0.0), size * weight)

    def to_arrays(self) -> dict[str, Any]:
        """Flat, as a worker's reply must be. A reply costs by its number of arrays, so the rest is one text."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in vars(self).items() if name not in arrays}
        return {**arrays, "rest": np.array(json.dumps(rest), object)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Noise":
        fields: dict[str, Any] = dict(arrays)
        return cls(**json.loads(fields.pop("rest").item()), **fields)
