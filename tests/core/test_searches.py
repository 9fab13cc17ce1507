import itertools

import pytest

from sdkdiff._core.search import (
    answer_together,
    apply_most,
    fewest,
    halve,
    halves,
    narrow,
    remove_chunks,
    smallest_subset,
    trim,
)


def needing(needed, asked):
    def test(items):
        asked.append(items)
        return set(needed) <= set(items)

    return test


def test_any_one_or_two_neighbours_of_61_take_few_tests():
    for start, length in itertools.product(range(60), (1, 2)):
        asked, needed = [], list(range(start, start + length))
        assert halve(range(61), needing(needed, asked)) == needed
        assert len(asked) <= 16


def test_trimming_finds_the_stretch_between_the_ends():
    for first, last in itertools.combinations(range(0, 40, 3), 2):
        kept = trim(trim(range(40), needing([first, last], [])), needing([first, last], []))
        assert kept[0] <= first
        assert kept[-1] >= last
        assert len(kept) <= last - first + 4


def test_removing_chunks_leaves_only_what_is_needed():
    for needed in itertools.combinations(range(0, 30, 4), 3):
        assert remove_chunks(range(30), needing(needed, [])) == list(needed)


def test_a_change_is_applied_to_all_that_take_it():
    assert apply_most(range(20), lambda some: not {3, 11} & set(some)) == [3, 11]


@pytest.mark.parametrize("likeliest_first", [False, True])
def test_every_set_of_up_to_three_needed_items_is_found_exactly(likeliest_first):
    for needed in (set(chosen) for size in (1, 2, 3) for chosen in itertools.combinations(range(9), size)):
        search = smallest_subset(range(9), likeliest_first=likeliest_first)
        (found,) = answer_together([search], lambda questions, needed=needed: list(map(needed.issubset, questions)))
        assert sorted(found) == sorted(needed)


def test_one_item_of_64_takes_seven_questions_and_searches_share_them():
    rounds = []

    def ask(questions):
        rounds.append(questions)
        return [bool({40, 127} & set(question)) for question in questions]

    assert answer_together([smallest_subset(range(64)), smallest_subset(range(64, 128))], ask) == [[40], [127]]
    assert len(list(filter(None, rounds))) == 7


def test_a_search_that_gives_up_still_returns_a_set_that_fails():
    needed = set(range(0, 20, 2))
    assert needed <= set(fewest(range(20), needed.issubset, most=3))


def test_narrowing_stops_where_neither_half_will_do():
    assert narrow(range(16), halves, lambda part, whole: {9, 10} <= set(part)) == [8, 9, 10, 11]


def test_what_an_answer_rules_out_is_not_asked_about_again():
    asked = []
    assert halve(range(64), needing([6], asked), then=lambda kept: [item for item in kept if item % 2 == 0]) == [6]
    assert len(asked[1]) == 8
