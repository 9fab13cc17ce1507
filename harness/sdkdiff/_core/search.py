"""Finding the few items that matter, by asking yes-or-no questions that each cost a run.

Nothing here knows of graphs, samples or toolchains, so each search can be tested against a plain predicate.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Enough = Callable[[list[Item]], bool]
Questions = Generator[list[Item], bool, list[Item]]
"""A search that yields a question and is sent the answer, so that one run can answer several searches."""


def smallest_subset(
    items: Sequence[Item],
    *,
    likeliest_first: bool = False,
    reorder: Callable[[list[Item], list[Item]], list[Item]] | None = None,
    most: int | None = None,
) -> Questions[Item]:
    """A subset for which the answer is yes and from which no item can go, given yes for `items` and no for none.

    `reorder(needed, others)` puts first the items that are likeliest to be needed as well. After `most` needed items
    the search gives up, and returns the smallest set for which the answer was yes. A question may be repeated.
    """
    needed: list[Item] = []
    others = list(items)
    while others and len(needed) != most:
        count = yield from _shortest_prefix(needed, others, gallop=likeliest_first or bool(needed and reorder))
        needed.append(others[count - 1])
        others = others[: count - 1]
        if others and (yield list(needed)):
            return needed
        others = reorder(needed, others) if reorder else others
    return needed + others


def _shortest_prefix(needed: list[Item], others: list[Item], *, gallop: bool) -> Generator[list[Item], bool, int]:
    too_few, enough = 0, len(others)
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        if gallop:
            count = min(count, max(1, 2 * too_few))
        if (yield needed + others[:count]):
            enough = count
        else:
            too_few = count
    return enough


def fewest(items: Sequence[Item], enough: Enough[Item], most: int | None = None) -> list[Item]:
    """`smallest_subset`, with each question answered by itself."""
    return answer_together([smallest_subset(items, most=most)], lambda questions: list(map(enough, questions)))[0]


def answer_together(
    searches: Sequence[Questions[Item]], ask: Callable[[list[list[Item]]], list[bool]]
) -> list[list[Item]]:
    """Run the searches in step: `ask` gets the next question of each that is unfinished."""
    results: dict[int, list[Item]] = {}
    answers: dict[int, bool | None] = dict.fromkeys(range(len(searches)))
    while answers:
        questions = {}
        for number, answer in answers.items():
            try:
                questions[number] = next(searches[number]) if answer is None else searches[number].send(answer)
            except StopIteration as finished:
                results[number] = finished.value
        answers = dict(zip(questions, ask(list(questions.values())), strict=True))
    return [results[number] for number in range(len(searches))]


def narrow(
    items: Sequence[Item],
    parts: Callable[[list[Item]], Iterable[list[Item]]],
    holds: Callable[[list[Item], list[Item]], bool],
    then: Callable[[list[Item]], list[Item]] = list,
) -> list[Item]:
    """Go on to the first part for which `holds(part, whole)`, until there is none or one item is left.

    `then` may drop more from a part that holds, by what that answer showed.
    """
    kept = list(items)
    while len(kept) > 1 and (part := next((part for part in parts(kept) if holds(part, kept)), None)):
        kept = then(part)
    return kept


def halves(items: list[Item]) -> tuple[list[Item], list[Item]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


def halve(items: Sequence[Item], enough: Enough[Item], then: Callable[[list[Item]], list[Item]] = list) -> list[Item]:
    """Keep the first, the last or the middle half for as long as one will do: about 1.5 questions for each halving."""

    def windows(kept: list[Item]) -> Iterator[list[Item]]:
        size, slack = (len(kept) + 1) // 2, len(kept) // 2
        return (kept[start : start + size] for start in dict.fromkeys((0, slack, (slack + 1) // 2)))

    return narrow(items, windows, lambda part, whole: enough(part), then)


def trim(items: Sequence[Item], enough: Enough[Item], then: Callable[[list[Item]], list[Item]] = list) -> list[Item]:
    """Drop as much as can go from the end, and then from the start, by binary search."""
    kept = list(items)
    for from_end in (True, False):
        for step in powers_of_two(len(kept) // 2):
            if step < len(kept) and enough(rest := kept[:-step] if from_end else kept[step:]):
                kept = then(rest)
    return kept


def powers_of_two(most: int) -> list[int]:
    """Those up to `most`, the largest first."""
    return [1 << power for power in reversed(range(most.bit_length()))]


def remove_chunks(items: Sequence[Item], enough: Enough[Item], smallest: int = 1) -> list[Item]:
    """Drop halves, then quarters and so on, down to chunks of `smallest`. At least one item stays."""
    kept = list(items)
    size = len(kept)
    while size > smallest:
        size = max((min(size, len(kept)) + 1) // 2, smallest)
        for chunk in [kept[start : start + size] for start in range(0, len(kept), size)][::-1]:
            rest = [item for item in kept if item not in chunk]
            if 0 < len(rest) < len(kept) and enough(rest):
                kept = rest
    return kept


def apply_most(items: Sequence[Item], apply: Callable[[list[Item]], bool]) -> list[Item]:
    """Apply a change to all the items at once, else to each half, and so on. Returns those that refused it."""
    if not items or apply(list(items)):
        return []
    if len(items) == 1:
        return list(items)
    return [item for half in halves(list(items)) for item in apply_most(half, apply)]
