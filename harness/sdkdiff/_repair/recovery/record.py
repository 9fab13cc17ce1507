"""What a search for accuracy tried, and what it came to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sdkdiff._check.accuracy_goal import Quality
from sdkdiff._toolchains.options import OptionValue


@dataclass(frozen=True)
class TrialBuild:
    """One compile on B."""

    change: str
    """In words."""
    quality: Quality
    widened: tuple[str, ...] = ()
    widened_work: float = 0.0
    is_confirmed: bool = True
    """The toolchain says that those nodes are wide. Otherwise they were only asked for."""
    cycles: float | None = None

    def to_data(self) -> dict[str, Any]:
        quality = self.quality
        return {
            "change": self.change,
            "error": quality.error if math.isfinite(quality.error) else None,
            "score": quality.score,
            "float_score": quality.float_score,
            "miss": quality.miss,
            "nodes_widened": len(self.widened),
            "widened_work": self.widened_work,
            "cycles": self.cycles,
        }


@dataclass(frozen=True)
class SeparateOutputs:
    """A change of the interface, which was tried and is only offered."""

    output: str
    tensors: tuple[str, ...]
    cycles: float | None


@dataclass
class Trail:
    """It is filled in as the search goes, so that one which finds nothing has something to show."""

    samples: int = 0
    borrowed: int = 0
    """So many of those are calibration samples, since the inputs were too few."""
    held_out_samples: int = 0
    builds: list[TrialBuild] = field(default_factory=list)
    """On the samples to search on. The first is B as given."""
    held_out: list[TrialBuild] = field(default_factory=list)
    """Only of builds that met the goal on those."""
    separate_outputs: SeparateOutputs | None = None
    notes: list[str] = field(default_factory=list)

    def to_data(self) -> dict[str, Any]:
        return {
            "search": {"samples": self.samples, "builds": [build.to_data() for build in self.builds]},
            "held_out": {"samples": self.held_out_samples, "builds": [build.to_data() for build in self.held_out]},
            "separate_outputs": self.separate_outputs and self.separate_outputs.tensors,
        }


@dataclass(frozen=True)
class Recovery:
    options: Mapping[str, OptionValue]
    """Those that B needs besides its own."""
    options_of: str
    """The table of `case.toml` that has them."""
    build: TrialBuild | None
    """On all the samples. None if a recipe was applied with no toolchain named."""
