"""The noise budget against a real quantiser, and each declared source of noise."""

import dataclasses

import numpy as np
import pytest

from benchmarks import faulty_sdk
from benchmarks.planted_faults import FAULTS
from benchmarks.toy_networks import toy_case
from benchmarks.verdicts import Subject, toy_runs
from sdkdiff._cases.case import Case, Encoding
from sdkdiff._cases.discover import load_case
from sdkdiff._core.numerics import Precision, RangeRule
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.budgeted import by_budget
from sdkdiff._verdict.noise import Noise
from sdkdiff._verdict.quantsim.schemes import Scheme
from sdkdiff._verdict.statistics import Target
from tests.helpers import case_of, check, model_from_text, normal
from tests.verdict.judging import conv_case, judged, on_grid, outcome_of, with_value


def test_real_quantisers_pass_and_their_visible_faults_fail(checker):
    runs = list(toy_runs(checker.judge, range(500, 504)))
    assert {run.verdict.status for run in runs if not run.fault} == {Status.PASS}
    visible = [run for run in runs if run.fault and run.visible]
    assert len({run.fault for run in visible}) >= 12
    assert {run.verdict.status for run in visible} == {Status.MISMATCH}


@pytest.fixture(scope="module")
def subject(checker):
    return Subject(checker.judge, conv_case(), fold=False)


@pytest.mark.parametrize("fault", FAULTS)
def test_every_kind_of_fault_is_found_at_8_bits(subject, fault):
    layer = "second" if fault == "stray-relu" else "first"  # The first is followed by a Relu anyway.
    assert subject.run("asymmetric", fault, layer).verdict.status is Status.MISMATCH


@pytest.mark.parametrize(
    ("gain", "passing"),
    [(1e-3, {"float16", "int8"}), (1e-6, {"float32", "float16", "int16", "int8"}), (1e-2, {"int8"}), (0.2, set())],
)
def test_the_budget_follows_the_declared_precision(checker, gain, passing):
    case = conv_case()
    precisions = ("float32", "float16", "int16", "int8")
    verdicts = {each: judged(checker, case, lambda y: y * np.float32(1 + gain), each) for each in precisions}
    assert {name for name, verdict in verdicts.items() if verdict.status is Status.PASS} == passing
    assert all((verdict.budget_ratio > 1) == (name not in passing) for name, verdict in verdicts.items())


def test_error_is_given_in_steps_of_the_output(checker):
    case = conv_case()
    right = np.stack([sample["y"] for sample in checker.reference.outputs(case)])
    step = (right.max() - right.min()) / 255
    assert judged(checker, case, lambda y: y + 20 * step, "int8").steps == pytest.approx(20, rel=0.01)
    assert judged(checker, case, lambda y: 2 * y).steps is None


def test_mixed_precision_counts_only_the_nodes_that_are_coarse(checker):
    case = conv_case()
    wide = dict.fromkeys(("first", "relu", "second"), Precision.INT16)
    assert judged(checker, case, on_grid, "int8", node_precisions=wide).status is Status.MISMATCH
    assert judged(checker, case, on_grid, "int16", node_precisions={"second": Precision.INT8}).status is Status.PASS


def test_clipping_is_noise_only_under_a_rule_that_clips(checker):
    model = model_from_text("net (float[20000] x) => (float[20000] y) { y = Neg (x) }")
    case = case_of(model, samples=1)
    low, high = np.percentile(-case.inputs[0]["x"], [0.01, 99.99]).astype(np.float32)
    assert judged(checker, case, lambda y: y.clip(low, high), "int16").status is Status.MISMATCH
    verdict = judged(checker, case, lambda y: y.clip(low, high), "int16", ranges=(RangeRule.PERCENTILE,))
    assert verdict.status is Status.PASS


def test_a_small_fault_is_found_beneath_clipping(checker):
    model = model_from_text("net (float[4000] x) => (float[4000] y) { y = Neg (x) }")
    x = normal(4000)
    case = Case("clipped", model, ({"x": x},), calibration=({"x": x.clip(-2.5, 2.5)},))
    assert judged(checker, case, lambda y: y.clip(-2.5, 2.5), "int16").status is Status.PASS
    assert judged(checker, case, lambda y: y.clip(-2.5, 2.5) * np.float32(1.01), "int16").status is Status.MISMATCH


