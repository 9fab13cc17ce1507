"""Whether B's score on labelled data is lower than A's by more than sampling explains.

If the upgrade made no difference, then for each item it is chance which of the two results is A's. So the results are
swapped at random, and the real change is set against those that swapping gives.
Where items are right or wrong, as in top-k, that is McNemar's test, which is worked out exactly.
"""

import itertools
import math
import statistics
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.tasks.marks import CLASS, HITS, ITEM, TOTAL, Marks, changes_when_swapped, score_of_totals

_CONFIDENCE = 0.95
_FALSE_ALARMS = (1 - _CONFIDENCE) / 2
_DRAWS = 2048
_DRAWS_FOR_BOXES = 512
"""Each of these counts through every box again."""
_MANY_PICTURES, _DRAWS_FOR_MANY = 10_000, 99
"""Fewer draws make the interval rougher. With one short of a hundred, it is still wrong in just 5% of cases."""
_DRAWS_AT_ONCE = 64
_MOST_LISTED = 20
_NEAR_CHANCE = 0.1
"""As a share of the way from guessing to a perfect score."""
_WORKING = 0.5
"""A B that gets this far shows that the labels fit, whatever A does."""
_AT_CHANCE = "{} is near what guessing gives, so it tests nothing: check the labels and the preprocessing"
_FEWEST_TO_JUDGE_A_CLASS = 5
_MOST_NEVER_RIGHT = 0.25
"""The share of the items that may be in classes which are never got right."""
_NEVER_RIGHT = (
    "no item is right in {} class(es), such as {}, so {} tests nothing there: "
    "check that they are numbered as the model's scores are, or give --classes"
)
_NORMAL_QUANTILE = statistics.NormalDist().inv_cdf(1 - _FALSE_ALARMS)
_CANDIDATES = 200_001
"""For the ends of an interval, a thousandth of a point apart."""

_MAY_GO_UNSEEN = 3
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
    cannot_fail: str = ""
    """Why even the loss of every item would pass, if it would."""
    p_value: float | None = None
    """The chance of so large a drop if the upgrade made no difference. None in older run folders."""
    comparisons: int = 1
    """How many scores of the run changed. Each is a chance of a false alarm, so the test is that much stricter."""

    @property
    def drop(self) -> float:
        return self.score_a - self.score_b

    @property
    def regressed(self) -> bool:
        if self.max_drop is not None:
            return self.drop > self.max_drop + _ROUNDING
        return self.high < -_ROUNDING and (self.p_value or 0) <= _FALSE_ALARMS / self.comparisons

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


_changes: weakref.WeakKeyDictionary[Marks, weakref.WeakKeyDictionary[Marks, ScoreChange]] = weakref.WeakKeyDictionary()
"""A long case asks twice: to choose its samples, and for its verdict."""


def score_change(a: Marks | None, b: Marks | None) -> ScoreChange | None:
    """None unless both were marked on the same items."""
    if a is None or b is None or (a.metric, a.items) != (b.metric, b.items):
        return None
    known = _changes.setdefault(a, weakref.WeakKeyDictionary())
    if b not in known:
        known[b] = _change(a, b)
    return known[b]


def _change(a: Marks, b: Marks) -> ScoreChange:
    before, after = a.score, b.score
    changes = b.item_scores() - a.item_scores()
    low, high, p_value = _exact_test(changes) if _are_right_or_wrong(a, b) else _test_by_swapping(a, b)
    order = np.argsort(-np.abs(changes), kind="stable")
    lost, gained = order[changes[order] < -_ROUNDING], order[changes[order] > _ROUNDING]
    old, new = a.class_scores(), b.class_scores()
    classes = sorted(((name, new.get(name, 0.0) - score) for name, score in old.items()), key=lambda item: item[1])
    return ScoreChange(
        a.metric,
        before,
        after,
        low=max(low, -1.0),
        high=min(high, 1.0),
        items=len(a.items),
        lost_count=len(lost),
        gained_count=len(gained),
        lost=tuple(a.items[at] for at in lost[:_MOST_LISTED]),
        gained=tuple(a.items[at] for at in gained[:_MOST_LISTED]),
        lost_samples=tuple(a.samples[lost[:_MOST_LISTED]].tolist()),
        gained_samples=tuple(a.samples[gained[:_MOST_LISTED]].tolist()),
        classes=tuple(item for item in classes[:_MOST_LISTED] if item[1] < -_ROUNDING),
        max_drop=b.max_drop,
        warning=_at_chance(a, b) or _never_right(a, old, new),
        cannot_fail=_cannot_fail(a, b.max_drop),
        p_value=p_value,
    )


def _are_right_or_wrong(*sides: Marks) -> bool:
    return all(
        side.rule == "share"
        and len(side.counts) == len(side.items)
        and (side.counts[:, TOTAL] == 1).all()
        and (side.counts[:, HITS] >= 0).all()
        for side in sides
    )


