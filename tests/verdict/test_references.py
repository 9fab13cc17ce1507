"""Which answer a run is held to, the user's overrides, and what is kept between runs."""

import dataclasses

import numpy as np
import pytest

from benchmarks import faulty_sdk
from sdkdiff._cases.case import Case, Tolerance
from sdkdiff._core.cache import Cache
from sdkdiff._core.outcome import Failure, NodePlacement, Outcome
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.judge import Judge
from sdkdiff._verdict.verdict import Policy
from tests.helpers import case_of, model_from_text, normal
from tests.toolchains.tflite_models import conv_tflite
from tests.verdict.judging import changed, conv_case, conv_model, judged, on_grid, outcome_of


class CountingRunner:
    def __init__(self, runner):
        self.runner, self.timeout, self.runs = runner, runner.timeout, []

    def run(self, toolchain, case, **options):
        self.runs.append(toolchain.profile.name)
        return self.runner.run(toolchain, case, **options)


def failing(status):
    return Outcome(failure=Failure(status, "compile", "it went wrong"))


def vendor_case(**fields):
    proto = model_from_text("net (float[40] x) => (float[40] y) { y = vendor.Mystery (x) }").copy()
    proto.opset_import.add(domain="vendor", version=1)
    return case_of(Model.from_proto(proto), **fields)


def test_no_simulation_runs_for_an_error_under_the_float_floor(checker):
    runner, case = CountingRunner(checker.runner), conv_case()
    outputs = changed(checker.reference.outputs(case), lambda y: np.nextafter(y, np.float32(9)))
    verdict = Judge(runner, Cache(None), Policy()).judge(case, outcome_of(outputs, "int8"))
    assert (verdict.status, verdict.above_float_noise, runner.runs) == (Status.PASS, False, ["onnxruntime"])


def test_a_rerun_runs_nothing_and_precisions_keep_their_own_budgets(checker, tmp_path):
    outputs = changed(checker.reference.outputs(conv_case()), on_grid)

    def verdicts():
        runner, case = CountingRunner(checker.runner), conv_case()
        judge = Judge(runner, Cache(tmp_path), Policy())
        return [judge.judge(case, outcome_of(outputs, each)) for each in ("int8", "int16", "int8")], runner.runs

    first, runs = verdicts()
    assert [verdict.status for verdict in first] == [Status.PASS, Status.MISMATCH, Status.PASS]
    assert runs == ["onnxruntime", "quantsim", "quantsim", "onnx.reference"]
    assert verdicts() == (first, [])


def test_a_run_that_matches_only_the_second_opinion_is_broken(checker):
    graph = """net (float[1,1,4,4] x) => (float[1,1,?,?] y) { y = AveragePool <kernel_shape = [3, 3],
        strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1> (x) }"""
    case = case_of(model_from_text(graph, 17))
    first, second = checker.reference.outputs(case), checker.reference.second_opinion(case).outputs
    if np.allclose(first[0]["y"], second[0]["y"]):
        pytest.skip("the two references now agree on this model")
    assert "references disagree" in checker.judge.judge(case, outcome_of(second)).reason
    assert checker.judge.judge(dataclasses.replace(case, expected=first), outcome_of(second)).status is Status.MISMATCH
    assert judged(checker, case, lambda y: y + 1).status is Status.MISMATCH


def test_a_vendor_layer_is_judged_by_stored_outputs(checker):
    stored = tuple({"y": normal(40, seed=seed)} for seed in (1, 2))
    case = vendor_case(expected=stored)
    healthy = checker.judge.judge(case, outcome_of(changed(stored, on_grid), "int8"))
    assert healthy.status is Status.PASS
    assert "rough" in healthy.notes[0]
    assert checker.judge.judge(case, outcome_of(changed(stored, lambda y: y / 2), "int8")).status is Status.MISMATCH
    assert checker.judge.judge(vendor_case(), outcome_of(stored)).status is Status.BROKEN


@pytest.mark.parametrize("status", [Status.UNSUPPORTED, Status.CRASH])
def test_a_failure_stands_though_the_reference_lacks_a_layer(checker, status):
    assert checker.judge.judge(vendor_case(), failing(status)).status is status


def test_failing_on_an_invalid_model_is_not_the_fault_of_the_toolchain(checker):
    model = model_from_text("net (float[3] x) => (float[3] y) { y = Add (x, k) }", k=normal(4))
    assert checker.judge.judge(case_of(model), failing(Status.ERROR)).status is Status.BROKEN


def converted(source):
    case = case_of(source)
    return Model.from_proto(faulty_sdk.quantised(source.copy(), case.inputs, "asymmetric"))


def test_a_good_conversion_leaves_the_toolchain_to_answer_for_its_errors(checker):
    case = case_of(converted(conv_model()), source_model=conv_model())
    assert judged(checker, case).status is Status.PASS
    assert judged(checker, case, lambda y: y * np.float32(0.9)).status is Status.MISMATCH


