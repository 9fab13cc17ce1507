import pytest

from sdkdiff._core.status import Status
from sdkdiff._diagnose.bisect import Mark, Release, search

_STATUSES = {"g": Status.PASS, "b": Status.MISMATCH, "c": Status.CRASH, "u": Status.UNSUPPORTED, "x": Status.BROKEN}
_MARKS = {"g": Mark.GOOD, "b": Mark.BAD, "c": Mark.BAD, "u": Mark.SKIPPED, "x": Mark.SKIPPED}


def searched(history, scan=False):
    """`history` has a letter for each of the releases 0, 1, 2, ..."""
    asked = []

    def run(version):
        asked.append(version)
        return Release(version, _STATUSES[history[int(version)]], mark=_MARKS[history[int(version)]])

    timeline = search([str(number) for number in range(len(history))], run, scan=scan)
    assert len(asked) == len(set(asked))
    return timeline, len(asked)


@pytest.mark.parametrize(
    ("history", "last_good", "first_bad", "fixed_in"),
    [
        ("gb", "0", "1", None),
        ("ggggcbbb", "3", "4", None),
        ("bbbgg", None, "0", "3"),
        ("ggbbgbg", "1", "2", "4"),
        ("bbgbb", None, "0", "2"),
        ("uuggbbux", "3", "4", None),
        ("gguxubb", "1", "5", None),
        ("ubug", None, "1", "3"),
        ("b", None, "0", None),
    ],
)
def test_the_boundaries(history, last_good, first_bad, fixed_in):
    timeline, _ = searched(history)
    assert (timeline.last_good, timeline.first_bad, timeline.fixed_in) == (last_good, first_bad, fixed_in)


def test_ends_that_differ_are_halved():
    for good in range(1, 33):
        timeline, runs = searched("g" * good + "b" * (33 - good))
        assert (timeline.first_bad, runs) == (str(good), 2 + 5)


def test_skipped_releases_make_a_range():
    timeline, _ = searched("gguubbug")
    assert (timeline.broken_in_one_of, timeline.fixed_in_one_of) == (["2", "3", "4"], ["6", "7"])


def test_a_scan_finds_the_earlier_fault_that_halving_steps_over():
    assert searched("gbgggggb")[0].first_bad == "7"
    assert searched("gbgggggb", scan=True)[0].first_bad == "1"


@pytest.mark.parametrize("history", ["ggg", "uuu", "gug"])
def test_no_bad_release(history):
    assert searched(history)[0].first_bad is None
