import functools
import gc
import re
import threading
import time
import weakref

import pytest

from sdkdiff._core import progress
from sdkdiff._core.threads import Cores, Once
from tests.toolchains.samples import eventually


def test_free_cores_work_at_once_and_are_given_back():
    cores, together = Cores(3), threading.Barrier(3, timeout=10)
    for _ in range(2):
        assert cores.map(lambda item: (together.wait(), item)[1], "abc") == ["a", "b", "c"]


def test_cores_that_other_cases_want_are_not_lent():
    cores = Cores(2)
    cores.claim(2)
    assert set(cores.map(lambda _: (time.sleep(0.01), threading.get_ident())[1], range(4))) == {threading.get_ident()}


def test_nested_work_never_uses_more_than_the_cores():
    cores, running, most = Cores(3), [], []

    def leaf(item):
        running.append(item)
        most.append(len(running))
        time.sleep(0.01)
        return running.pop() * 0 + item

    assert cores.map(lambda row: cores.map(leaf, row), [[1, 2, 3]] * 4) == [[1, 2, 3]] * 4
    assert 1 < max(most) <= 3


def test_a_helpers_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        Cores(2).map(lambda item: (time.sleep(0.05 * item), 1 / item), [1, 0])


def test_a_result_is_worked_out_once():
    once, calls = Once(), []
    Cores(4).map(lambda _: once.get("key", lambda: (calls.append(1), time.sleep(0.05))), range(4))
    assert calls == [1]


def test_a_log_gets_the_stage_and_an_estimate_while_nothing_moves(monkeypatch, capsys):
    for name in ("TO_FIRST_LOG_LINE", "BETWEEN_LOG_LINES", "BEFORE_A_STAGE_SHOWS", "FOR_AN_ESTIMATE"):
        monkeypatch.setattr(progress, f"_SECONDS_{name}", 0.01)
    with progress.activity("Running", 1), progress.stage("net on B", 1000) as update:
        time.sleep(0.05)
        update(1, "1 of 1,000 samples")
        line = re.compile(r"Running \(\d+ s so far\)\n  net on B: 1 of 1,000 samples \(\d+ s so far, about .+ left\)")
        assert eventually(lambda: line.search(capsys.readouterr().err))


def test_what_the_work_used_is_freed_without_the_garbage_collector():
    def batch():
        """Stands for samples."""

    gone, work = weakref.ref(batch), functools.partial(lambda used, item: item, batch)
    gc.disable()
    try:
        Cores(2).map(work, range(2))
        del batch, work
        assert eventually(lambda: gone() is None)
    finally:
        gc.enable()
