import itertools

from sdkdiff._reduce.subsets import apply_most, halve, remove_chunks, trim


def needing(needed, asked):
    def test(items):
        asked.append(items)
        return items if set(needed) <= set(items) else None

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
