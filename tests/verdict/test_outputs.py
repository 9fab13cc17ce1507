"""Outputs of every type and form, and values that jump."""

import dataclasses
import tracemalloc

import numpy as np
import onnx
import pytest

from benchmarks import faulty_sdk
from sdkdiff._cases.case import Case
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._graph.qlinear import expanded
from sdkdiff._verdict.verdict import Symptom
from tests.helpers import case_of, model_from_text, normal
from tests.verdict.judging import changed, conv_case, judged, outcome_of, with_value


def one_sample(graph, x, opset=13, **weights):
    return Case("one", model_from_text(graph, opset, **weights), ({"x": np.asarray(x)},))


@pytest.mark.parametrize(
    ("change", "symptom", "words"),
    [
        (lambda y: y[:, :4], Symptom.SHAPE, "[1, 4, 8, 8], not [1, 8, 8, 8]"),
        (lambda y: y[0], Symptom.SHAPE, "has shape"),
        (lambda y: y.astype(np.float64), Symptom.TYPE, "is float64, not float32"),
        (with_value((0, 0, 0, 0), np.nan), Symptom.NOT_FINITE, "NaN or Inf at 2 of"),
        (with_value((0, slice(6, None)), 0), Symptom.VALUES, "the last 2 of 8 along axis 1"),
        (lambda y: np.full_like(y, 0.25), Symptom.VALUES, "is constant"),
    ],
)
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_wrong_form_is_named(checker, change, symptom, words, precision):
    verdict = judged(checker, conv_case(), change, precision)
    assert (verdict.status, verdict.symptom, verdict.output) == (Status.MISMATCH, symptom, "y")
    assert words in verdict.reason


def test_extra_leading_ones_are_a_note(checker):
    verdict = judged(checker, conv_case(), lambda y: y[None, None])
    assert verdict.status is Status.PASS
    assert "extra leading ones" in verdict.notes[0]


def test_each_output_has_its_own_budget(checker):
    graph = "net (float[40] x) => (float[40] big, float[40] y) { big = Mul (x, k) y = Tanh (x) }"
    case = case_of(model_from_text(graph, k=np.float32(1e4)))
    assert judged(checker, case, lambda y: y + np.float32(0.3), "int8").output == "y"
    assert judged(checker, case, lambda y: y + np.float32(0.3), "int8", name="big").status is Status.PASS
    only_big = [{"big": sample["big"]} for sample in checker.reference.outputs(case)]
    assert checker.judge.judge(case, outcome_of(only_big)).symptom is Symptom.MISSING


def test_nan_and_inf_must_be_where_the_reference_has_them(checker):
    case = one_sample("net (float[4] x) => (float[4] y) { y = Log (x) }", np.float32([-1, 0, 2, 3]))
    assert judged(checker, case, lambda y: y * np.float32(1 + 1e-7)).status is Status.PASS
    assert judged(checker, case, with_value(0, 0)).symptom is Symptom.NOT_FINITE
    assert judged(checker, case, with_value(1, np.inf)).symptom is Symptom.NOT_FINITE
    assert judged(checker, case, np.nan_to_num, "int16").status is Status.PASS


def test_float16_may_overflow(checker):
    case = one_sample("net (float[3] x) => (float[3] y) { y = Exp (x) }", np.float32([1, 2, 12]))
    assert judged(checker, case, with_value(2, np.inf), "float16").status is Status.PASS
    assert judged(checker, case, with_value(0, np.inf), "float16").status is Status.MISMATCH


def test_argmax_may_change_only_at_a_near_tie(checker):
    graph = "net (float[2,3] x) => (int64[2] y) { a = Tanh (x) y = ArgMax <axis = 1, keepdims = 0> (a) }"
    case = one_sample(graph, np.float32([[0.5, 0.5001, 0], [0.9, 0.1, 0]]))
    assert judged(checker, case, with_value(0, 0), "int8").status is Status.PASS
    assert judged(checker, case, with_value(0, 0)).status is Status.MISMATCH
    assert "far from a tie" in judged(checker, case, with_value(1, 1), "int8").reason


def test_a_tie_in_the_input_itself_has_one_right_answer(checker):
    case = one_sample("net (float[3] x) => (float[3] y) { y = Round (x) }", np.float32([0.5, 1.5, 2.5]))
    assert judged(checker, case, with_value(2, 3)).status is Status.MISMATCH


