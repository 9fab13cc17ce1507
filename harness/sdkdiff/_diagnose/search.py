"""Finding the few items that matter, by asking yes-or-no questions that each cost a run.

A search is a generator that yields a question and is sent the answer, so that one run can answer several searches.
"""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Search = Generator[list[Item], bool, list[Item]]


def smallest_subset(
    items: Sequence[Item],
    *,
    likeliest_first: bool = False,
    reorder: Callable[[list[Item], list[Item]], list[Item]] | None = None,
    most: int | None = None,
) -> Search[Item]:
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


def answer_alone(search: Search[Item], ask: Callable[[list[Item]], bool]) -> list[Item]:
    return answer_together([search], lambda questions: [ask(question) for question in questions])[0]


def answer_together(
    searches: Sequence[Search[Item]], ask: Callable[[list[list[Item]]], list[bool]]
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
