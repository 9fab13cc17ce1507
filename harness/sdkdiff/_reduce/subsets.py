"""Searches for a small part of a list that still passes a test. They know nothing of graphs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

Test = Callable[[list[T]], list[T] | None]
"""Gives None if the items are not enough; else those of them that are now known to be enough."""


def halve(items: Sequence[T], test: Test[T]) -> list[T]:
    """Keep the first, the last or the middle half for as long as one will do: about 1.5 tests for each halving."""
    kept = list(items)
    while len(kept) > 1:
        size = (len(kept) + 1) // 2
        slack = len(kept) - size
        windows = (kept[start : start + size] for start in dict.fromkeys((0, slack, (slack + 1) // 2)))
        found = next(filter(None, map(test, windows)), None)
        if found is None:
            break
        kept = found
    return kept


def trim(items: Sequence[T], test: Test[T]) -> list[T]:
    """Drop as much as can go from the end, and then from the start, by binary search."""
    kept = list(items)
    for from_end in (True, False):
        step = 1 << (len(kept) // 2).bit_length() >> 1
        while step:
            if step < len(kept):
                kept = test(kept[:-step] if from_end else kept[step:]) or kept
            step //= 2
    return kept


def remove_chunks(items: Sequence[T], test: Test[T], smallest: int = 1) -> list[T]:
    """Drop halves, then quarters and so on, down to chunks of `smallest`. At least one item stays."""
    kept = list(items)
    size = len(kept)
    while size > smallest:
        size = max((min(size, len(kept)) + 1) // 2, smallest)
        for chunk in [kept[start : start + size] for start in range(0, len(kept), size)][::-1]:
            rest = [item for item in kept if item not in chunk]
            if 0 < len(rest) < len(kept):
                kept = test(rest) or kept
    return kept


def apply_most(items: Sequence[T], apply: Callable[[list[T]], bool]) -> list[T]:
    """Apply a change to all the items at once, else to each half, and so on. Returns those that refused it."""
    if not items or apply(list(items)):
        return []
    if len(items) == 1:
        return list(items)
    middle = len(items) // 2
    return apply_most(items[:middle], apply) + apply_most(items[middle:], apply)
