import dataclasses

import numpy as np
import onnx
import pytest

from benchmarks.networks import PAD_AVGPOOL, PAD_MAXPOOL, as_case, four_branches
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.status import Status
from sdkdiff._graph.edit import all_nodes
from sdkdiff._graph.model import Model
from sdkdiff._reduce.reduce import NothingToReduce, reduce_case
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, check, model_from_text, normal

TANH_CHAIN = """g (float[2, 8] x) => (float[2, 8] y) {
    a = Neg (x) [table] b = Tanh (a) c = Abs (b) d = Sqrt (c) e = Neg (d)
    f = Sigmoid (e) g = Softmax (f) y = Neg (g) }"""


def operators(reduction):
    return [node.op_type for node in all_nodes(reduction.case.model.proto.graph)]


def reduced(checker, a, b, case, **options):
    return reduce_case(Oracle.about(checker, a, b, case), **options)


def weight_shapes(reduction):
    return [tuple(tensor.dims) for tensor in reduction.case.model.proto.graph.initializer]


def input_shapes(reduction):
    return [array.shape for sample in reduction.case.inputs for array in sample.values()]


@pytest.mark.parametrize("node", ["b2_conv4", "b0_conv0", "b3_conv6"])
def test_one_conv_of_61_nodes_is_found_quickly_and_made_tiny(checker, faulty, node):
    sizes = {}
    reduction = reduced(
        checker,
        None,
        faulty("lost_channels", node=node),
        as_case(four_branches()),
        progress=lambda checks, best: sizes.setdefault(len(best.model.index.nodes), checks),
    )
    assert sizes[1] <= 25
    assert reduction.checks <= 150
    assert reduction.case.model.index.labels == [node]
    assert (weight_shapes(reduction), input_shapes(reduction)) == ([(33, 1, 1, 1)], [(1, 1, 1, 1)])
    assert reduction.private == ()
    onnx.checker.check_model(reduction.case.model.proto, full_check=True)


@pytest.mark.parametrize(
    ("body", "bad", "pool"), [(PAD_MAXPOOL, "1.22.1", "MaxPool"), (PAD_AVGPOOL, "1.20.1", "AveragePool")]
)
def test_real_fusion_faults_reduce_to_their_two_nodes(checker, body, bad, pool):
    a, b = parse_toolchain("onnxruntime@1.16.3"), parse_toolchain(f"onnxruntime@{bad}")
    reduction = reduced(checker, a, b, as_case(four_branches(body)))
    assert operators(reduction) == ["Pad", pool]
    assert (check(checker, a, reduction.case).status, reduction.checked.status) == (Status.PASS, Status.MISMATCH)


def test_t3_reduces_to_one_layer_with_33_outputs(checker):
    a, b = (parse_toolchain(f"snpe-like@1.61:runtime={runtime}") for runtime in ("cpu", "dsp"))
    reduction = reduced(checker, a, b, load_case("t3-linear-40"))
    assert len(operators(reduction)) == 1
    assert [array.size for array in reduction.checked.outcome.outputs[0].values()] == [33]


def test_a_kernel_that_the_fault_needs_stays(checker, faulty):
    reduction = reduced(checker, None, faulty("lost_channels"), as_case(four_branches()))
    assert weight_shapes(reduction) == [(33, 1, 3, 3)]


def test_groups_follow_the_channels(checker, faulty):
    text = """g (float[2, 24, 9, 9] x) => (float[2, 24, 9, 9] y) {
        a = Conv <group = 4, dilations = [2, 2], pads = [4, 4, 4, 4]> (x, w, b) y = Add (a, x) }"""
    case = case_of(model_from_text(text, w=normal(24, 6, 5, 5, scale=0.1), b=normal(24)))
    reduction = reduced(checker, None, faulty("dilated_depthwise"), case)
    assert weight_shapes(reduction) == [(2, 1, 1, 1)]
    assert np.prod(input_shapes(reduction)) <= 8


def test_shape_operands_become_constants_and_a_threshold_is_found(checker, faulty):
    text = """g (float[n, 4, 5, 5] x) => (float[n, 7] y) {
        a = Relu (x) s = Shape (a) n = Slice (s, zero, one) t = Concat <axis = 0> (n, rest)
        f = Reshape (a, t) y = Gemm (f, w) }"""
    model = model_from_text(text, zero=[0], one=[1], rest=[-1], w=normal(100, 7))
    reduction = reduced(checker, None, faulty("wide_gemm"), Case("toy", model, ({"x": normal(3, 4, 5, 5)},)))
    assert operators(reduction) == ["Gemm"]
    assert weight_shapes(reduction)[0][0] == 21


