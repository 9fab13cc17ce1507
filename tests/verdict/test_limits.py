"""For each limit and each allowance of the budget, a run that only it gets right."""

import numpy as np
import pytest

from sdkdiff._cases.case import Case
from sdkdiff._core.status import Status
from tests.helpers import case_of, model_from_text, normal
from tests.verdict.judging import judged, on_grid


@pytest.fixture(scope="module")
def plain():
    """At int8 the coarsest step is 1/128."""
    x = np.random.default_rng(0).uniform(-0.9, 0.9, 4000).astype(np.float32)
    return Case("plain", model_from_text("net (float[4000] x) => (float[4000] y) { y = Neg (x) }"), ({"x": x},))


def with_error(size, where):
    def change(y):
        y[where] += np.float32(size)
        return y

    return change


@pytest.mark.parametrize(
    ("change", "statistic"), [(with_error(0.05, 7), "largest"), (with_error(0.0135, slice(None, None, 3)), "RMS")]
)
def test_each_statistic_finds_what_the_others_miss(checker, plain, change, statistic):
    assert f"{statistic} error" in judged(checker, plain, change, "int8").reason


def test_the_last_step_of_a_lone_value_decides_nothing(checker):
    case = Case("lone", model_from_text("net (float[1] x) => (float[1] y) { y = Abs (x) }"), ({"x": np.float32([0])},))
    assert judged(checker, case, with_error(1 / 256, 0), "int8").status.passing


def test_a_channel_that_is_dead_in_every_simulation_may_come_just_alive(checker):
    graph = "net (float[1,64,32] x) => (float[1,8,32] y) { a = Conv (x, w, b) y = Relu (a) }"
    case = case_of(model_from_text(graph, w=normal(8, 64, 1, scale=0.1), b=np.float32([-9] + [0] * 7)))
    assert judged(checker, case, with_error(0.003, (0, 0)), "w8a16").status is Status.PASS
    assert "index 0 of axis 1" in judged(checker, case, with_error(0.02, (0, 0)), "w8a16").reason


def test_noise_that_moves_edges_may_strike_another_row(checker):
    """As in a text detector's mask."""
    graph = "net (float[16,64] x) => (float[16,64] y) { a = Mul (x, k) y = Sigmoid (a) }"
    x = np.tile(np.float32([1, -1]), (16, 32))
    x[0, :8] = normal(8, scale=0.004)
    case = Case("mask", model_from_text(graph, k=np.float32(1000)), ({"x": x},))
    assert judged(checker, case, with_error(0.4, (9, 1)), "int8").status is Status.PASS


def test_a_function_may_be_as_coarse_as_its_declared_table(checker):
    case = case_of(model_from_text("net (float[999] x) => (float[999] y) { y = Sigmoid (x) }"))
    for bits, status in (({}, Status.MISMATCH), ({"Sigmoid": 12}, Status.PASS), ({"Tanh": 12}, Status.MISMATCH)):
        assert judged(checker, case, lambda y: on_grid(y, 13), "w8a16", function_bits=bits).status is status


def test_among_many_near_ties_a_few_labels_may_change_that_no_simulation_did(checker):
    graph = "net (float[4000,2] x) => (int64[4000] y) { y = ArgMax <axis = 1, keepdims = 0> (x) }"
    x = np.random.default_rng(0).uniform(0, 0.05, (4000, 2)).astype(np.float32)
    x[:100] = (1, 0)
    case = Case("labels", model_from_text(graph), ({"x": x},))
    for count, status in ((2, Status.PASS), (100, Status.MISMATCH)):
        assert judged(checker, case, lambda y, count=count: y + (np.arange(4000) < count), "int8").status is status
