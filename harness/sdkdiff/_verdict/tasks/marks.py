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