def test_a_symbolic_axis_that_the_fault_needs_survives(checker, faulty):
    text = "g (float[n, m] x) => (float[n, m] y) { a = Neg (x) [table] b = Tanh (a) y = Relu (b) }"
    case = Case("toy", model_from_text(text), ({"x": normal(3, 5)},))
    reduction = reduced(checker, None, faulty("symbolic_axis"), case)
    assert operators(reduction) == ["Tanh"]
    dims = reduction.case.model.index.inputs[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["n", 1]


def test_nodes_between_two_that_the_fault_needs_are_bypassed(checker, faulty):
    reduction = reduced(checker, None, faulty("softmax_after_tanh"), case_of(model_from_text(TANH_CHAIN)))
    assert operators(reduction) == ["Tanh", "Softmax"]


@pytest.mark.parametrize(
    "text",
    [
        """g (float[3, 4] x) => (float[3, 4] y) <bool c = {1}> { a = Neg (x) y = If (c) <
            then_branch = t () => (float[3, 4] p) { u = Abs (a) v = Tanh (u) p = Neg (v) },
            else_branch = e () => (float[3, 4] q) { q = Relu (a) }> }""",
        """g (float[3, 4] x) => (float[3, 4] y) <int64 n = {3}, bool c = {1}> { y = Loop (n, c, x) <
            body = b (int64 i, bool go, float[3, 4] s) => (bool on, float[3, 4] r) {
            on = Identity (go) u = Add (s, x) r = Tanh (u) }> }""",
        """g (float[3, 4] x) => (float[3, 4] y) { y = Scan (x) <num_scan_inputs = 1,
            body = b (float[4] s) => (float[4] r) { u = Neg (s) r = Tanh (u) }> }""",
    ],
    ids=["If", "Loop", "Scan"],
)
def test_a_fault_inside_a_subgraph_is_brought_out(checker, faulty, text):
    reduction = reduced(checker, None, faulty("wrong_tanh"), case_of(model_from_text(text)))
    assert operators(reduction) == ["Tanh"]


def test_a_real_fault_of_a_qdq_group_keeps_what_it_needs_of_the_group(checker):
    text = """g (float[1, 4, 8, 8] x) => (float[1, 4, 4, 4] y) {
        a = QuantizeLinear (x, s, z) b = DequantizeLinear (a, s, z) c = Sigmoid (b)
        d = QuantizeLinear (c, minus, z) e = DequantizeLinear (d, minus, z)
        f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
        h = QuantizeLinear (f, minus, z) i = DequantizeLinear (h, minus, z) y = Neg (i) }"""
    model = model_from_text(text, s=np.float32(0.03137), minus=np.float32(-0.00787), z=np.uint8(128))
    a, b = parse_toolchain("onnxruntime@1.22.1"), parse_toolchain("onnxruntime@1.16.3")
    reduction = reduced(checker, a, b, case_of(model))
    # onnxruntime puts the DequantizeLinear back by itself, so either quantiser is enough.
    assert sorted(operators(reduction)) in (["MaxPool", "QuantizeLinear"], ["DequantizeLinear", "MaxPool"])
    assert reduction.private == ()


def with_weight(value):
    proto = four_branches()
    (tensor,) = (tensor for tensor in proto.graph.initializer if tensor.name == "b1_conv3_w")
    weights = onnx.numpy_helper.to_array(tensor).copy()
    weights[29, 17, 2, 1] = value
    tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    return as_case(proto)


def test_an_outlier_survives_in_made_up_weights(checker, faulty):
    reduction = reduced(checker, None, faulty("big_weight"), with_weight(41.2345))
    assert (operators(reduction), reduction.private) == (["Conv"], ())
    assert len(reduction.case.model.to_bytes()) < 1000


def test_a_fault_that_needs_a_real_value_says_which_tensor_holds_it(checker, faulty):
    reduction = reduced(checker, None, faulty("exact_weight"), with_weight(0.123456))
    assert reduction.private == ("b1_conv3_w",)
    assert np.prod(weight_shapes(reduction)[0]) <= 9


@pytest.mark.parametrize("profile", ["planted", "encoded"])
def test_scales_stay_where_recalibrating_would_hide_the_fault(checker, faulty, profile):
    calibration = tuple({"x": normal(2, 8, seed=seed, scale=10 if seed == 2 else 0.5)} for seed in range(4))
    case = case_of(model_from_text(TANH_CHAIN), calibration=calibration)
    b = faulty("wide_calibration", profile, precision="int8")
    reduction = reduced(checker, None, b, case)
    assert (operators(reduction), len(reduction.case.inputs), reduction.private) == (["Tanh"], 1, ())
    assert (len(reduction.case.calibration), bool(reduction.case.encodings)) == (
        profile == "planted",
        profile != "planted",
    )


def test_a_crash_met_on_the_way_is_saved_and_not_followed(checker, faulty):
    b = faulty("lost_channels+crashes_on_one_pixel", node="b2_conv4")
    reduction = reduced(checker, None, b, as_case(four_branches()))
    assert reduction.checked.status is Status.MISMATCH
    assert [other.checked.status for other in reduction.others] == [Status.CRASH]


def test_another_error_is_not_followed(checker, faulty):
    text = "g (float[n, 4] x) => (float[n, 4] y) { a = Neg (x) b = Relu (a) c = Neg (b) [table] y = Tanh (c) }"
    case = Case("toy", model_from_text(text), ({"x": normal(3, 4)},))
    reduction = reduced(checker, None, faulty("rejects_first_relu+symbolic_axis"), case)
    assert operators(reduction) == ["Tanh"]


def test_wrong_values_that_did_not_cause_the_failure_are_not_followed(checker, faulty):
    b = faulty("lost_channels+doubles_small_graphs_of_another_branch", node="b3_conv2")
    reduction = reduced(checker, None, b, as_case(four_branches()))
    assert reduction.case.model.index.labels == ["b3_conv2"]
    assert [other.checked.status for other in reduction.others] == [Status.MISMATCH]


def test_a_must_go_on_passing(checker, faulty):
    a, b = faulty("crashes_on_one_pixel"), faulty("lost_channels", node="b2_conv4")
    reduction = reduced(checker, a, b, as_case(four_branches()))
    assert check(checker, a, reduction.case).status is Status.PASS


def test_a_case_that_passes_or_is_flaky_is_refused(checker, faulty, tmp_path):
    case = case_of(model_from_text(TANH_CHAIN))
    with pytest.raises(NothingToReduce, match="does not fail"):
        reduced(checker, None, faulty("wide_gemm"), case)
    with pytest.raises(NothingToReduce, match="flaky"):
        reduced(checker, None, faulty("every_other_process", mark=tmp_path / "mark"), case)


@pytest.mark.parametrize("budget", [{"max_checks": 8}, {"seconds": 0}])
def test_a_budget_ends_it_with_a_case_that_still_fails(checker, faulty, budget):
    b = faulty("lost_channels", node="b2_conv4")
    reduction = reduced(checker, None, b, as_case(four_branches()), **budget)
    assert reduction.stopped
    assert reduction.checks <= 8
    assert check(checker, b, reduction.case).status is Status.MISMATCH


def test_stored_outputs_that_no_subgraph_can_be_judged_by_are_pointed_out(checker):
    case = case_of(model_from_text(TANH_CHAIN), samples=1)
    case = dataclasses.replace(case, expected=({"y": np.ones((2, 8), np.float32)},))
    reduction = reduced(checker, None, parse_toolchain("onnxruntime@1.22.1"), case)
    assert reduction.case is case
    assert "stored outputs" in reduction.notes[0]


def test_outputs_that_are_right_go(checker, faulty):
    proto = model_from_text(TANH_CHAIN).copy()
    proto.graph.output.extend(onnx.helper.make_tensor_value_info(name, 1, [2, 8]) for name in "ac")
    reduction = reduced(checker, None, faulty("wrong_tanh"), case_of(Model.from_proto(proto)))
    assert reduction.case.model.output_names == ["b"]


def test_a_quantised_bias_keeps_the_scale_that_kernels_assume(checker):
    text = """g (uint8[2, 4] x) => (float[2, 3] y) {
        a = DequantizeLinear (x, xs, xz) b = DequantizeLinear <axis = 1> (w, ws, wz)
        c = DequantizeLinear <axis = 0> (i, s)
        y = Gemm <alpha = 2.0> (a, b, c) }"""
    xs, ws = np.float32(0.0473), np.float32([0.0117, 0.0231, 0.0192])
    integers = {"xz": np.uint8(120), "wz": np.int8([0, 0, 0]), "i": np.int32([4000, -5000, 3000])}
    model = model_from_text(text, xs=xs, ws=ws, s=xs * ws, w=np.int8(normal(4, 3, scale=20)), **integers)
    case = Case("toy", model, ({"x": np.uint8(120 + normal(2, 4, scale=20))},))
    reduction = reduced(checker, None, parse_toolchain("onnxruntime@1.22.1"), case)
    scales = {
        name: onnx.numpy_helper.to_array(reduction.case.model.index.initializers[name]) for name in ("xs", "ws", "s")
    }
    assert reduction.private == ()
    assert np.allclose(scales["xs"] * scales["ws"], scales["s"])
    assert not np.isin(scales["ws"], ws).any()
