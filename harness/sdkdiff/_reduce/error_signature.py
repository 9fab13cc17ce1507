"""How wrong values look, for telling one numerical fault from another, and from noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._check.checked import Checked
from sdkdiff._check.discrepancy import comparable, error_of
from sdkdiff._core.outcome import Sample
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
_FEWEST_ELEMENTS_BESIDE_A = 64
"""Among fewer, two sound roundings can be twice as far off as each other by chance, and a search would find them."""
_PLAIN_ERROR = 0.05
_PLAIN_BUDGET_RATIO = 3.0


@dataclass(frozen=True)
class ErrorSignature:
    """Empty for a failure that is not one of values."""

    kind: str = ""
    elements: int = 0
    relative_error: float = 0.0
    budget_ratio: float | None = None
    beside_a: bool = False
    """The failure is that the error is larger than A's."""

    @classmethod
    def of(cls, checked: Checked, expected: Sequence[Sample], *, beside_a: bool) -> "ErrorSignature":
        name = checked.verdict.output or next(iter(expected[0]))
        pairs = comparable(checked.outcome.outputs, expected, name)
        if not pairs:
            return cls()
        error = max(float(np.abs(error_of(got, want)).max()) for got, want in pairs)
        peak = max(float(np.abs(error_of(want, np.zeros_like(want))).max()) for _, want in pairs)
        kind = find_pattern(pairs).kind
        ratio = checked.verdict.budget_ratio
        return cls(_FAMILIES.get(kind, kind), pairs[0][1].size, error / (peak or 1), ratio, beside_a)

    def contradicts(self, other: "ErrorSignature") -> bool:
        """`other` has a clear pattern, and it is not this one's."""
        return other.is_clear and self.kind not in ("", other.kind) and other.elements >= _FEWEST_ELEMENTS_FOR_A_PATTERN

    @property
    def is_clear(self) -> bool:
        return self.kind not in _VAGUE_KINDS

    def is_as_plain_in(self, other: "ErrorSignature") -> bool:
        """The error has not faded towards the noise."""
        if self.beside_a and other.elements < min(self.elements, _FEWEST_ELEMENTS_BESIDE_A):
            return False
        if other.relative_error < min(self.relative_error / 4, _PLAIN_ERROR):
            return False
        if self.budget_ratio is None or other.budget_ratio is None:
            return True
        return other.budget_ratio >= min(self.budget_ratio * 0.75, _PLAIN_BUDGET_RATIO)
