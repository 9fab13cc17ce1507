"""Agreement of classes, masks and whole results. Each is a share from 0 to 1, over all samples."""

from collections.abc import Sequence

import numpy as np

from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._verdict.statistics import flat
from sdkdiff._verdict.tasks.settings import Segmentation, TopK

Pairs = Sequence[tuple[Array, Array]]
"""Actual and expected, for each sample."""


def top_k_agreement(pairs: Pairs, task: TopK) -> float:
    """The share of the run's k best classes that are among the reference's. Tied classes count either way."""
    shares = []
    for actual, expected in pairs:
        got, want = class_rows(actual, task), class_rows(expected, task)
        k = min(task.k, want.shape[-1])
        best = np.argsort(-got, axis=-1, kind="stable")[..., :k]
        kth_best = np.sort(want, axis=-1)[..., -k, None]
        shares.append((np.take_along_axis(want, best, axis=-1) >= kth_best).ravel())
    return float(np.concatenate(shares).mean())


def class_rows(scores: Array, task: TopK) -> Array:
    """With the classes along the last axis."""
    longer = [axis for axis, size in enumerate(scores.shape) if size > 1]
    axis = checked_axis(max(longer, default=-1) if task.axis is None else task.axis, scores)
    return np.moveaxis(scores, axis, -1).astype(np.float64)


def mean_iou(pairs: Pairs, task: Segmentation) -> float:
    """The mean, over the classes that either side has, of intersection over union. A mask has just its foreground."""
    got, want = (np.concatenate([pixel_classes(pair[side], task).ravel() for pair in pairs]) for side in (0, 1))
    present = [True] if want.dtype == bool else np.union1d(got, want)
    counts = [(np.sum((got == each) & (want == each)), np.sum((got == each) | (want == each))) for each in present]
    return float(np.mean([both / either if either else 1.0 for both, either in counts]))


def pixel_classes(array: Array, task: Segmentation) -> Array:
    if array.dtype.kind != "f":
        return array
    if array.ndim < 3 or array.shape[checked_axis(task.axis, array)] == 1:
        return array > task.threshold
    return np.asarray(array.argmax(axis=task.axis))


def same(actual: Array, expected: Array) -> bool:
    return actual.shape == expected.shape and bool((flat([actual]) == flat([expected])).all())


def checked_axis(axis: int, array: Array) -> int:
    if not -array.ndim <= axis < array.ndim:
        raise CaseError(f"axis = {axis} does not fit an output of shape {list(array.shape)}.")
    return axis
