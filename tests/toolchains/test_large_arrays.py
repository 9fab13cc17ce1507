"""Large activations go from the reference to a toolchain, and back, without being copied."""

import dataclasses
import gc
import os

import numpy as np
import pytest

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._core.mapped import place_of
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._toolchains import worker
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.verdict import Verdict
from tests.helpers import model_from_text, normal

_SIZE = 200_000
_RELU = model_from_text("net (float[N] x) => (float[N] y) { y = Relu (x) }")
_OWN = parse_toolchain("onnxruntime")


@pytest.fixture
def case(runner):
    """Its input and its right output are one array, which an earlier job left in a file."""
    (sample,) = runner.run(_OWN, Case("first", _RELU, ({"x": normal(_SIZE)},))).outputs
    assert place_of(sample["y"])
    return Case("second", _RELU, ({"x": sample["y"]},), ({"x": sample["y"]},), expected=(sample,))


def test_an_output_with_the_expected_bits_is_the_expected_array(runner, case):
    assert runner.run(_OWN, case).outputs[0]["y"] is case.expected[0]["y"]


@pytest.mark.parametrize(
    "edit", ["y[-1] += 1", "y[y.argmin()] = -0.0", "y = y.view('int32')", "y = y.reshape(2, -1)", "y = y[:-1]"]
)
def test_any_other_output_comes_back_as_it_is(runner, own_sdk, case, edit):
    driver = f"def run(job):\n    y = job.inputs[0]['x']\n    {edit}\n    return [dict(y=y)]"
    before, wanted = case.inputs[0]["x"].copy(), {"y": case.inputs[0]["x"].copy()}
    exec(edit, wanted)
    got = runner.run(parse_toolchain(own_sdk(driver)), case).outputs[0]["y"]
    assert (got.dtype, got.shape, got.tobytes()) == (wanted["y"].dtype, wanted["y"].shape, wanted["y"].tobytes())
    np.testing.assert_array_equal(case.inputs[0]["x"], before)


def test_an_edit_of_an_input_does_not_reach_the_calibration_sample(runner, own_sdk, case):
    driver = "def run(job):\n    job.inputs[0]['x'][:] = 7\n    return [dict(y=job.calibration[0]['x'])]"
    outcome = runner.run(parse_toolchain(own_sdk(driver)), dataclasses.replace(case, expected=()))
    np.testing.assert_array_equal(outcome.outputs[0]["y"], case.inputs[0]["x"])


def test_values_are_sent_when_their_file_went_with_its_worker(runner, case):
    os.unlink(place_of(case.inputs[0]["x"])["path"])
    np.testing.assert_array_equal(runner.run(_OWN, case).outputs[0]["y"], case.expected[0]["y"])


def test_a_file_that_goes_too_late_for_that_is_no_fault_of_the_toolchain(runner, case, monkeypatch, tmp_path):
    monkeypatch.setattr(worker, "place_of", lambda array: {**place_of(array), "path": str(tmp_path / "gone")})
    failure = runner.run(_OWN, case).failure
    assert (failure.status, failure.transient) == (Status.BROKEN, True)


def test_a_file_lasts_as_long_as_its_arrays(runner):
    outcome = runner.run(_OWN, Case("first", _RELU, ({"x": normal(_SIZE)},)))
    path = place_of(outcome.outputs[0]["y"])["path"]
    del outcome
    gc.collect()
    assert not os.path.exists(path)


def test_huge_pages_are_for_neither_what_is_measured_nor_the_users_programs(runner, own_sdk, case, monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    driver = """
        import os, numpy
        def load(job, artefact):
            at_start = b"hugetlb" in open("/proc/self/environ", "rb").read()
            return lambda sample: {"y": numpy.array([at_start, "GLIBC_TUNABLES" in os.environ])}
    """
    toolchain = parse_toolchain(own_sdk(driver))
    assert runner.run(toolchain, case).outputs[0]["y"].tolist() == [True, False]
    with runner.hold(toolchain, case) as held:
        assert held.outcome.outputs[0]["y"].tolist() == [False, False]


def test_subgraphs_are_cached_by_their_inputs_too(monkeypatch):
    whole = Checked(toolchain=_OWN, outcome=Outcome(), verdict=Verdict(Status.PASS), cache_key="whole")
    first = Case("part", _RELU, ({"x": np.float32([1, 2])},))
    second = dataclasses.replace(first, inputs=({"x": np.float32([3, 4])},))
    with Checker() as checker:
        for _ in range(2):
            outcomes = [checker.run_part(whole, part) for part in (first, second)]
            assert [each.outputs[0]["y"].tolist() for each in outcomes] == [[1, 2], [3, 4]]
            monkeypatch.setattr(checker.runner, "run", None)
