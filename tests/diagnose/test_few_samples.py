"""A search runs its subgraphs on the few samples that show the failure best."""

import dataclasses

import numpy as np
import pytest

import sdkdiff
from sdkdiff._cases.case import Tolerance
from sdkdiff._cases.write import write_case
from sdkdiff._check.agreement import furthest_apart
from sdkdiff._check.oracle import Oracle
from sdkdiff._diagnose.explain import SearchEffort, explain_failure
from sdkdiff._reduce.reduce import reduce_case
from sdkdiff._runs.folder import read_run
from sdkdiff._toolchains.runner import Runner
from tests.diagnose.upgrades import chain, sdk
from tests.helpers import case_of, normal

LENIENT = {"*": Tolerance(atol=10)}


def twelve_samples(loud=None, **fields):
    case = case_of(chain(between="Abs").model, 12, **fields)
    inputs = [{"x": sample["x"] * (100 if number == loud else 1)} for number, sample in enumerate(case.inputs)]
    return dataclasses.replace(case, inputs=tuple(inputs))


@pytest.fixture
def counts(monkeypatch):
    """The number of samples in each run of the SDK."""
    run, seen = Runner.run, []

    def counting(runner, toolchain, case, **options):
        seen.extend([len(case.inputs)] * (toolchain.profile.name == "upgraded"))
        return run(runner, toolchain, case, **options)

    monkeypatch.setattr(Runner, "run", counting)
    return seen


@pytest.fixture
def searched(checker, counts):
    def after_the_comparison(
        a, b, case, search=lambda oracle: explain_failure(oracle, SearchEffort(workarounds=False))
    ):
        oracle = Oracle.about(checker, a, b, case)
        counts.clear()
        return search(oracle)

    return after_the_comparison


@pytest.mark.parametrize("a", [sdk(), sdk("5", saturates="second", at=12), None], ids=["passes", "shares it", "none"])
def test_a_fault_on_one_sample_is_found_with_a_few(searched, counts, a):
    found = searched(a, sdk(saturates="second", at=12), twelve_samples(loud=9))
    assert (found.nodes, set(counts)) == (("second",), {4})
    assert "4 of the samples" in found.notes[-1]


def test_a_drift_on_one_sample_is_traced_with_a_few(searched, counts):
    case = twelve_samples(loud=9, tolerances={"*": Tolerance(atol=1e4)})
    found = searched(sdk(), sdk(saturates="second", at=12), case)
    assert (found.change, found.nodes, set(counts)) == ("drifted", ("second",), {4})


@pytest.mark.parametrize("tolerances", [{}, LENIENT], ids=["mismatch", "drift"])
def test_a_fault_that_comes_after_many_inferences_gets_them_all(searched, counts, tolerances):
    found = searched(sdk(), sdk(scales="second", from_inference=8), twelve_samples(tolerances=tolerances))
    assert (found.nodes, counts[0], counts[-1]) == (("second",), 4, 12)


def test_what_the_comparison_found_in_a_layer_is_sought_on_its_samples(searched, counts):
    case = case_of(chain(second="coarse_from_6", channels=16).model, 12)
    found = searched(sdk(precision="int8"), sdk("7", precision="int8"), case)
    assert (found.nodes, set(counts)) == (("coarse_from_6",), {4})


def test_a_reduction_goes_down_to_a_few_samples_first(searched, counts):
    reduced = searched(sdk(), sdk(saturates="second", at=12), twelve_samples(loud=9), reduce_case).case
    assert (reduced.model.index.labels, len(reduced.inputs), max(counts)) == (["second"], 1, 4)


def test_the_report_draws_the_layers_from_a_few_samples(counts, tmp_path):
    write_case(twelve_samples(loud=9), tmp_path / "loud")
    sdkdiff.compare(sdk().name, sdk(saturates="second", at=12).name, cases=tmp_path / "loud", out=tmp_path / "run")
    (detail,) = read_run(tmp_path / "run").cases[0].details
    assert next(node for node, error in detail.by_layer if error > 1e-3) == "second"
    assert counts[-2:] == [4, 4]


def test_one_wrong_value_is_chosen_beside_noisier_samples():
    right = [{"y": normal(1000, seed=seed)} for seed in range(12)]
    got = [{"y": sample["y"] + normal(1000, seed=99, scale=0.1 + at / 100)} for at, sample in enumerate(right)]
    got[1]["y"][7] += np.float32(2)
    assert furthest_apart(right, got, 2) == (1, 11)
