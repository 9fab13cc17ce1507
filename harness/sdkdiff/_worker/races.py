"""Giving a race between threads its chance. On a busy machine they seldom overlap, so one inference is often right."""

import time
from collections import Counter
from typing import Callable, Dict, List, Tuple

import numpy as np

from .job import Sample

_SECONDS = 1.0
"""For all samples together. With both cores taken, a real race of onnxruntime's showed within a fifth of that."""
_MOST_REPEATS = 200
_MOST_KEPT = 8


def least_usual(infer: Callable[[Sample], Sample], samples: List[Sample]) -> List[Sample]:
    """For each sample, of many inferences, the outputs that are furthest from the most common ones."""
    rows = [infer(sample) for sample in samples]
    deadline = time.monotonic() + _SECONDS
    for number, sample in enumerate(samples):
        share = (deadline - time.monotonic()) / (len(samples) - number)
        rows[number] = _repeated(infer, sample, rows[number], time.monotonic() + share)
    return rows


def _repeated(infer: Callable[[Sample], Sample], sample: Sample, first: Sample, deadline: float) -> Sample:
    seen: Dict[Tuple[bytes, ...], Sample] = {_bits(first): first}
    counts = Counter(seen.keys())
    while sum(counts.values()) <= _MOST_REPEATS and len(seen) < _MOST_KEPT and time.monotonic() < deadline:
        row = infer(sample)
        bits = _bits(row)
        seen.setdefault(bits, row)
        counts[bits] += 1
    usual = seen[counts.most_common(1)[0][0]]
    return max(seen.values(), key=lambda row: _distance(row, usual))


def _bits(row: Sample) -> Tuple[bytes, ...]:
    return tuple(
        repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes() for array in row.values()
    )


def _distance(row: Sample, usual: Sample) -> float:
    """As a share of the usual values' size, in the worst output."""
    worst = 0.0
    for name, right in usual.items():
        got = row.get(name)
        if got is None or got.shape != right.shape:
            return np.inf
        if right.dtype.kind in "OUS":
            worst = max(worst, float(np.any(got != right)))
        elif got.tobytes() != right.tobytes():
            with np.errstate(all="ignore"):
                apart = np.abs(got.astype(np.float64) - right).max() / np.abs(right).max()
            worst = max(worst, np.inf if np.isnan(apart) else float(apart))
    return worst
