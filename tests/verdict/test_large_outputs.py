"""Outputs and activations of many millions of values take bounded work, and hide no fault."""

import dataclasses
import os

import numpy as np
import pytest

from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict import excerpt
from sdkdiff._verdict.quantsim import calibration
from sdkdiff._verdict.quantsim.network import Network
from tests.helpers import case_of, model_from_text, normal
from tests.verdict.judging import outcome_of

SHAPE = "[1,4,1500,100]"
ATTENTION = f"g (float[1,4,1500,16] x) => (float{SHAPE} y) {{ s = MatMul(x, w) y = Softmax <axis = -1> (s) }}"
UNSEEN_ROW = 701


@pytest.fixture(scope="module")
def case():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(excerpt, "_LARGE_OUTPUT", 1 << 19)
        patch.setattr(excerpt, "_VALUES_KEPT", 1 << 14)
        yield case_of(model_from_text(ATTENTION, w=normal(16, 100, scale=0.5)))


@pytest.fixture(scope="module", params=["onnxruntime@1.22.1", "onnxruntime:optimization=none"])
def right(request, checker, case):
    return checker.runner.run(parse_toolchain(request.param), case)


def judged(checker, case, right, change, noise=2e-6):
    outputs = [
        {"y": each["y"] * (1 + noise * normal(*each["y"].shape, seed=at))} for at, each in enumerate(right.outputs)
    ]
    change(outputs[-1]["y"])
    return checker.judge.judge(case, dataclasses.replace(right, outputs=tuple(outputs)))


def by_excerpt(verdict):
    return any("even sample" in note for note in verdict.notes)


def test_large_outputs_come_through_a_file(right):
    assert all(type(sample["y"].base).__name__ == "mmap" for sample in right.outputs)
    np.testing.assert_allclose([sample["y"].sum(-1) for sample in right.outputs], 1, rtol=1e-5)


def test_ordinary_noise_is_cleared_by_an_excerpt(checker, case, right):
    verdict = judged(checker, case, right, lambda y: None)
    assert (verdict.status, by_excerpt(verdict)) == (Status.PASS, True)
    assert UNSEEN_ROW not in excerpt.Excerpt.of(case, right.outputs).positions["y"][1]


@pytest.mark.parametrize(
    "change",
    [
        lambda y: np.put(y[0, 2, UNSEEN_ROW], 7, np.nan),
        lambda y: np.multiply(y[0, 2, UNSEEN_ROW], 1.002, out=y[0, 2, UNSEEN_ROW]),
        lambda y: np.put(y[0, 2, UNSEEN_ROW], y[0, 2, UNSEEN_ROW].argmin(), 1e-4),
        lambda y: y[:, :, -1].fill(0),
        lambda y: np.multiply(y, 1.002, out=y),
    ],
    ids=["one NaN", "one row", "one small value", "the last row", "all"],
)
def test_a_fault_anywhere_is_judged_in_full(checker, case, right, change):
    verdict = judged(checker, case, right, change)
    assert (verdict.status, by_excerpt(verdict), verdict.metrics.elements) == (Status.MISMATCH, False, 1_200_000)


def test_activations_fetched_in_batches_have_the_same_ranges_and_shapes(monkeypatch):
    text = "g (float[300,300] x) => (float[300,300] y) { a = MatMul(x, w) b = Relu(a) c = Mul(b, a) y = Tanh(c) }"
    case = case_of(model_from_text(text, w=normal(300, 300)), samples=3)

    def float_pass():
        network = Network(case.model.copy(), ["y"])
        seen = calibration.FloatPass(network, case.inputs[:1], case.inputs[1:], Numerics(Precision.INT8))
        return calibration._large_tensors(network, case.inputs[0]), (seen.ranges, seen.shapes, seen.dtypes, seen.counts)

    none, at_once = float_pass()
    monkeypatch.setattr(calibration, "_BYTES_AT_ONCE", 800_000)
    assert (none, float_pass()) == ([], ([["a", "b"], ["c"]], at_once))


@pytest.mark.parametrize(("error", "status"), [(0.001, Status.PASS), (0.02, Status.MISMATCH)])
def test_one_wrong_value_is_not_drowned_by_the_noise_of_its_row(checker, error, status):
    case = case_of(model_from_text("g (float[2048,2048] x) => (float[2048,2048] y) { y = Tanh (x) }"), samples=1)
    y = np.tanh(case.inputs[0]["x"]).astype(np.float16).astype(np.float32)
    y[5, np.abs(y[5]).argmax()] += error
    verdict = checker.judge.judge(case, outcome_of([{"y": y}], "float16"))
    assert (verdict.status, verdict.metrics.max_error) == (status, pytest.approx(error, abs=3e-4))


def test_many_large_outputs_do_not_use_up_the_file_descriptors(checker):
    case = case_of(model_from_text("g (float[512,256] x) => (float[512,256] y) { y = Neg (x) }"), samples=1)
    toolchain, before = parse_toolchain("onnxruntime@1.22.1"), len(os.listdir("/proc/self/fd"))
    outcomes = [checker.runner.run(toolchain, case) for _ in range(160)]
    assert len(os.listdir("/proc/self/fd")) < before + 120
    np.testing.assert_array_equal(outcomes[-1].outputs[0]["y"], -case.inputs[0]["x"])
