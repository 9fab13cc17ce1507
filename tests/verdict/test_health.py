"""Whether a build is any good, part by part, against the reference alone."""

import dataclasses

import numpy as np
import onnx
import pytest

from sdkdiff._cases.case import Tolerance
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._verdict.health import damage_to_score
from sdkdiff._verdict.parts import Squashed, find_parts
from tests.helpers import case_of, model_from_text, normal
from tests.verdict.judging import detector, judged, on_grid, outcome_of


def parts_of(checker, case):
    found = find_parts(case, checker.reference.outputs(case), checker.reference)["y"]
    return {part.name: part.squashed for part in found}


def lost(checker, case, change, precision="int8"):
    return list(judged(checker, case, change, precision).lost)


def changing(where, change):
    def changed(y):
        y[where] = change(y[where])
        return y

    return changed


@pytest.mark.parametrize(
    ("ending", "parts"),
    [
        ("y = Identity (joined)", ["y[:, 0:4]", "y[:, 4:7]"]),
        ("y = Transpose <perm = [0, 2, 1]> (joined)", ["y[:, :, 0:4]", "y[:, :, 4:7]"]),
        ("y = Flatten (joined)", ["y[:, 0:256]", "y[:, 256:448]"]),
        (
            "t = Transpose <perm = [0, 2, 1]> (joined) y = Flatten (t)",
            ["y (values from boxes)", "y (values from scores)"],
        ),
    ],
)
def test_the_inputs_of_a_concat_are_parts_in_any_shape_and_order(checker, ending, parts):
    assert parts_of(checker, detector(ending, pixels=1)) == dict.fromkeys(parts[:1], Squashed.SCORES) | {
        parts[1]: Squashed.SCORES
    }


def test_parts_are_found_from_their_scales_where_the_graph_does_not_show_them(checker):
    assert parts_of(checker, detector("y = Relu (joined)")) == {"y[:, 0:4]": None, "y[:, 4:7]": Squashed.SCORES}


def test_a_few_dead_channels_are_no_part(checker):
    scales = np.float32([1] * 30 + [1e-3, 0])[:, None]
    case = case_of(model_from_text("g (float[1,32,64] x) => (float[1,32,64] y) { y = Mul (x, s) }", s=scales))
    assert parts_of(checker, case) == {"y": None}
    assert lost(checker, case, on_grid) == []


def test_samples_of_other_sizes_have_the_same_parts(checker):
    case = detector(anchors="N", samples=())
    case = dataclasses.replace(case, inputs=tuple({"x": normal(1, 8, size, seed=size)} for size in (40, 64)))
    assert lost(checker, case, on_grid) == ["y[:, 4:7]"]


def test_one_scale_loses_the_scores_though_a_correct_toolchain_would_too(checker):
    verdict = judged(checker, detector(), on_grid, "int8")
    assert (verdict.status, verdict.metrics.sqnr_db > 40, list(verdict.lost)) == (Status.PASS, True, ["y[:, 4:7]"])


def test_scores_with_two_bits_left_are_lost_though_their_error_is_small(checker):
    damage = judged(checker, detector(pixels=80), lambda y: np.rint(y * 3) / 3, "int8").lost["y[:, 4:7]"]
    assert damage.lost.startswith("moves in steps of 0.3")
    assert lost(checker, detector(pixels=4), on_grid) == []


@pytest.mark.parametrize(("noise", "is_lost"), [(0.4, False), (0.6, True)])
def test_an_output_is_lost_from_half_its_variation_whatever_its_mean(checker, noise, is_lost):
    case = case_of(model_from_text("g (float[1,500] x) => (float[1,500] y) { y = Add (x, m) }", m=np.float32(100)))
    assert lost(checker, case, lambda y: y + normal(1, 500, seed=9, scale=noise)) == ["y"] * is_lost


@pytest.mark.parametrize(("bias", "is_lost"), [(-9, False), (-2, True)])
def test_scores_that_are_all_tiny_may_be_rounded_to_zero(checker, bias, is_lost):
    graph = "g (float[1,500] x) => (float[1,500] y) { t = Add (x, b) y = Sigmoid (t) }"
    assert lost(checker, case_of(model_from_text(graph, b=np.float32(bias))), np.zeros_like) == ["y"] * is_lost


def test_one_dead_class_among_many_is_lost(checker):
    case = detector(classes=40, pixels=1)
    assert lost(checker, case, changing(np.s_[:, 9], np.zeros_like)) == ["y[:, 9]"]


def test_rows_that_near_ties_put_in_another_order_are_not_lost(checker):
    graph = "g (float[200] s, float[200,4] b) => (float[200,4] y) { v, i = TopK (s, k) y = Gather (b, i) }"
    case = case_of(model_from_text(graph, k=np.int64([200])))
    assert lost(checker, case, lambda y: y[::-1]) == []
    assert lost(checker, case, lambda y: y / 10) == ["y"]


