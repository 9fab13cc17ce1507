"""The sequential test, on simulated processes."""

import math
from collections import Counter

import numpy as np
import pytest

from sdkdiff._check.costs.records import Standing
from sdkdiff._check.costs.statistics import MOST_TRIALS, TrialValues, decide, estimate, student_tail


def simulate(ratio, luck, cases, *, bursts=0.0, seed=0):
    """The standings, and the mean number of trials. A burst of load makes one process up to three times slower."""
    random, standings, spent = np.random.default_rng(seed), Counter(), 0
    for _ in range(cases):
        trials, standing = [], None
        while standing is None:
            slowed = np.where(random.random(3) < bursts, random.uniform(1, 3, 3), 1)
            trials.append(TrialValues(*(np.exp(random.normal(0, luck, 3)) * slowed * [1, 1, ratio]).tolist()))
            standing = decide(trials, 1.2, 200, last=len(trials) == MOST_TRIALS)
        standings[standing] += 1
        spent += len(trials)
    return standings, spent / cases


@pytest.mark.parametrize(("luck", "bursts"), [(0.02, 0), (0.05, 0.1), (0.15, 0), (0.4, 0.3)])
def test_equal_sides_are_never_worse_however_noisy(luck, bursts):
    assert simulate(1, luck, 200, bursts=bursts)[0][Standing.WORSE] == 0


@pytest.mark.parametrize(("luck", "bursts"), [(0.01, 0), (0.05, 0), (0.03, 0.05)])
def test_thirty_percent_is_found(luck, bursts):
    assert simulate(1.3, luck, 300, bursts=bursts)[0][Standing.WORSE] >= 0.95 * 300


def test_a_rise_under_the_limit_is_no_regression():
    assert simulate(1.12, 0.03, 200)[0][Standing.WORSE] == 0


def test_too_much_noise_is_unresolved_rather_than_a_pass():
    standings, _ = simulate(1.3, 0.3, 200)
    assert standings[Standing.UNRESOLVED] > 150


def test_a_quiet_machine_needs_about_two_trials():
    assert simulate(1, 0.02, 200)[1] < 2.1


@pytest.mark.parametrize("luck", [0.03, 0.1, 0.2])
def test_one_trial_passes_a_cost_at_its_limit_no_more_often_than_stated(luck):
    readings = np.exp(np.random.default_rng(0).normal(0, luck, (20_000, 3))) * [1, 1, 1.2]
    passed = [decide([TrialValues(*trial)], 1.2, 200, last=False) is Standing.WITHIN for trial in readings.tolist()]
    assert np.mean(passed) < 0.007  # 0.5%, and four standard errors of this sample.


def test_more_cases_demand_more_evidence():
    trials = [
        TrialValues(1, 1.06, 1.5),
        TrialValues(1.05, 1, 1.44),
        TrialValues(1, 1.07, 1.56),
        TrialValues(1.04, 1, 1.4),
    ]
    assert decide(trials, 1.2, 1, last=False) is Standing.WORSE
    assert decide(trials, 1.2, 10_000, last=False) is None


def test_a_that_disagrees_with_itself_cannot_vouch_for_b():
    assert decide([TrialValues(1, 1.001, 1)], 1.2, 1, last=False) is Standing.WITHIN
    assert decide([TrialValues(1, 1.5, 1)], 1.2, 1, last=False) is None


def test_one_spoilt_trial_does_not_move_the_estimate():
    assert estimate([TrialValues(2, 2, 3)] * 4 + [TrialValues(2, 2, 30)]).b == pytest.approx(3)


@pytest.mark.parametrize(
    ("t", "freedom", "tail"), [(6.314, 1, 0.05), (4.541, 3, 0.01), (5.893, 5, 0.001), (2.131, 15, 0.025)]
)
def test_students_distribution_agrees_with_the_tables(t, freedom, tail):
    assert math.isclose(student_tail(t, freedom), tail, rel_tol=2e-3)
    assert math.isclose(student_tail(-t, freedom), 1 - tail, rel_tol=1e-4)