def test_clipping_errors_that_cancel_in_most_simulations_are_no_alarm(checker):
    """TIDL clips its inputs and leaves room in its accumulators. The mean error, or the largest, is then higher."""
    toolchain = parse_toolchain("v10.1:tensor_bits=16")
    for case in (load_case("detector-ssd-heads"), toy_case(143)):
        assert check(checker, toolchain, case).status is Status.PASS


def test_an_average_may_stay_on_the_grid_of_its_input(checker):
    graph = "net (float[1,64,14,14] x) => (float[1,64,1,1] y) { y = AveragePool <kernel_shape = [14,14]> (x) }"
    case = case_of(model_from_text(graph))
    assert Subject(checker.judge, case).run("asymmetric").verdict.status is Status.PASS
    assert judged(checker, case, np.negative, "int8").status is Status.MISMATCH


def test_a_branch_reads_what_was_rounded_outside_it(checker):
    graph = """net (float[50] x) => (float[50] y) <bool yes = {1}> { [outside] a = Neg (x)
        y = If (yes) <then_branch = t () => (float[50] b) { b = Abs (a) },
                      else_branch = e () => (float[50] c) { c = Neg (a) }> }"""
    case, coarse = case_of(model_from_text(graph)), {"outside": Precision.INT8}
    assert judged(checker, case, on_grid, node_precisions=coarse).status is Status.PASS
    assert judged(checker, case, lambda y: 1.2 * y, node_precisions=coarse).status is Status.MISMATCH


def test_a_constant_that_takes_its_shape_from_the_input_is_rounded(checker):
    graph = """net (float[4,8] x) => (float[4,4] y) {
        s = Shape (x) r = Reshape (w, s) t = Transpose (r) y = MatMul (x, t) }"""
    weights, x = normal(32), normal(4, 8, seed=1)
    weights[0], x[:, 0] = 50, 0
    case = Case("folded", model_from_text(graph, w=weights), ({"x": x},))
    assert judged(checker, case, lambda _: x @ on_grid(weights).reshape(4, 8).T, "int8").status.passing


def test_encodings_set_the_grid_where_a_toolchain_uses_them(checker):
    case = conv_case(encodings={"y": Encoding(8, (0.5,), (128,))})
    assert judged(checker, case, lambda y: np.rint(y * 2) / 2, "int8").status is Status.MISMATCH
    assert judged(checker, case, lambda y: np.rint(y * 2) / 2, "int8", uses_encodings=True).status.passing


def test_folding_batch_normalisation_coarsens_the_weights(checker):
    gains = np.float32([30, 1, 1, 1, 0.5, 1, 1, 1])
    model = model_from_text(
        """net (float[1,8,8,8] x) => (float[1,8,8,8] y) {
        [conv] a = Conv <group = 8, pads = [1,1,1,1]> (x, w)
        y = BatchNormalization (a, gains, zeros, zeros, ones) }""",
        w=normal(8, 1, 3, 3),
        gains=gains,
        zeros=0 * gains,
        ones=gains**0,
    )
    assert Subject(checker.judge, case_of(model)).run("asymmetric").verdict.status is Status.PASS


def test_a_small_fault_in_one_channel_of_many_is_named(checker):
    graph = "net (float[1,16,8,8] x) => (float[1,64,8,8] y) { y = Conv (x, w) }"
    case = case_of(model_from_text(graph, w=normal(64, 16, 1, 1, scale=0.25)))
    offset = np.zeros((64, 1, 1), np.float32)
    offset[7] = 0.12
    assert "index 7 of axis 1" in judged(checker, case, lambda y: y + offset, "int8").reason


@pytest.mark.parametrize("opset", [7, 13, 23])
def test_simulations_run_under_any_opset(checker, opset):
    model = model_from_text("net (float[4,9] x) => (float[4,9] y) { a = Exp (x) y = Softmax (a) }", opset)
    for precision in ("float16", "int16"):
        verdict = judged(checker, case_of(model), lambda y: y * np.float32(1.00002), precision)
        assert (verdict.status, verdict.notes) == (Status.PASS, ())


def test_float_noise_is_relative_to_the_terms_that_cancel(checker):
    model = model_from_text("net (float[8,2] x) => (float[8,1] y) { y = MatMul (x, w) }", w=np.float32([[1], [-1]]))
    case = Case("cancels", model, ({"x": 1000 + normal(8, 2)},))
    assert judged(checker, case, lambda y: y + np.float32(1e-4)).status is Status.PASS
    assert judged(checker, case, lambda y: y + np.float32(0.1)).status is Status.MISMATCH


