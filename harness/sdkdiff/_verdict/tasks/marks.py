"""A run's marks on labelled data: for each item, all that its score needs. They add up without the outputs."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sdkdiff._core.outcome import Array

_RECALL_STEPS = np.linspace(0, 1, 101)
"""COCO's."""
Rule = Literal["share", "mean of classes", "average precision"]
RIGHT, WRONG, IGNORED = 1, 0, -1
ITEM, CLASS, CONFIDENCE, RESULTS = 0, 1, 2, slice(3, None)


@dataclass(frozen=True, eq=False)
class Marks:
    """An item is a labelled sample, or a row of one's batch."""

    metric: str
    rule: Rule
    items: tuple[str, ...]
    samples: Array
    """For each item, the number of its sample."""
    counts: Array
    """[items, 2, columns]: what is right, and out of how much. A column is a class, except under `share`."""
    classes: tuple[str, ...] = ()
    """Under `share`, each item's true class, if it has one. Otherwise the columns' names."""
    detections: Array = field(default_factory=lambda: np.zeros((0, 4)))
    """A row for each box found: its item, class and confidence, and its result at each threshold of overlap."""
    chance: float = 0.0
    """What guessing would score."""
    max_drop: float | None = None

    @property
    def score(self) -> float:
        """From 0 to 1."""
        if self.rule == "average precision":
            return mean_of_known(class_precisions(ranked(self.detections), self.counts[:, 1].sum(axis=0)))
        return float(score_of_totals(self.counts.sum(axis=0)))

    def item_scores(self) -> Array:
        right, total = self.counts.sum(axis=2).T
        if self.rule == "average precision":  # F1, over the thresholds.
            items, results = self.detections[:, ITEM].astype(int), self.detections[:, RESULTS]
            right = 2 * np.bincount(items, (results == RIGHT).mean(axis=1), len(total))
            total = total + np.bincount(items, (results != IGNORED).mean(axis=1), len(total))
        return np.where(total > 0, right / np.maximum(total, 1e-9), np.where(right < 0, right, 1.0))

    def class_scores(self) -> dict[str, float]:
        right, total = self.counts.sum(axis=0)
        if self.rule == "share":
            if not self.classes:
                return {}
            names, members = np.unique(self.classes, return_inverse=True)
            scores = np.bincount(members, self.item_scores()) / np.bincount(members)
            return dict(zip(map(str, names), map(float, scores), strict=True))
        ranks = ranked(self.detections)
        scores = class_precisions(ranks, total) if self.rule == "average precision" else right / np.maximum(total, 1)
        named = [*self.classes, *map(str, range(len(self.classes), len(total)))]
        return {name: float(score) for name, score, count in zip(named, scores, total, strict=False) if count}

    def all_wrong(self) -> "Marks":
        counts = self.counts * np.array([[0], [1]])
        return dataclasses.replace(self, counts=counts, detections=self.detections[:0])

    def to_data(self) -> dict[str, Any]:
        """Plain values and arrays."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Marks":
        return cls(**{**data, "items": tuple(data["items"]), "classes": tuple(data["classes"])})


def joined(parts: Sequence[Marks]) -> Marks:
    """Of several batches, as one."""
    width = max(part.counts.shape[2] for part in parts)
    counts = [np.pad(part.counts, [(0, 0), (0, 0), (0, width - part.counts.shape[2])]) for part in parts]
    detections = np.concatenate([part.detections for part in parts])
    starts = np.cumsum([0, *(len(part.items) for part in parts[:-1])])
    detections[:, ITEM] += np.repeat(starts, [len(part.detections) for part in parts])
    last = parts[-1]
    return dataclasses.replace(
        last,
        items=tuple(item for part in parts for item in part.items),
        samples=np.concatenate([part.samples for part in parts]),
        counts=np.concatenate(counts),
        classes=tuple(name for part in parts for name in part.classes) if last.rule == "share" else last.classes,
        detections=detections,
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
    return float(best_from_here[np.searchsorted(found / true_boxes, _RECALL_STEPS)].mean())


def mean_of_known(scores: Array) -> float:
    known = scores[~np.isnan(scores)]
    return float(known.mean()) if known.size else 0.0
