"""Mean average precision when some pictures take A's boxes and the others B's, for many such choices at once.

The boxes of both are ranked once. A choice only leaves some out, so a box's rank is a running count of those taken.
"""

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.tasks.marks import CLASS, CONFIDENCE, IGNORED, ITEM, RECALL_STEPS, RESULTS, RIGHT, Marks

_CELLS_AT_ONCE = 1 << 21


def changes_when_swapped(a: Marks, b: Marks, swaps: Array) -> Array:
    """B's score less A's, for each row of `swaps`, which says for each item whether they trade results."""
    true_boxes = a.totals[1]
    classes = np.flatnonzero(true_boxes)
    changes = np.zeros(len(swaps))
    (rows_a, starts_a), (rows_b, starts_b) = (_by_class(side, len(true_boxes)) for side in (a, b))
    for number in classes:
        old = a.detections[rows_a[starts_a[number] : starts_a[number + 1]]]
        new = b.detections[rows_b[starts_b[number] : starts_b[number + 1]]]
        if not np.array_equal(old, new):
            changes += _changes_of_a_class(old, new, swaps, true_boxes[number])
    return changes / max(len(classes), 1)


def _by_class(marks: Marks, classes: int) -> tuple[Array, Array]:
    """The order of the detections by class, and where each class starts in it."""
    order = np.argsort(marks.detections[:, CLASS], kind="stable")
    return order, np.searchsorted(marks.detections[order, CLASS], np.arange(classes + 1))


def _changes_of_a_class(old: Array, new: Array, swaps: Array, true_boxes: float) -> Array:
    pooled = np.concatenate([old, new])
    order = np.lexsort((pooled[:, ITEM], -pooled[:, CONFIDENCE]))
    # Boxes below the last that is right change no precision.
    order = order[: np.flatnonzero((pooled[order, RESULTS] == RIGHT).any(axis=1)).max(initial=-1) + 1]
    items, is_b, results = pooled[order, ITEM].astype(int), order >= len(old), pooled[order, RESULTS]
    levels = [(np.flatnonzero(level == RIGHT), np.flatnonzero(level == IGNORED)) for level in results.T]
    needed = np.searchsorted(np.arange(1, true_boxes + 1) / true_boxes, RECALL_STEPS) + 1
    changes = []
    for part in np.array_split(swaps, min(len(swaps) * len(order) // _CELLS_AT_ONCE + 1, len(swaps))):
        to_b = part[:, items] != is_b
        counted = to_b.cumsum(axis=1, dtype=np.int32)
        after = [_precisions(to_b, counted, *level, needed) for level in levels]
        counted = np.arange(1, len(order) + 1, dtype=np.int32) - counted
        to_a = ~to_b
        before = [_precisions(to_a, counted, *level, needed) for level in levels]
        changes.append(np.mean(after, axis=0) - np.mean(before, axis=0))
    return np.concatenate(changes)


def _precisions(taken: Array, counted: Array, right: Array, ignored: Array, needed: Array) -> Array:
    """The average precision of each row of `taken`. `needed` is how many right boxes each step of recall takes."""
    draws = len(taken)
    if not right.size:
        return np.zeros(draws)
    hits, ranks = taken[:, right], counted[:, right]
    if ignored.size:
        skipped = np.pad(taken[:, ignored].cumsum(axis=1, dtype=np.int32), [(0, 0), (1, 0)])
        ranks = ranks - skipped[:, np.searchsorted(ignored, right)]
    found = hits.cumsum(axis=1, dtype=np.int32)
    precisions = np.where(hits, found / np.maximum(ranks, 1), 0.0)
    best_from_here = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
    # All rows are searched as one, each raised above the one before it.
    rows = np.arange(draws)[:, None]
    lift = rows * (len(right) + needed[-1] + 1)
    reached = np.searchsorted((found + lift).ravel(), needed + lift) - rows * len(right)
    at_steps = best_from_here[rows, reached.clip(max=len(right) - 1)]
    return np.asarray(np.where(reached < len(right), at_steps, 0.0).mean(axis=1))
