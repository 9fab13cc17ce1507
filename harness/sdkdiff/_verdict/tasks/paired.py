"""Whether B's score on labelled data is lower than A's by more than sampling explains.

If the upgrade made no difference, then for each item it is chance which of the two results is A's. So the results are
swapped at random, and the real change is set against those that swapping gives. For top-k this is McNemar's exact test.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.tasks.marks import ITEM, Marks, class_precisions, mean_of_known, ranked, score_of_totals

_CONFIDENCE = 0.95
_DRAWS = 2048
_DRAWS_FOR_BOXES = 512
"""Each of these ranks every box again."""
_DRAWS_AT_ONCE = 64
_MOST_LISTED = 20
_NEAR_CHANCE = 0.1
"""As a share of the way from guessing to a perfect score."""
_AT_CHANCE = "{} is near what guessing gives on both sides, so it tests nothing: check the labels and the preprocessing"
_ROUNDING = 1e-12


@dataclass(frozen=True, slots=True)
class ScoreChange:
    """Plain values only, so that a run folder can store it."""

    metric: str
    score_a: float
    score_b: float
    low: float
    high: float
    """The 95% interval of B - A."""
    items: int
    lost_count: int = 0
    gained_count: int = 0
    lost: tuple[str, ...] = ()
    gained: tuple[str, ...] = ()
    """The names of the first few items that got worse and better, the largest change first."""
    lost_samples: tuple[int, ...] = ()
    gained_samples: tuple[int, ...] = ()
    """The numbers of those items' samples."""
    classes: tuple[tuple[str, float], ...] = ()
    """Those that lost most, with the change of their own score."""
    max_drop: float | None = None
    warning: str = ""

    @property
    def drop(self) -> float:
        return self.score_a - self.score_b

    @property
    def regressed(self) -> bool:
        return self.high < -_ROUNDING if self.max_drop is None else self.drop > self.max_drop + _ROUNDING

    @property
    def summary(self) -> str:
        if not (self.drop or self.lost_count or self.gained_count):
            return f"{self.metric} is {self.score_a:.2%} on both, over {self.items} labelled item(s)"
        verb = "fell" if self.drop > 0 else "rose" if self.drop else "went"
        limit = "" if self.max_drop is None else f", and the limit is a drop of {self.max_drop * 100:g}"
        classes = ", ".join(f"{name} {change * 100:+.1f}" for name, change in self.classes[:3])
        return (
            f"{self.metric} {verb} from {self.score_a:.2%} to {self.score_b:.2%} "
            f"(95% interval {self.low * 100:+.2f} to {self.high * 100:+.2f} points{limit}); "
            f"of {self.items} items, {self.lost_count} got worse and {self.gained_count} better"
        ) + (f"; the classes that lost most: {classes}" if classes else "")


def score_change(a: Marks | None, b: Marks | None) -> ScoreChange | None:
    """None unless both were marked on the same items."""
    if a is None or b is None or (a.metric, a.items) != (b.metric, b.items):
        return None
    width = max(a.counts.shape[2], b.counts.shape[2])
    a, b = (_widened(side, width) for side in (a, b))
    before, after = a.score, b.score
    swapped = _swapped_boxes(a, b) if a.rule == "average precision" else _swapped_counts(a, b)
    margin = float(np.quantile(np.abs(swapped), _CONFIDENCE, method="inverted_cdf"))
    changes = b.item_scores() - a.item_scores()
    order = np.argsort(-np.abs(changes), kind="stable")
    lost, gained = order[changes[order] < -_ROUNDING], order[changes[order] > _ROUNDING]
    old, new = a.class_scores(), b.class_scores()
    classes = sorted(((name, new.get(name, 0.0) - score) for name, score in old.items()), key=lambda item: item[1])
    is_chance = max(before, after) <= a.chance + (1 - a.chance) * _NEAR_CHANCE and a.chance < 1
    return ScoreChange(
        a.metric,
        before,
        after,
        low=after - before - margin,
        high=after - before + margin,
        items=len(a.items),
        lost_count=len(lost),
        gained_count=len(gained),
        lost=tuple(a.items[at] for at in lost[:_MOST_LISTED]),
        gained=tuple(a.items[at] for at in gained[:_MOST_LISTED]),
        lost_samples=tuple(a.samples[lost[:_MOST_LISTED]].tolist()),
        gained_samples=tuple(a.samples[gained[:_MOST_LISTED]].tolist()),
        classes=tuple(item for item in classes[:_MOST_LISTED] if item[1] < -_ROUNDING),
        max_drop=b.max_drop,
        warning=_AT_CHANCE.format(a.metric) * is_chance,
    )


def _widened(marks: Marks, width: int) -> Marks:
    return dataclasses.replace(marks, counts=np.pad(marks.counts, [(0, 0), (0, 0), (0, width - marks.counts.shape[2])]))


def _swaps(items: int, draws: int) -> Iterator[Array]:
    """Rows that say which items are swapped: every such row, where there are few enough. Always the same ones."""
    if 2**items <= draws:
        yield np.array(list(itertools.product((False, True), repeat=items)), bool)
        return
    random = np.random.RandomState(0)
    yield from (random.randint(0, 2, (_DRAWS_AT_ONCE, items), bool) for _ in range(draws // _DRAWS_AT_ONCE))


def _swapped_counts(a: Marks, b: Marks) -> Array:
    apart = (b.counts - a.counts)[(a.counts != b.counts).any(axis=(1, 2))]
    before, after = a.counts.sum(axis=0), b.counts.sum(axis=0)
    moves = (np.tensordot(swaps.astype(np.float64), apart, 1) for swaps in _swaps(len(apart), _DRAWS))
    return np.concatenate([score_of_totals(after - moved) - score_of_totals(before + moved) for moved in moves])


def _swapped_boxes(a: Marks, b: Marks) -> Array:
    if np.array_equal(a.detections, b.detections):
        return np.zeros(1)
    sides = [np.column_stack([side.detections, np.full(len(side.detections), at)]) for at, side in enumerate((a, b))]
    pooled = ranked(np.concatenate(sides))
    boxes, is_b, items = pooled[:, :-1].astype(np.float32), pooled[:, -1] > 0, pooled[:, ITEM].astype(int)
    true_boxes = a.counts[:, 1].sum(axis=0)

    def change(swap: Array) -> float:
        to_b = is_b != swap[items]
        after, before = (mean_of_known(class_precisions(boxes[own], true_boxes)) for own in (to_b, ~to_b))
        return after - before

    return np.array([change(swap) for swaps in _swaps(len(a.items), _DRAWS_FOR_BOXES) for swap in swaps])
