"""What an upgrade really did, from the outputs of both sides and of the float model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.sign_offs.boxes import Outputs
from benchmarks.sign_offs.measures import LIMITS, Losses, Measure, lowest_cosine

OK, WORSE, ALREADY_WRONG = "ok", "worse", "already-wrong"
_NEAR = 1.5


@dataclass(frozen=True)
class Truth:
    verdict: str
    a: Losses | None
    """None if that side gave no outputs."""
    b: Losses | None
    cosine: float | None
    """Of B's worst output against float."""
    planted: str = ""

    @property
    def near_a_limit(self) -> bool:
        """Whether limits that were half as large again, or as much smaller, would give another verdict."""
        return not self.planted and any(verdict_of(self.a, self.b, by) != self.verdict for by in (_NEAR, 1 / _NEAR))


def measured(
    measure: Measure, a: Sequence[Outputs] | None, b: Sequence[Outputs] | None, expected: Sequence[Outputs]
) -> Truth:
    def losses(outputs: Sequence[Outputs] | None) -> Losses | None:
        if outputs is None:
            return None
        return {name: math.inf if math.isnan(loss) else loss for name, loss in measure(outputs, expected).items()}

    of_a, of_b = losses(a), losses(b)
    return Truth(verdict_of(of_a, of_b), of_a, of_b, None if b is None else lowest_cosine(b, expected))


def verdict_of(a: Losses | None, b: Losses | None, scale: float = 1) -> str:
    if a is not None and (b is None or any(b[name] > a[name] + LIMITS[name].worse_by * scale for name in a)):
        return WORSE
    return ALREADY_WRONG if unusable(a, scale) and unusable(b, scale) else OK


def unusable(losses: Losses | None, scale: float = 1) -> bool:
    return losses is None or any(loss > LIMITS[name].unusable * scale for name, loss in losses.items())