def test_a_computed_value_at_a_threshold_may_fall_either_side(checker):
    graph = "net (float[3] x) => (float[3] y) { a = Mul (x, k) y = Floor (a) }"
    case = one_sample(graph, np.float32([0.7, 0.25, 0.55]), k=np.float32(10))
    assert judged(checker, case, with_value(0, 6)).status is Status.PASS
    assert judged(checker, case, with_value(1, 1)).status is Status.MISMATCH


def test_booleans_strings_and_big_integers_are_exact(checker):
    above = one_sample("net (float[2] x) => (bool[2] y) { y = Greater (x, k) }", np.float32([1, -1]), k=np.float32(0))
    assert judged(checker, above, with_value(1, True), "int8").status is Status.MISMATCH
    text = one_sample("net (string[2] x) => (string[2] y) { y = Identity (x) }", np.array(["a", "é"], object))
    assert judged(checker, text, lambda y: y.astype(str)).status is Status.PASS
    assert judged(checker, text, with_value(1, "e")).status is Status.MISMATCH
    big = one_sample("net (int64[1] x) => (int64[1] y) { y = Identity (x) }", [2**60])
    assert judged(checker, big, lambda y: y + 1).status is Status.MISMATCH


def test_a_count_that_hangs_on_a_near_tie_is_inconclusive(checker):
    graph = "net (float[3] x) => (int64[1,n] y) { a = Tanh (x) b = Greater (a, k) y = NonZero (b) }"
    tie = one_sample(graph, np.float32([2, 0.5493, -1]), k=np.float32(0.4999))
    assert judged(checker, tie, lambda y: y[:, :1], "int8").status is Status.INCONCLUSIVE
    assert judged(checker, tie, lambda y: y[:, :1]).symptom is Symptom.SHAPE


def test_only_a_quantised_value_at_a_tie_may_move_and_by_one_step(checker):
    graph = "net (float[4] x) => (uint8[4] y) { a = Mul (x, k) y = QuantizeLinear (a, step, zero) }"
    case = one_sample(graph, np.float32([1.25, 2.1, 3.1, 4.1]), k=np.float32(2), step=np.float32(1), zero=np.uint8(0))
    assert judged(checker, case, with_value(0, 3)).status is Status.PASS
    assert judged(checker, case, with_value(0, 4)).status is Status.MISMATCH
    assert judged(checker, case, with_value(1, 5)).status is Status.MISMATCH
    # A DSP that takes float as float16 requantises with a short multiplier, so its ties are not ours.
    assert judged(checker, case, with_value(1, 5), "float16").status is Status.PASS


def test_a_model_that_draws_random_numbers_is_not_judged(checker):
    case = one_sample("net (float[9] x) => (float[9] y) { y = RandomNormalLike (x) }", normal(9))
    assert judged(checker, case, lambda y: -y).status is Status.BROKEN


@pytest.mark.parametrize("per_channel", [False, True])
def test_expanded_qlinear_operators_agree_with_onnxruntime(tmp_path, per_channel):
    from onnxruntime import quantization

    model = model_from_text(
        """net (float[1,3,8,8] x) => (float[1,5] y) {
        a = Conv (x, w, b) s = Sigmoid (a) m = Mul (a, s) l = LeakyRelu (m) r = Add (l, a)
        c = Concat <axis = 1> (r, a) p = AveragePool <kernel_shape = [2, 2]> (c) g = GlobalAveragePool (p)
        f = Flatten (g) d = Gemm <transB = 1> (f, v, e) y = MatMul (d, u) }""",
        w=normal(4, 3, 3, 3),
        b=normal(4),
        v=normal(6, 8),
        e=normal(6),
        u=normal(6, 5),
    )
    case = case_of(model, samples=4)
    samples = iter(case.inputs)
    reader = type("Reader", (), {"get_next": lambda self: next(samples, None)})()
    unsigned = quantization.QuantType.QUInt8
    # Per channel, a Conv gets signed weights, and at their full range its kernel saturates on some CPUs.
    settings = {"activation_type": unsigned, "weight_type": unsigned, "per_channel": per_channel, "reduce_range": True}
    quantization.quantize_static(
        model.copy(), tmp_path / "q.onnx", reader, quantization.QuantFormat.QOperator, **settings
    )
    fused = Model.from_proto(onnx.load(tmp_path / "q.onnx"))
    assert sum(node.op_type.startswith(("QLinear", "QGemm")) for node in fused.index.nodes) >= 9
    plain = expanded(fused)
    assert not any(node.op_type.startswith(("QLinear", "QGemm")) for node in plain.index.nodes)
    ours, theirs = (np.stack([row["y"] for row in faulty_sdk.run(each.proto, case.inputs)]) for each in (plain, fused))
    assert np.abs(ours - theirs).max() <= np.ptp(theirs) / 200