def test_a_bad_conversion_is_blamed_on_the_model(checker):
    verdict = judged(checker, case_of(converted(conv_model(seed=5)), source_model=conv_model()))
    assert (verdict.status, verdict.model_at_fault) == (Status.BROKEN, True)
    assert "conversion" in verdict.reason


def test_the_source_may_have_other_names_layouts_and_types(checker):
    source = model_from_text("net (float[1,4,5,3] image) => (float[1,4,5,3] out) { out = Relu (image) }")
    graph = """net (uint8[1,3,4,5] x) => (uint8[1,3,4,5] y) {
        a = DequantizeLinear (x, step, zero) b = Relu (a) y = QuantizeLinear (b, step, zero) }"""
    model = model_from_text(graph, step=np.float32(0.1), zero=np.uint8(100))
    inputs = ({"x": np.arange(0, 240, 4, np.uint8).reshape(1, 3, 4, 5)},)
    assert judged(checker, Case("codes", model, inputs, source_model=source)).status is Status.PASS
    wrong = model_from_text(graph.replace("Relu", "Abs"), step=np.float32(0.1), zero=np.uint8(100))
    assert judged(checker, Case("codes", wrong, inputs, source_model=source)).model_at_fault


def test_the_source_may_be_a_tflite_model(checker):
    weights, bias = normal(4, 3, 1, 1), normal(4)
    graph = "net (float[1,3,6,5] x) => (float[1,4,6,5] y) { y = Conv (x, w, b) }"
    source = conv_tflite(weights, bias, 6, 5)
    good, bad = (case_of(model_from_text(graph, w=weights, b=each), source_model=source) for each in (bias, -bias))
    assert judged(checker, good).status is Status.PASS
    assert judged(checker, bad).model_at_fault


def test_a_pass_with_nothing_offloaded_says_so(checker):
    case = conv_case()
    on = [
        dataclasses.replace(outcome_of(checker.reference.outputs(case)), placement={"first": NodePlacement(core)})
        for core in ("ARM", "DSP")
    ]
    assert [any("nothing was offloaded" in note for note in checker.judge.judge(case, run).notes) for run in on] == [
        True,
        False,
    ]


@pytest.mark.parametrize(("high", "recognised"), [("4.0", True), ("0.25", True), ("6.0", False)])
def test_a_qat_v1_export_is_recognised(checker, high, recognised):
    graph = f"""net (float[1,2,2,2] x) => (float[1,2,2,2] y) {{
        a = Clip <min = -2.0, max = 2.0> (x) b = Conv (a, w) c = Clip <min = 0.0, max = {high}> (b)
        d = Conv (c, w) y = Clip <min = -8.0, max = 8.0> (d) }}"""
    notes = judged(checker, case_of(model_from_text(graph, 9, w=normal(2, 2, 1, 1)))).notes
    assert any("float is the wrong reference" in note for note in notes) == recognised


def under(checker, case, change, precision="float32", **policy):
    outputs = changed(checker.reference.outputs(case), change)
    return Judge(checker.runner, Cache(None), Policy(**policy)).judge(case, outcome_of(outputs, precision)).status


def test_exact_allows_no_bit_to_differ(checker):
    assert under(checker, conv_case(), lambda y: y, exact=True) is Status.PASS
    assert under(checker, conv_case(), lambda y: np.nextafter(y, np.float32(9)), exact=True) is Status.MISMATCH


def test_a_tolerance_replaces_the_budget_and_that_of_the_case_comes_first(checker):
    def off(y):
        return y + np.float32(0.01)

    loose, tight = Tolerance(atol=0.1), Tolerance(atol=0.001)
    assert under(checker, conv_case(), off, tolerances={"*": loose}) is Status.PASS
    assert under(checker, conv_case(), off, "int8", tolerances={"*": loose, "y": tight}) is Status.MISMATCH
    assert under(checker, conv_case(tolerances={"*": loose}), off, tolerances={"y": tight}) is Status.PASS


def test_another_toolchain_can_be_the_reference(checker):
    case, emulation = conv_case(), parse_toolchain("v8.6:tensor_bits=8")
    judge = Judge(checker.runner, Cache(None), Policy(reference=emulation, exact=True))
    assert judge.judge(case, checker.runner.run(emulation, case)).status is Status.PASS
    assert judge.judge(case, outcome_of(checker.reference.outputs(case))).status is Status.MISMATCH


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_dynamically_quantised_products_are_exact_at_the_ends_of_their_range(checker, dtype):
    ends = np.iinfo(dtype)
    weights, zero = np.array([[ends.max, ends.min]] * 64, dtype), np.array(3, dtype)
    text = "g (float[2,64] x) => (int32[2,2] y) { q, s, z = DynamicQuantizeLinear (x) y = MatMulInteger (q, w, z, wz) }"
    x = np.float32([[255] * 64, [0] * 63 + [1]])
    (outputs,) = checker.reference.computed(Case("ends", model_from_text(text, w=weights, wz=zero), ({"x": x},)))
    np.testing.assert_array_equal(outputs["y"], x.astype(int) @ (weights.astype(int) - 3))
