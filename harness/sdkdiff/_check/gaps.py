"""How far apart two sets of outputs are on one sample, to find the samples that are worth a closer look."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sdkdiff._core.outcome import Array, Outcome, Sample
from sdkdiff._verdict.limits import SMALLEST_NORMAL
from sdkdiff._verdict.statistics import Target, blocks, distance, dot, finite_size


class Gap(NamedTuple):
    """Infinite for another shape or type, and for NaN or Inf on one side only."""

    rms: float
    largest: float
    relative: float
    """The largest beside its own value, which shows a fault among small values next to large ones."""


FEW_SAMPLES = 4
"""For runs of layers. A vendor's simulator can take as long for one sample as for the compile."""
_BEYOND_MEASURE = Gap(math.inf, math.inf, math.inf)


def gap(got: Array | None, want: Array) -> Gap:
    if got is None or got.size != want.size or _form(got) != _form(want):
        return _BEYOND_MEASURE
    if want.dtype.kind in "OUS":
        share = float(Target([want]).differs([got]).mean()) if want.size else 0.0
        return Gap(share, share, share)
    squares = largest = relative = 0.0
    typical = Target([want]).median + SMALLEST_NORMAL
    with np.errstate(over="ignore"):
        for values, right in blocks([got], [want]):
            error = distance(values, right)
            squares, largest = squares + dot(error, error), max(largest, float(error.max(initial=0)))
            relative = max(relative, float((error / (finite_size(right) + typical)).max(initial=0)))
    return Gap(math.sqrt(squares / (want.size or 1)), largest, relative)


def most_different(pairs: Iterable[tuple[Outcome, Outcome]]) -> int:
    """The number of the sample on which the outputs of some pair are furthest apart, for their size."""
    shares = [_shares(before.outputs, after.outputs)[0] for before, after in pairs if before.outputs and after.outputs]
    return int(max(shares, key=np.max).argmax()) if shares else 0


def furthest_apart(before: Sequence[Sample], after: Sequence[Sample], count: int = FEW_SAMPLES) -> tuple[int, ...]:
    """The numbers of so many samples, chosen by their RMS and their largest gap in turn: noise can hide either."""
    widest_first = np.argsort(-_shares(before, after), kind="stable").T.ravel().tolist()
    return tuple(sorted(list(dict.fromkeys(widest_first))[:count]))


def _shares(before: Sequence[Sample], after: Sequence[Sample]) -> Array:
    """A row of RMS gaps and one of largest gaps: each sample's widest in any output, over that output's RMS."""
    shares = np.zeros((2, min(len(before), len(after))))
    for name in before[0]:
        pairs = [(new.get(name), old.get(name)) for old, new in zip(before, after, strict=False)]
        gaps = [(0.0, 0.0) if old is None else gap(new, old)[:2] for new, old in pairs]
        arrays = [old for _, old in pairs if old is not None and old.dtype.kind not in "OUS"]
        shares = np.fmax(shares, np.transpose(gaps) / ((arrays and Target(arrays).rms) or 1.0))
    return shares


def _form(array: Array) -> tuple[object, ...]:
    return "text" if array.dtype.kind in "OUS" else array.dtype, *(size for size in array.shape if size != 1)
