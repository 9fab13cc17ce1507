"""A tie excuses the values that it moves, and no others."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from benchmarks import faulty_sdk
from benchmarks.toy_networks import toy_case
from sdkdiff._cases.case import Case
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from tests.helpers import model_from_text, normal
from tests.verdict.judging import judged, outcome_of, with_value

TREE = """y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_featureids = [0, 0, 0], nodes_values = [5.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
    target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [10.0, 20.0]> (a)"""


def tree_case(first_node, inputs):
    proto = model_from_text(f"net (float[n,1] x) => (float[n,1] y) {{ {first_node} {TREE} }}", k=np.float32(0.5)).copy()
    proto.opset_import.add(domain="ai.onnx.ml", version=3)
    return Case("tree", Model.from_proto(proto), ({"x": np.float32(inputs)[:, None]},))


def test_an_input_on_a_split_has_one_right_answer(checker):
    case = tree_case("a = Identity (x)", range(8))
    assert judged(checker, case, with_value(5, 20)).status is Status.MISMATCH


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_a_computed_value_on_a_split_excuses_only_itself(checker, precision):
    case = tree_case("a = Mul (x, k)", range(0, 16, 2))
    assert judged(checker, case, with_value(5, 20), precision).status is Status.PASS
    verdict = judged(checker, case, with_value(1, 20), precision)
    assert verdict.status is Status.MISMATCH
    assert verdict.budget_ratio > 1
    assert "1 of 8 values that are far from a tie" in verdict.reason


def test_many_ties_excuse_no_small_error_beside_them(checker):
    case = tree_case("a = Mul (x, k)", [10] * 20 + [1])
    assert judged(checker, case).status is Status.PASS
    assert judged(checker, case, with_value(20, 10.01)).status is Status.MISMATCH


def test_a_division_by_almost_nothing_excuses_only_itself(checker):
    model = model_from_text(
        "net (float[9] x) => (float[9] y) { a = Exp (x) b = Sub (a, k) y = Div (k, b) }", k=np.float32(1)
    )
    case = Case("pole", model, ({"x": np.float32([1e-5, *range(1, 9)])},))
    assert judged(checker, case, lambda y: y * np.float32([1.01] + [1] * 8)).status is Status.PASS
    assert judged(checker, case, lambda y: y * np.float32([1] * 8 + [1.01])).status is Status.MISMATCH


def test_a_sum_of_whole_numbers_is_no_tie(checker):
    """As where a voice turns durations into a mask."""
    graph = """net (float[4] x) => (float[4] y) <int64 axis = {0}> {
        c = Ceil (x) s = CumSum (c, axis) m = Less (ends, s) y = Cast <to = 1> (m) }"""
    case = Case(
        "counts", model_from_text(graph, ends=np.float32([1, 3, 5, 8])), ({"x": np.float32([0.5, 1.5, 2.5, 1.5])},)
    )
    assert judged(checker, case, with_value(0, 1)).status is Status.MISMATCH


def chain_case():
    graph = """net (float[64] x) => (float[64] y) {
        a = Mul (x, k) b = Floor (a) c = Mul (b, k) y = Ceil (c) }"""
    ties, clear = np.full(64, 2, np.float32), np.full(64, 2.2, np.float32)
    ties[-4:] = 2.2
    return Case("chain", model_from_text(graph, k=np.float32(1.5)), ({"x": ties}, {"x": clear}))


@pytest.mark.parametrize(("sample", "status"), [(0, Status.PASS), (1, Status.MISMATCH)])
def test_a_chain_of_ties_may_stray_only_in_a_sample_that_has_them(checker, sample, status):
    case = chain_case()
    outputs = [{"y": right["y"].copy()} for right in checker.reference.outputs(case)]
    outputs[sample]["y"][-1] += 1
    assert checker.judge.judge(case, outcome_of(outputs)).status is status


def test_quantised_networks_pass_with_another_order_of_sums(checker):
    """onnx.reference sums in numpy's order, so it tips other ties than onnxruntime, and they tip more."""
    verdicts = []
    for toy in map(toy_case, range(12)):  # Which of them have a tie that tips depends on the processor.
        quantised = Model.from_proto(faulty_sdk.quantised(toy.model.copy(), toy.calibration, "asymmetric-16"))
        case = Case("qdq", quantised, toy.inputs)
        verdicts.append(checker.judge.judge(case, outcome_of(checker.reference.second_opinion(case).outputs)))
    assert {verdict.status for verdict in verdicts} == {Status.PASS}
    assert max(verdict.metrics.max_error for verdict in verdicts) > 1e-6


def test_a_code_near_zero_may_be_dequantised_from_the_end_of_its_range(checker):
    """As OpenVINO does it."""
    graph = """net (float[40] x) => (float[40] y) {
        q = QuantizeLinear (x, scale, zero) y = DequantizeLinear (q, scale, zero) }"""
    scale, zero = np.float32(0.0171), np.uint8(247)
    case = Case("near-zero", model_from_text(graph, scale=scale, zero=zero), ({"x": normal(40, scale=0.005)},))

    def from_the_end(y):
        return np.float32((np.rint(y / scale) + zero) * np.float64(scale) - np.float32(zero * scale))

    assert judged(checker, case, from_the_end).status is Status.PASS
    assert judged(checker, case, lambda y: y + scale / 100).status is Status.MISMATCH


def test_a_value_may_be_quantised_from_the_end_of_its_range(checker):
    graph = "net (float[2] x) => (uint16[2] y) { y = QuantizeLinear (x, scale, zero) }"
    model = model_from_text(graph, 21, scale=np.float32(1), zero=np.uint16(60000))
    case = Case("wide", model, ({"x": np.float32([0.501, 0.55])},))
    assert judged(checker, case, with_value(0, np.rint(np.float32(0.501) + np.float32(60000)))).status is Status.PASS
    assert judged(checker, case, with_value(1, 60000)).status is Status.MISMATCH


def test_a_correct_quantiser_may_tip_a_tie_that_is_just_beyond_the_simulations(checker):
    graph = "net (float[4] x) => (float[4] y) { a = Greater (x, k) y = Cast <to = 1> (a) }"
    # Steps of 1/127 or 1/128 round 0.5085 to 0.508 or 0.512; one of 1/64 takes it to 0.516.
    case = Case("edge", model_from_text(graph, k=np.float32(0.515)), ({"x": np.float32([0.5085, 1, -1, 0])},))
    assert judged(checker, case, with_value(0, 1), "int8").status.passing
    assert judged(checker, case, with_value(3, 1), "int8").status is Status.MISMATCH


def test_logits_too_large_for_a_short_float_may_share_their_row_evenly(checker):
    model = model_from_text(
        "net (float[64,74] x) => (float[64,74] y) { a = Add (x, k) y = Softmax (a) }", k=np.float32(8e3)
    )
    case = Case("huge logits", model, ({"x": normal(64, 74, scale=6)},))
    logits = (case.inputs[0]["x"] + 8e3).astype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)).astype("f")
    shares = np.exp(logits - logits.max(-1, keepdims=True))
    assert judged(checker, case, lambda y: shares / shares.sum(-1, keepdims=True), "bfloat16").status.passing
