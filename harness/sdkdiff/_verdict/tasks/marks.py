"""A run's marks on labelled data: for each item, all that its score needs. They add up without the outputs."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sdkdiff._core.outcome import Array

RECALL_STEPS = np.linspace(0, 1, 101)
"""COCO's."""
Rule = Literal["share", "mean of classes", "average precision"]
RIGHT, WRONG, IGNORED = 1, 0, -1
ITEM, CLASS, CONFIDENCE, RESULTS = 0, 1, 2, slice(3, None)
HITS, TOTAL = 2, 3
_CELLS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Marks:
    """An item is a labelled sample, or a row of one's batch."""

    metric: str
    rule: Rule
    items: tuple[str, ...]
    samples: Array
    """For each item, the number of its sample."""
    counts: Array
    """Rows of an item, a class that occurs in it, what is right, and out of how much. Under `share` the class is 0."""
    classes: tuple[str, ...] = ()
    """Under `share`, each item's true class, if it has one. Otherwise the columns' names."""
    detections: Array = field(default_factory=lambda: np.zeros((0, 4)))
    """A row for each box found: its item, class and confidence, and its result at each threshold of overlap."""
    chance: float = 0.0
    """What guessing would score."""
    max_drop: float | None = None

    @functools.cached_property
    def totals(self) -> Array:
        """[2, classes]: what is right, and out of how much."""
        return np.array([np.bincount(self.counts[:, CLASS], self.counts[:, at], 1) for at in (HITS, TOTAL)])

    @functools.cached_property
    def _precisions(self) -> Array:
        return class_precisions(ranked(self.detections), self.totals[1])

    @property
    def score(self) -> float:
        """From 0 to 1."""
        if self.rule == "average precision":
            return mean_of_known(self._precisions)
        return float(score_of_totals(self.totals))

    def item_scores(self) -> Array:
        right, total = (np.bincount(self.counts[:, ITEM], self.counts[:, at], len(self.items)) for at in (HITS, TOTAL))
        if self.rule == "average precision":  # F1, over the thresholds.
            items, results = self.detections[:, ITEM].astype(int), self.detections[:, RESULTS]
            right = 2 * np.bincount(items, (results == RIGHT).mean(axis=1), len(total))
            total = total + np.bincount(items, (results != IGNORED).mean(axis=1), len(total))
        return np.where(total > 0, right / np.maximum(total, 1e-9), np.where(right < 0, right, 1.0))

    def class_scores(self) -> dict[str, float]:
        right, total = self.totals
        if self.rule == "share":
            if not self.classes:
                return {}
            names, members = np.unique(self.classes, return_inverse=True)
            scores = np.bincount(members, self.item_scores()) / np.bincount(members)
            return dict(zip(map(str, names), map(float, scores), strict=True))
        scores = self._precisions if self.rule == "average precision" else right / np.maximum(total, 1)
        named = [*self.classes, *map(str, range(len(self.classes), len(total)))]
        return {name: float(score) for name, score, count in zip(named, scores, total, strict=False) if count}

    def all_wrong(self) -> "Marks":
        counts = self.counts.copy()
        counts[:, HITS] = 0
        return dataclasses.replace(self, counts=counts, detections=self.detections[:0])

    def to_data(self) -> dict[str, Any]:
        """Plain values and arrays."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Marks":
        counts = data["counts"]
        if counts.ndim == 3:  # Some run folders hold a whole table for each item.
            counts = count_rows(counts)
        return cls(**{**data, "items": tuple(data["items"]), "classes": tuple(data["classes"]), "counts": counts})


def count_rows(tables: Sequence[Array]) -> Array:
    """`Marks.counts`, from a table of [2, classes] for each item."""
    rows = [np.zeros((0, 4), np.int64)]
    for item, table in enumerate(tables):
        classes = np.flatnonzero(table.any(axis=0))
        rows.append(np.array([np.full(len(classes), item), classes, *table[:, classes]], np.int64).T)
    return np.concatenate(rows)


def joined(parts: Sequence[Marks]) -> Marks:
    """Of several batches, as one."""
    starts = np.cumsum([0, *(len(part.items) for part in parts[:-1])])

    def renumbered(tables: Sequence[Array]) -> Array:
        rows = np.concatenate(tables)
        rows[:, ITEM] += np.repeat(starts, list(map(len, tables)))
        return rows

    last = parts[-1]
    return dataclasses.replace(
        last,
        items=tuple(item for part in parts for item in part.items),
        samples=np.concatenate([part.samples for part in parts]),
        counts=renumbered([part.counts for part in parts]),
        classes=tuple(name for part in parts for name in part.classes) if last.rule == "share" else last.classes,
        detections=renumbered([part.detections for part in parts]),
    )


def score_of_totals(totals: Array) -> Array:
    """From [..., 2, columns], the mean over the columns that have anything. With none, nothing was got wrong."""
    right, total = totals[..., 0, :], totals[..., 1, :]
    present = (total > 0).sum(axis=-1)
    shares = (right.clip(0) / np.maximum(total, 1)).sum(axis=-1)
    return np.where(present > 0, shares / np.maximum(present, 1), 1.0)


def ranked(detections: Array) -> Array:
    """By class, and the most confident first."""
    return detections[np.lexsort((detections[:, ITEM], -detections[:, CONFIDENCE], detections[:, CLASS]))]


def class_precisions(detections: Array, true_boxes: Array) -> Array:
    """COCO's average precision for each class, from `ranked` detections. NaN for a class with no true box."""
    starts = np.searchsorted(detections[:, CLASS], np.arange(len(true_boxes) + 1))
    precisions = np.full(len(true_boxes), np.nan)
    for number in np.flatnonzero(true_boxes):
        results = detections[starts[number] : starts[number + 1], RESULTS]
        precisions[number] = np.mean([_average_precision(column, true_boxes[number]) for column in results.T])
    return precisions


def _average_precision(results: Array, true_boxes: float) -> float:
    ranks = np.flatnonzero(results[results != IGNORED] == RIGHT) + 1
    found = np.arange(1, len(ranks) + 1)
    best_from_here = np.append(np.maximum.accumulate((found / ranks)[::-1])[::-1], 0.0)
    return float(best_from_here[np.searchsorted(found / true_boxes, RECALL_STEPS)].mean())


def mean_of_known(scores: Array) -> float:
    known = scores[~np.isnan(scores)]
    return float(known.mean()) if known.size else 0.0


def changes_when_swapped(a: Marks, b: Marks, swaps: Array) -> Array:
    """B's mean average precision less A's, for each row of `swaps`, which says of each item if they trade results.

    The boxes of both are ranked once. A row only leaves some out, so a box's rank is a running count of those taken.
    """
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
