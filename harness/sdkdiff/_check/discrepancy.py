"""What there is to look at in a failure: the message, or one output's wrong values beside the right ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array, Failure, Outcome, Sample
from sdkdiff._graph.model import in_real_values
from sdkdiff._verdict.error_size import relative_error
from sdkdiff._verdict.reference import Reference

_LEAST_CORRELATION = 0.15
"""Unrelated errors of some hundred values correlate by less, and a fault with rounding on top by far more."""


@dataclass(frozen=True)
class Discrepancy:
    failure: Failure | None = None
    pairs: tuple[tuple[Array, Array], ...] = ()
    """(actual, expected) for each sample."""
    missing: bool = False
    """The run left the output out."""


def discrepancy_in(reference: Reference, case: Case, outcome: Outcome, output: str = "") -> Discrepancy:
    """Of `output`, or else of the first. Raises CaseError."""
    if outcome.failure:
        return Discrepancy(outcome.failure)
    output = output if output in case.model.output_names else case.model.output_names[0]
    if not all(output in sample for sample in outcome.outputs):
        return Discrepancy(missing=True)
    sides = (in_real_values(case.model, side, [output]) for side in (outcome.outputs, reference.outputs(case)))
    samples = zip(*sides, strict=True)
    return Discrepancy(pairs=tuple((got[output], want[output]) for got, want in samples if output in want))


def errors_agree(first: Discrepancy, second: Discrepancy) -> bool:
    """Whether two errors in one output point the same way. True when that cannot be worked out."""
    if not all(side.pairs and all(_can_subtract(*pair) for pair in side.pairs) for side in (first, second)):
        return True
    one, other = (np.concatenate([error_of(*pair).ravel() for pair in side.pairs]) for side in (first, second))
    if one.size != other.size or not other.any():
        return True
    return bool(one @ other > _LEAST_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other))


def comparable(actual: Sequence[Sample], expected: Sequence[Sample], name: str) -> list[tuple[Array, Array]]:
    """For each sample (actual, expected) of one output in one shape, or nothing if they cannot be subtracted."""
    samples = list(zip(actual, expected, strict=False))
    if not all(name in got and name in want and _can_subtract(got[name], want[name]) for got, want in samples):
        return []
    return [(got[name].reshape(want[name].shape), want[name]) for got, want in samples]


def error_of(actual: Array, expected: Array) -> Array:
    """In float64, and zero wherever it is not finite."""
    with np.errstate(all="ignore"):
        error = actual.astype(np.float64).reshape(expected.shape) - expected.astype(np.float64)
        return np.asarray(np.nan_to_num(error, posinf=0, neginf=0))


def _can_subtract(actual: Array, expected: Array) -> bool:
    return actual.size == expected.size > 0 and not any(array.dtype.kind in "OUS" for array in (actual, expected))


def distance(actual: Sequence[Sample], expected: Sequence[Sample], names: Sequence[str]) -> float:
    """The largest RMS of the difference over the RMS of `expected` among the tensors. 0 if none can be subtracted."""
    errors = (relative_error(actual, expected, name) for name in names if comparable(actual, expected, name))
    return max(errors, default=0.0)