@pytest.mark.parametrize(("decimals", "error", "status"), [(4, 0, "pass"), (5, 0, "pass"), (4, 3e-4, "mismatch")])
def test_stored_outputs_that_were_printed_are_right_to_their_last_digit(checker, decimals, error, status):
    case = case_of(model_from_text("net (float[40] x) => (float[40] y) { y = Tanh (x) }"))
    printed = changed(checker.reference.computed(case), lambda y: y.astype(float).round(decimals).astype(np.float32))
    case = dataclasses.replace(case, expected=tuple(printed))
    assert judged(checker, case, lambda y: y + np.float32(error)).status == status


def test_a_nan_is_no_better_for_onnxruntime_having_it_too(checker):
    graph = "net (float[1,2,1,2] x) => (float[1,2,1,2] y) { y = MeanVarianceNormalization (x) }"
    x, y = np.float32([[0.1, 0.1, 1, 3], [0, 0, -1, 1]]).reshape(2, 1, 2, 1, 2)
    case = Case("no-variance", model_from_text(graph), ({"x": x},), expected=({"y": y},))
    assert checker.judge.judge(case, outcome_of([{"y": np.where(y, y, np.nan)}])).symptom is Symptom.NOT_FINITE


@pytest.mark.parametrize("change", [lambda y: y, np.nan_to_num])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_right_answer_that_is_all_nan_settles_nothing(checker, change, precision):
    graph = "net (float[3] x) => (float[3] fine, float[3] y) { fine = Neg (x) y = Log (x) }"
    verdict = judged(checker, one_sample(graph, np.float32([-1, 0, -3])), change, precision)
    assert verdict.status is Status.BROKEN
    assert "y is all NaN" in verdict.reason


def test_one_sample_that_is_all_nan_is_a_note(checker):
    model = model_from_text("net (float[2] x) => (float[2] y) { y = Sqrt (x) }")
    verdict = judged(checker, Case("half", model, ({"x": np.float32([-1, -2])}, {"x": np.float32([1, 2])})))
    assert verdict.status is Status.PASS
    assert "all NaN in 1 of 2 samples" in verdict.notes[0]


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_judging_a_large_output_takes_a_few_times_its_size(checker, precision):
    x = normal(1, 4, 512, 512)
    case = one_sample("net (float[1,4,512,512] x) => (float[1,4,512,512] y) { y = Neg (x) }", x)
    case = dataclasses.replace(case, expected=({"y": -x},))
    wrong = -x
    wrong[0, 3] = 0
    tracemalloc.start()
    try:
        verdict = checker.judge.judge(case, outcome_of([{"y": wrong}], precision))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "the last 1 of 4 along axis 1" in verdict.reason
    assert verdict.metrics.pearson == pytest.approx(np.corrcoef(wrong.ravel(), -x.ravel())[0, 1])
    assert peak < 5 * x.nbytes


def test_only_the_outputs_in_doubt_get_more_simulations(checker, monkeypatch):
    graph = "net (float[40] x) => (float[40] fine, float[40] y) { fine = Neg (x) y = Tanh (x) }"
    case, asked, run = case_of(model_from_text(graph)), [], checker.runner.run

    def watched(toolchain, *arguments, **keywords):
        asked.append(toolchain.options.get("outputs"))
        return run(toolchain, *arguments, **keywords)

    monkeypatch.setattr(checker.runner, "run", watched)
    assert judged(checker, case, lambda y: y + np.float32(0.06), "int8").output == "y"
    assert list(filter(None, asked)) == ['["fine", "y"]', '["y"]']
