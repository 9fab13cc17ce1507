"""What comparing one output showed."""

import math
from dataclasses import dataclass

from sdkdiff._verdict.verdict import Symptom


@dataclass(frozen=True)
class Finding:
    output: str
    ratio: float | None = None
    """The error as a multiple of its limit, where it has one."""
    symptom: Symptom | None = None
    """None if the output passes."""
    problem: str = ""
    """Reads on from the output's name."""
    steps: float | None = None
    insensitive: bool = False
    """It passes, but so would the reference halved."""
    noise_share: float = 0.0
    """The limit on the RMS error, as a share of the output's own RMS."""
    noisy: bool = False
    """The error is more than float32 rounding."""
    certain: bool = True
    """More simulations would not change it."""

    @property
    def failed(self) -> bool:
        return self.symptom is not None

    @property
    def excess(self) -> float:
        """The error as a multiple of its limit: above 1 for any failure."""
        return math.inf if self.failed and (self.ratio or 0) <= 1 else self.ratio or 0.0

    @property
    def gravity(self) -> tuple[bool, bool, float]:
        """Orders findings from the most harmless."""
        return self.failed, self.failed and self.ratio is None, self.ratio or 0.0
