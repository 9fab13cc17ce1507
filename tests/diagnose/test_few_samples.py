"""A search runs its subgraphs on the few samples that show the failure best."""

import dataclasses

import numpy as np
import pytest

from sdkdiff._cases.case import Tolerance
from sdkdiff._check.gaps import furthest_apart
from sdkdiff._check.oracle import Oracle
from sdkdiff._diagnose.explain import Effort, explain_failure
from tests.diagnose.upgrades import chain, sdk
from tests.helpers import case_of, normal

LENIENT = {"*": Tolerance(atol=10)}


def twelve_samples(loud=None, **fields):
    case = case_of(chain(between="Abs").model, 12, **fields)
    inputs = [{"x": sample["x"] * (100 if number == loud else 1)} for number, sample in enumerate(case.inputs)]
    return dataclasses.replace(case, inputs=tuple(inputs))


@pytest.fixture
def counted(checker, monkeypatch):
    """Explains, and gives the number of samples in each run of A or B that this took."""

    def explained(a, b, case):
        oracle, run, counts = Oracle.about(checker, a, b, case), checker.runner.run, []

        def counting(toolchain, sent, **options):
            if toolchain in (a, b):
                counts.append(len(sent.inputs))
            return run(toolchain, sent, **options)

        monkeypatch.setattr(checker.runner, "run", counting)
        return explain_failure(oracle, Effort(workarounds=False)), counts

    return explained


@pytest.mark.parametrize("a", [sdk(), sdk("5", saturates="second", at=12), None], ids=["passes", "shares it", "none"])
def test_a_fault_on_one_sample_is_found_with_a_few(counted, a):
    found, counts = counted(a, sdk(saturates="second", at=12), twelve_samples(loud=9))
    assert (found.nodes, set(counts)) == (("second",), {4})
    assert "4 of the samples" in found.notes[-1]


def test_a_drift_on_one_sample_is_traced_with_a_few(counted):
    case = twelve_samples(loud=9, tolerances={"*": Tolerance(atol=1e4)})
    found, counts = counted(sdk(), sdk(saturates="second", at=12), case)
    assert (found.change, found.nodes, set(counts)) == ("drifted", ("second",), {4})


@pytest.mark.parametrize("tolerances", [{}, LENIENT], ids=["mismatch", "drift"])
def test_a_fault_that_comes_after_many_inferences_gets_them_all(counted, tolerances):
    found, counts = counted(sdk(), sdk(scales="second", from_inference=8), twelve_samples(tolerances=tolerances))
    assert (found.nodes, counts[0], counts[-1]) == (("second",), 4, 12)


def test_what_the_comparison_found_in_a_layer_is_sought_on_its_samples(counted):
    case = case_of(chain(second="coarse_from_6", channels=16).model, 12)
    found, counts = counted(sdk(precision="int8"), sdk("7", precision="int8"), case)
    assert (found.nodes, set(counts)) == (("coarse_from_6",), {4})


def test_one_wrong_value_is_chosen_beside_noisier_samples():
    right = [{"y": normal(1000, seed=seed)} for seed in range(12)]
    got = [{"y": sample["y"] + normal(1000, seed=99, scale=0.1 + at / 100)} for at, sample in enumerate(right)]
    got[1]["y"][7] += np.float32(2)
    assert furthest_apart(right, got, 2) == (1, 11)