def _exact_test(changes: Array) -> tuple[float, float, float]:
    """McNemar's exact test, and Tango's interval, which is as wide as the items allow even if none of them changed."""
    items, lost, gained = len(changes), int(np.sum(changes < 0)), int(np.sum(changes > 0))
    p_value = sum(math.comb(lost + gained, count) for count in range(gained + 1)) / 2 ** (lost + gained)
    candidates = np.linspace(-1, 1, _CANDIDATES)[1:-1]
    # For each true change, the likeliest share of items that are lost.
    linear = (2 * items - gained + lost) * candidates - gained - lost
    share = (np.sqrt((linear**2 + 8 * items * lost * candidates * (1 - candidates)).clip(0)) - linear) / (4 * items)
    variance = items * (2 * share + candidates * (1 - candidates))
    fitting = candidates[(gained - lost - items * candidates) ** 2 <= _NORMAL_QUANTILE**2 * variance]
    change = (gained - lost) / items
    low, high = float(fitting.min(initial=change)), float(fitting.max(initial=change))
    # On a handful of changes the interval is a little bolder than the exact test, which decides.
    return low, min(high, -2 * _ROUNDING) if p_value <= _FALSE_ALARMS else max(high, 0.0), p_value


def _test_by_swapping(a: Marks, b: Marks) -> tuple[float, float, float]:
    change = b.score - a.score
    swapped = np.abs(_swapped_boxes(a, b) if a.rule == "average precision" else _swapped_counts(a, b))
    margin = float(np.quantile(swapped, _CONFIDENCE, method="inverted_cdf"))
    # Swapping sees only the items that changed. A loss that strikes fewer than three in so many may have struck none.
    unseen = _MAY_GO_UNSEEN * a.score / len(a.items)
    return change - max(margin, unseen), change + margin, float(np.mean(swapped >= abs(change) - _ROUNDING)) / 2


def _cannot_fail(a: Marks, max_drop: float | None) -> str:
    if max_drop is not None:
        return f"{a.metric} is {a.score:.2%} on A, so it cannot drop past the limit" if a.score <= max_drop else ""
    right = int(np.count_nonzero(a.item_scores() > 0))
    if 0.5**right <= _FALSE_ALARMS:
        return ""
    return f"A gets {right} labelled item(s) right, too few to show a drop: add more, or set --max-score-drop"


def is_at_chance(marks: Marks) -> bool:
    """A score that starts there has nowhere to fall."""
    return marks.chance < 1 and marks.score <= marks.chance + (1 - marks.chance) * _NEAR_CHANCE


def _at_chance(a: Marks, b: Marks) -> str:
    works_on_b = b.score >= a.chance + (1 - a.chance) * _WORKING
    return _AT_CHANCE.format(a.metric) if is_at_chance(a) and not works_on_b else ""


def _never_right(a: Marks, old: Mapping[str, float], new: Mapping[str, float]) -> str:
    """Classes in another order than the model's leave a few in place, enough to beat guessing."""
    sizes = Counter(a.classes if a.rule == "share" else ())
    large = (name for name, size in sizes.items() if size >= _FEWEST_TO_JUDGE_A_CLASS)
    never = [name for name in large if not old[name] and new[name] < _WORKING]
    is_many = sum(sizes[name] for name in never) > _MOST_NEVER_RIGHT * len(a.items)
    return _NEVER_RIGHT.format(len(never), never[0], a.metric) if is_many else ""


def _swaps(items: int, draws: int) -> Iterator[Array]:
    """Rows that say which items are swapped: every such row, where there are few enough. Always the same ones."""
    if 2**items <= draws:
        yield np.array(list(itertools.product((False, True), repeat=items)), bool)
        return
    random = np.random.RandomState(0)
    yield from (random.randint(0, 2, (_DRAWS_AT_ONCE, items), bool) for _ in range(draws // _DRAWS_AT_ONCE))


def _swapped_counts(a: Marks, b: Marks) -> Array:
    width = max(side.totals.shape[1] for side in (a, b))
    before, after = (np.pad(side.totals, [(0, 0), (0, width - side.totals.shape[1])]) for side in (a, b))
    classes, items, apart = _apart(a, b)
    changed, items = np.unique(items, return_inverse=True)
    starts = np.searchsorted(classes, np.arange(width + 1))
    changes = []
    for swaps in _swaps(len(changed), _DRAWS):
        by_item, moved = np.ascontiguousarray(swaps.T), np.zeros((len(swaps), 2, width))
        for number in np.unique(classes):
            own = slice(starts[number], starts[number + 1])
            moved[:, :, number] = (apart[:, own] @ by_item[items[own]]).T
        changes.append(score_of_totals(after - moved) - score_of_totals(before + moved))
    return np.concatenate(changes)


def _apart(a: Marks, b: Marks) -> tuple[Array, Array, Array]:
    """Where the counts differ, in order of class: the classes, the items, and B's two counts less A's."""
    rows = np.concatenate([a.counts, b.counts])
    signs = np.repeat([-1, 1], [len(a.counts), len(b.counts)])
    cells, members = np.unique(rows[:, CLASS] * len(a.items) + rows[:, ITEM], return_inverse=True)
    apart = np.array([np.bincount(members, signs * counts) for counts in rows[:, HITS:].T])
    differs = apart.any(axis=0)
    return *np.divmod(cells[differs], len(a.items)), apart[:, differs]


def _swapped_boxes(a: Marks, b: Marks) -> Array:
    if np.array_equal(a.detections, b.detections):
        return np.zeros(1)
    swaps = np.concatenate(list(_swaps(len(a.items), _DRAWS_FOR_BOXES)))
    return changes_when_swapped(a, b, swaps[:_DRAWS_FOR_MANY] if len(a.items) > _MANY_PICTURES else swaps)
