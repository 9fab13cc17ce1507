"""How wrong values look, for telling one numerical fault from another, and from noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._check.checker import Checked
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._diagnose.patterns import find_pattern

_VAGUE_KINDS = ("", "localised", "noise", "scattered")
# One fault passes for any of a family, depending on the sizes and values that it meets.
_FAMILIES = {
    **dict.fromkeys(("zero", "constant", "saturated"), "flat"),
    **dict.fromkeys(("scaled", "channel-scale"), "scaled"),
    **dict.fromkeys(("offset", "channel-offset"), "offset"),
    **dict.fromkeys(("layout", "permuted", "reversed", "shifted"), "moved"),
}
_FEWEST_ELEMENTS_FOR_A_PATTERN = 8
_PLAIN_ERROR = 0.05
_PLAIN_BUDGET_RATIO = 3.0


@dataclass(frozen=True)
class Imprint:
    """Empty for a failure that is not one of values."""

    kind: str = ""
    elements: int = 0
    relative_error: float = 0.0
    budget_ratio: float | None = None

    @classmethod
    def of(cls, checked: Checked, expected: Sequence[Sample]) -> "Imprint":
        name = checked.verdict.output or next(iter(expected[0]))
        pairs = comparable(checked.outcome.outputs, expected, name)
        if not pairs:
            return cls()
        error = max(float(np.abs(difference(got, want)).max()) for got, want in pairs)
        peak = max(float(np.abs(difference(want, np.zeros_like(want))).max()) for _, want in pairs)
        kind = find_pattern(pairs).kind
        return cls(_FAMILIES.get(kind, kind), pairs[0][1].size, error / (peak or 1), checked.verdict.budget_ratio)

    def contradicts(self, other: "Imprint") -> bool:
        """`other` has a clear pattern, and it is not this one's."""
        return other.is_clear and self.kind not in ("", other.kind) and other.elements >= _FEWEST_ELEMENTS_FOR_A_PATTERN

    @property
    def is_clear(self) -> bool:
        return self.kind not in _VAGUE_KINDS

    def is_as_plain_in(self, other: "Imprint") -> bool:
        """The error has not faded towards the noise."""
        if other.relative_error < min(self.relative_error / 4, _PLAIN_ERROR):
            return False
        if self.budget_ratio is None or other.budget_ratio is None:
            return True
        return other.budget_ratio >= min(self.budget_ratio * 0.75, _PLAIN_BUDGET_RATIO)


def comparable(actual: Sequence[Sample], expected: Sequence[Sample], name: str) -> list[tuple[Array, Array]]:
    """For each sample (actual, expected) of one output in one shape, or nothing if they cannot be subtracted."""
    pairs = []
    for got, want in zip(actual, expected, strict=False):
        if name not in got or name not in want or got[name].size != want[name].size or not want[name].size:
            return []
        if got[name].dtype.kind in "OUS" or want[name].dtype.kind in "OUS":
            return []
        pairs.append((got[name].reshape(want[name].shape), want[name]))
    return pairs


def difference(actual: Array, expected: Array) -> Array:
    """In float64, and zero wherever it is not finite."""
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(actual.astype(np.float64) - expected.astype(np.float64), posinf=0, neginf=0))
