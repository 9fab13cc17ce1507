"""Handwritten digits with their true labels, through onnxruntime's real quantiser."""

import sys

import pytest

from benchmarks import real_models
from sdkdiff._cases import sample_set
from tests.runs.support import run_of

pytestmark = pytest.mark.slow


@pytest.fixture(params=["held", "streamed"])
def upgraded(request, checker, tmp_path, monkeypatch):
    monkeypatch.setattr(sample_set, "_MANY", 2000 if request.param == "held" else 500)
    sdk = f"command:run={sys.executable} -m benchmarks.faulty_sdk,store={tmp_path}"

    def step(options):
        sides = [f"{sdk},precision=int8,quantiser=per-channel", f"{sdk},{options}"]
        found = run_of(checker, sides, real_models.digits_case()).steps[-1]
        assert bool(found.case.samples) == (request.param == "streamed")
        return found

    return step


def test_a_drop_of_two_points_is_a_task_regression(upgraded):
    step = upgraded("precision=w4a8,quantiser=per-channel-w4a8,fault=lost-low-bits,layer=scores,size=0.3")
    assert step.difference.score.drop == pytest.approx(0.02, abs=0.005)
    assert (step.change, step.difference.worse) == ("regressed", ("task",))


@pytest.mark.parametrize(
    "change", ["per-channel,widen=0.05", "per-channel,rounding=twice", "per-channel,samples=50:", "symmetric"]
)
def test_harmless_upgrades_are_not(upgraded, change):
    step = upgraded(f"precision=int8,quantiser={change}")
    assert step.change == "drifted", step.remark
    assert step.case.float_score > 0.95