def test_a_mask_that_is_all_background_is_lost_though_most_pixels_are_right(checker):
    graph = "g (float[1,3,400] x) => (int64[1,1,400] y) { t = Add (x, b) y = ArgMax <axis = 1> (t) }"
    case = case_of(model_from_text(graph, b=np.float32([[2.5], [0], [0]])))
    assert lost(checker, case, np.zeros_like) == ["y"]
    assert lost(checker, case, changing(np.s_[..., :4], lambda y: 2 - y)) == []


def test_finding_far_fewer_things_is_lost(checker):
    graph = "g (float[200] x) => (int64[1,N] y) { over = Greater (x, t) y = NonZero (over) }"
    case = case_of(model_from_text(graph, t=np.float32(0.5)))
    assert lost(checker, case, lambda y: y[:, :3]) == ["y"]
    assert lost(checker, case, lambda y: y[:, :-1]) == []


def test_masked_logits_may_overflow(checker):
    graph = "g (float[4,8] x) => (float[4,8] y) { y = Add (x, mask) }"
    case = case_of(model_from_text(graph, mask=np.float32([0, -1e9] * 4)))
    with np.errstate(over="ignore"):
        assert lost(checker, case, lambda y: y.astype(np.float16).astype(np.float32), "float16") == []


def test_a_model_that_was_ruined_when_it_was_quantised_is_lost_on_the_cpu_too(checker):
    def quantised(scale):
        ending = "q = QuantizeLinear (joined, step) y = DequantizeLinear (q, step)"
        return detector(ending, pixels=255 * scale, step=np.float32(scale))

    assert [lost(checker, quantised(scale), lambda y: y, "float32") for scale in (1.25, 0.01)] == [["y[:, 4:7]"], []]


def test_the_users_tolerance_stands(checker):
    assert lost(checker, dataclasses.replace(detector(), tolerances={"*": Tolerance(atol=9)}), on_grid) == []


@pytest.mark.parametrize(
    ("score", "items", "is_accuracy", "is_lost"),
    [(0.7, 1000, True, True), (0.85, 1000, True, False), (0.7, 1000, False, False), (0.5, 2, True, False)],
)
def test_a_score_is_lost_when_nobody_would_ship_it_and_that_is_no_luck(score, items, is_accuracy, is_lost):
    assert bool(damage_to_score(score, 1.0, items, is_accuracy=is_accuracy).lost) is is_lost


def four_bit_layer(accuracy_level):
    attributes = f"K = 256, N = 64, bits = 4, block_size = 32, accuracy_level = {accuracy_level}"
    graph = f"g (float[4,256] x) => (float[4,64] y) {{ y = com.microsoft.MatMulNBits <{attributes}> (x, b, s) }}"
    codes = np.random.default_rng(0).integers(0, 256, (64, 8, 16), np.uint8)
    proto = model_from_text(graph, 17, b=codes, s=np.full(512, 0.02, np.float32)).copy()
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return case_of(Model.from_proto(proto))


def test_the_budget_covers_the_shortcut_that_a_model_permits_and_no_more(checker):
    permitting, exact = four_bit_layer(4), four_bit_layer(0)
    outputs = checker.runner.run(checker.reference.toolchain, permitting).outputs
    off = [{"y": sample["y"] * np.float32(1.04)} for sample in outputs]
    runs = [(permitting, outputs), (exact, outputs), (permitting, off)]
    statuses = [checker.judge.judge(case, outcome_of(own)).status for case, own in runs]
    assert statuses == [Status.PASS, Status.MISMATCH, Status.MISMATCH]


@pytest.mark.parametrize(("flipped", "is_lost"), [([0], False), ([0, 1], True)])
def test_one_decision_that_flips_among_others_loses_nothing(checker, flipped, is_lost):
    case = case_of(model_from_text("g (float[2,2] x) => (float[2,2] y) { y = Softmax (x) }"))
    case = dataclasses.replace(case, inputs=({"x": np.float32([[4, 0], [5, 0]])},))
    assert bool(lost(checker, case, changing(flipped, lambda rows: rows[:, ::-1]))) == is_lost


def test_a_row_of_a_mask_that_goes_as_other_edges_do_is_not_lost(checker):
    logits = np.full((1, 1, 40, 40), -30, np.float32)
    logits[..., 5:35, 5:35] = 30
    case = case_of(model_from_text("g (float[1,1,40,40] x) => (float[1,1,40,40] y) { y = Sigmoid (x) }"))
    case = dataclasses.replace(case, inputs=({"x": logits},))
    row, piece = (changing(where, np.zeros_like) for where in (np.s_[..., 5, :], np.s_[..., 34, 5:12]))
    assert lost(checker, case, row) == ["y[:, :, 5]"]
    assert lost(checker, case, lambda y: piece(row(y))) == []