def test_tiny_outputs_that_became_zero_fail(checker):
    model = model_from_text("net (float[50] x) => (float[50] y) { y = Mul (x, k) }", k=np.float32(1e-6))
    assert "all zeros" in judged(checker, case_of(model), np.zeros_like).reason
    softmax = model_from_text("net (float[1,4] x) => (float[1,4] y) { y = Softmax (x) }")
    case = Case("softmax", softmax, ({"x": np.float32([[0, 0.5, 1, -13]])},))
    assert judged(checker, case, with_value((0, 3), 0)).status is Status.MISMATCH


def test_a_sigmoid_may_round_to_zero_far_from_its_middle(checker):
    model = model_from_text("net (float[3] x) => (float[3] y) { y = Sigmoid (x) }")
    case = Case(
        "sigmoid", model, ({"x": np.float32([0, 1, -16.5])},), expected=({"y": np.float32([0.5, 0.7310586, 7e-8])},)
    )
    assert judged(checker, case, with_value(2, 0)).status is Status.PASS


def test_a_budget_wide_enough_for_a_halved_output_is_inconclusive(checker):
    model = model_from_text("net (float[64] x) => (float[8] y) { y = Gather (x, at) }", at=np.arange(1, 9))
    x = normal(64)
    x[0] = 1000
    verdict = judged(checker, Case("outlier", model, ({"x": x},)), lambda y: y + np.float32(0.1), "int8")
    assert verdict.status is Status.INCONCLUSIVE
    assert "halved" in verdict.reason


def test_scales_match_the_worked_examples_of_the_tf_quantiser():
    values = np.array([-1.8, -1.0, 0, 0.5])
    quantiser = Scheme(symmetric=False).for_values(values, 8)
    assert (quantiser.scale, quantiser.zero_point) == (pytest.approx(0.009020, abs=1e-6), 200)
    assert quantiser.snap(values) == pytest.approx([-1.8039, -1.0011, 0, 0.4961], abs=1e-4)
    assert Scheme(symmetric=True, ladder=1.0).for_range(-0.3, 2.1, 8).scale == 4 / 128
    assert Scheme(symmetric=True, ladder=1.0, unsigned=True).for_range(0, 2.1, 8).scale == 4 / 256


def test_the_same_run_gets_the_same_verdict(checker):
    case = toy_case(7)
    model = faulty_sdk.quantised(case.model.copy(), case.calibration, "symmetric")
    outputs = faulty_sdk.run(model, case.inputs)
    for precision in ("int8", "float16"):
        first, second = (checker.judge.judge(dataclasses.replace(case), outcome_of(outputs, precision)) for _ in "12")
        assert first == second


@pytest.mark.slow
def test_fresh_networks_meet_the_goals(checker):
    runs = list(toy_runs(checker.judge, range(600, 660)))
    alarms = [run.verdict.status is Status.MISMATCH for run in runs if not run.fault]
    found = [run.verdict.status is Status.MISMATCH for run in runs if run.fault and run.visible]
    assert np.mean(alarms) <= 0.01
    assert np.mean(found) >= 0.99


def test_ties_rounded_upwards_before_a_float_layer_are_no_fault(checker):
    text = """g (float[1,49,1,4] x) => (float[1,49,2,2] y) <int64[4] sizes = {1,49,2,2}> {
        t = Resize <mode = "linear"> (x, "", "", sizes) y = Sin (t) }"""
    checked = check(checker, parse_toolchain("snpe-like@1.61:errata=off"), case_of(model_from_text(text), samples=8))
    assert (checked.status, checked.outcome.offloaded_share) == (Status.PASS, 0.5)


@pytest.mark.filterwarnings("error")
def test_an_attention_mask_at_the_end_of_float32_overflows_no_limit():
    lowest = np.finfo(np.float32).min
    right = [np.float32([0, lowest]), np.float32([lowest, 0])]
    noise = Noise({"largest": 3e38, "RMS": 2e38}, np.full(4, 3e38, np.float32), quantised=True)
    assert not by_budget("mask", [each / 2 for each in right], Target(right), noise, 1.0).failed
