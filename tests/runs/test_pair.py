"""B against A: what counts as worse, and what that does to the exit code."""

import dataclasses
import json
import sys

import numpy as np
import onnx
import pytest

from sdkdiff._cases.case import Tolerance
from sdkdiff._check.pair import CaseRuns
from sdkdiff._check.worse import Extent, growth, worse_layers
from sdkdiff._core.numerics import NumberFormat, Precision
from sdkdiff._core.outcome import Outcome
from sdkdiff._graph.model import Model
from sdkdiff._graph.work import work_of_nodes
from sdkdiff._report.content import Content
from sdkdiff._report.junit import junit_xml
from sdkdiff._runs.tables import Tables
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.error_size import ErrorSize, error_size
from sdkdiff._verdict.layers import Layers, Subgraph
from tests.helpers import case_of, model_from_text, normal
from tests.runs.support import deep_model, run_of, scripted, two_node_model

SMALL = case_of(two_node_model("Tanh"))
DEEP = case_of(deep_model())
INT8 = "precision=int8,noise=0.004"


def row(checker, a, b, case=SMALL, **rules):
    run = run_of(checker, [scripted(a), scripted(b)], case, **rules)
    return Tables(run).changes.assign(exit_code=run.exit_code).iloc[0]


def vendor_case():
    proto = model_from_text("g (float[1,8] x) => (float[1,8] y) { y = vendor.Layer(x) }").copy()
    proto.opset_import.add(domain="vendor", version=1)
    return case_of(Model.from_proto(proto))


@pytest.mark.parametrize(
    ("a", "b", "change", "outputs", "exit_code"),
    [
        ("right", "right", "same", "identical", 0),
        ("right", "last-bit", "same", "close", 0),
        ("right", "slightly-off", "regressed", "changed", 1),
        ("slightly-off", "right", "fixed", "changed", 0),
        ("slightly-off", "slightly-off", "still-failing", "identical", 2),
        ("slightly-off", "a-little-more-off", "still-failing", "changed", 2),
        ("far-off", "slightly-off", "still-failing", "changed", 2),
        ("slightly-off", "far-off", "regressed", "changed", 1),
        ("slightly-off", "zeros", "regressed", "changed", 1),
        ("slightly-off", "nan", "regressed", "changed", 1),
        ("slightly-off", "flat", "regressed", "changed", 1),
        ("slightly-off", "missing", "regressed", "changed", 1),
        ("slightly-off", "crash", "regressed", "", 1),
        ("error", "crash", "regressed", "", 1),
        ("crash", "error", "still-failing", "", 2),
        ("error", "zeros", "still-failing", "", 2),
        ("outage", "zeros", "unknown", "", 2),
        ("right", "outage", "unknown", "", 2),
    ],
)
def test_the_change_table(checker, a, b, change, outputs, exit_code):
    found = row(checker, f"does={a}", f"does={b}")
    assert (found.change, found.outputs, found.exit_code) == (change, outputs, exit_code)
    assert found.worse == "values" * (change == "regressed")


def test_the_difference_is_relative_to_a(checker):
    assert row(checker, "", "does=far-off").difference == pytest.approx(0.1, rel=1e-4)


def test_an_output_that_was_right_may_not_join_a_wrong_one(checker):
    case = case_of(model_from_text("g (float[1,8] x) => (float[1,8] y, float[1,8] z) { y = Neg(x) z = Tanh(x) }"))
    found = row(checker, "does=last-output-off", "does=slightly-off", case)
    assert (found.change, found.detail.split(":")[0]) == ("regressed", "y was right and is now wrong")


def test_identical_outputs_need_no_further_compile_unless_strict(checker, tmp_path):
    options = f"{INT8},journal={tmp_path / 'journal'}"
    assert row(checker, options, options, DEEP).change == "same"
    assert len((tmp_path / "journal").read_text().split()) == 2
    hidden = f"{INT8},at=layer2,gain=1.06"
    assert row(checker, hidden, hidden, DEEP).status_b in ("pass", "inconclusive")
    strict = row(checker, hidden, hidden, DEEP, strict=True)
    assert (strict.status_b, strict.change, strict.exit_code) == ("mismatch", "still-failing", 2)


def test_a_worse_layer_is_found_behind_outputs_that_saturate(checker):
    proto = deep_model(13).copy()
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([9, -9] * 16), "sure"))
    proto.graph.node.append(onnx.helper.make_node("Add", ["t13", "sure"], ["logits"]))
    proto.graph.node.append(onnx.helper.make_node("Sign", ["logits"], ["y"]))
    proto.graph.output[0].name = "y"
    case, sides = case_of(Model.from_proto(proto)), (INT8, f"{INT8},at=layer2,gain=1.01")
    found = row(checker, *sides, case)
    assert (found.outputs, found.change, found.nodes) == ("identical", "regressed", "layer2")
    assert row(checker, INT8, INT8, case).change == "same"


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("a", "b"), [("int8", "float16"), ("float16", "int8")])
def test_identical_outputs_are_the_same_whatever_precision_is_declared(checker, a, b, strict):
    found = row(checker, *(f"precision={each},noise=0.004" for each in (a, b)), DEEP, strict=strict)
    assert (sorted([found.status_a, found.status_b]), found.change, found.exit_code) == (
        ["mismatch", "pass"],
        "same",
        0,
    )


def test_other_noise_of_the_same_size_is_a_drift(checker):
    found = row(checker, INT8, f"{INT8},seed=1", DEEP)
    assert (found.change, found.outputs, found.worse, found.nodes) == ("drifted", "changed", "", "")
    assert found.difference > 0


def test_one_layer_that_is_worse_than_a_is_named_though_it_is_within_the_budget(checker):
    found = row(checker, INT8, f"{INT8},seed=1,at=layer2,gain=1.01", DEEP)
    assert (found.status_b, found.change, found.worse, found.nodes) == ("pass", "regressed", "values", "layer2")


def test_a_fault_of_two_fused_nodes_is_found_though_each_is_right_alone(checker):
    found = row(checker, INT8, f"{INT8},seed=1,at=layer2,gain=1.06,only_fused=1", case_of(deep_model(13)))
    assert (found.change, {"layer2", "tanh2"} <= set(found.nodes.split())) == ("regressed", True)


def test_a_deep_noisy_network_goes_layerwise_in_floating_point_too(checker):
    a = "precision=float16,noise=0.0002"
    found = row(checker, a, f"{a},seed=1,at=layer11,gain=1.005", case_of(deep_model(13)))
    assert (found.change, found.nodes) == ("regressed", "layer11")


def test_a_fault_in_one_layer_does_not_hide_a_new_one_in_another(checker):
    found = row(checker, f"{INT8},at=layer1,gain=1.06", f"{INT8},at=layer4,gain=1.06", DEEP)
    assert (found.status_a, found.change, found.nodes) == ("mismatch", "regressed", "layer4")


def test_a_fault_found_beside_one_neighbour_is_no_regression_from_an_identical_one(checker):
    faulty = scripted(f"{INT8},at=layer2,gain=1.06")
    changes = Tables(run_of(checker, [faulty, faulty, scripted(INT8)], DEEP)).changes
    assert changes["change"].tolist() == ["still-failing", "fixed"]


@pytest.mark.parametrize(
    ("a", "b", "change"),
    [
        (INT8, "precision=int8,noise=0.016", "regressed"),
        ("precision=int8,noise=0.016", INT8, "drifted"),
        ("precision=int16,noise=0.00002", INT8, "drifted"),
        (f"{INT8},host=MatMul", "precision=int8,noise=0.016", "drifted"),
    ],
)
def test_more_noise_is_worse_unless_a_format_or_offload_explains_it(checker, a, b, change):
    found = row(checker, a, b, DEEP)
    assert (found.status_b, found.change) == ("pass", change)


def test_a_tolerance_overrides_the_comparison_with_a(checker):
    case = dataclasses.replace(DEEP, tolerances={"*": Tolerance(atol=2)})
    assert row(checker, INT8, "precision=int8,noise=0.016", case).change == "drifted"


def test_a_collapse_is_worse_even_if_the_reference_collapses_too(checker):
    case = case_of(model_from_text("g (float[1,32] x) => (float[1,32] y) { y = Sub(x, x) }"))

    def change(case):
        sides = [tuple({"y": normal(1, 32) * scale} for _ in case.inputs) for scale in (1, 0)]
        runs = [checker.judged(parse_toolchain(scripted()), case, Outcome(outputs)) for outputs in sides]
        a, b = CaseRuns(checker, case).settled(runs)
        return a.status, b.status, b.difference.worse

    assert change(case) == ("mismatch", "pass", ("values",))
    stored = dataclasses.replace(case, expected=tuple({"y": np.zeros((1, 32), "f")} for _ in case.inputs))
    assert change(stored) == ("mismatch", "pass", ())


@pytest.mark.parametrize(
    ("b", "change", "exit_code"),
    [("right", "same", 0), ("last-bit", "same", 0), ("slightly-off", "regressed", 1), ("error", "regressed", 1)],
)
def test_without_a_reference_a_is_the_yardstick(checker, b, change, exit_code):
    found = row(checker, "", f"does={b}", vendor_case())
    assert (found.change, found.exit_code) == (change, exit_code)
    assert b != "slightly-off" or "Stored outputs would settle it" in found.detail


def test_without_a_reference_two_runs_that_say_nothing_do_not_vouch_for_each_other(checker):
    assert row(checker, "does=nan", "does=nan", vendor_case()).exit_code == 2
    assert row(checker, "", "", vendor_case(), strict=True).exit_code == 0


@pytest.mark.parametrize(
    ("b", "change", "worse", "strict_exit_code"),
    [
        ("host=MatMul", "regressed", "offload", 1),
        ("host=Tanh", "drifted", "", 0),
        ("deny=MatMul", "drifted", "", 0),
        ("deny=Tanh,host=MatMul", "regressed", "offload", 1),
        ("host=MatMul,does=far-off", "regressed", "values+offload", 1),
    ],
)
def test_offload_is_weighed_by_work(checker, b, change, worse, strict_exit_code):
    found = row(checker, "", b, DEEP, strict=True)
    assert (found.change, found.worse, found.exit_code) == (change, worse, strict_exit_code)


@pytest.mark.parametrize(("nodes", "change"), [(8, "regressed"), (12, "drifted")])
def test_offload_may_fall_by_ten_points(checker, nodes, change):
    chain = " ".join(f"t{n + 1} = {'Neg' if n else 'Abs'}(t{n})" for n in range(nodes))
    case = case_of(model_from_text(f"g (float[1,8] t0) => (float[1,8] t{nodes}) {{ {chain} }}"))
    assert row(checker, "", "host=Abs", case).change == change


@pytest.mark.parametrize(
    ("on_b", "words"),
    [
        ({"t": "NPU", "y": "npu0"}, "OK to ship"),
        ({"t": "NPU", "y": "CPUExecutionProvider"}, "Do not ship"),
        ({"t": "NPU"}, "Cannot tell"),
        ({"other": "NPU"}, "Cannot tell"),
        ({"t": "NPU", "y": None}, "Cannot tell"),
        ([], "Cannot tell"),
    ],
)
def test_placement_that_b_lost_or_garbled_is_no_pass(checker, tmp_path, on_b, words):
    (tmp_path / "board.py").write_text("""
import pathlib, shutil, sys, numpy as np
job = pathlib.Path(sys.argv[2])
shutil.copy(sys.argv[1], job / "placement.json")
for path in job.glob("inputs/*"):
    np.savez(job / "outputs" / path.name, y=np.tanh(-np.load(path)["x"]))
""")
    sides = []
    for name, placement in (("a", {"t": "NPU", "y": "NPU"}), ("b", on_b)):
        (tmp_path / name).write_text(json.dumps(placement))
        sides.append(f"command:run={sys.executable} {tmp_path / 'board.py'} {tmp_path / name}")
    assert run_of(checker, sides, SMALL).answer.words == words


def test_work_inside_a_branch_counts():
    branch = "b () => (float[4,64] r) { [inner] r = MatMul(x, w) }"
    nodes = f"[if] t = If <then_branch = {branch}, else_branch = {branch}> (c) [relu] y = Relu(t)"
    model = model_from_text(f"g (float[N,64] x, bool c) => (float[N,64] y) {{ {nodes} }}", w=normal(64, 64))
    onnx.checker.check_model(model.proto)
    work = {node.labels: node.amount for node in work_of_nodes(model, {"x": (4, 64), "c": ()})}
    assert work == {("if",): 1, ("inner", "if"): 4 * 64 * 64, ("relu",): 4 * 64}


@pytest.mark.parametrize(("options", "words"), [("does=slightly-off", "Already wrong"), ("host=MatMul", "Cannot tell")])
def test_what_proves_nothing_exits_2_with_no_flag(checker, options, words):
    run = run_of(checker, [scripted(options)] * 2, DEEP)
    assert (run.exit_code, junit_xml(run).count(b"<error")) == (2, 1)
    assert Content(Tables(run)).conclusion.startswith(words)


@pytest.mark.parametrize(("error", "widening", "worse"), [(0.05, 1, False), (0.11, 1, True), (0.11, 16, False)])
def test_an_average_excuses_a_bias_and_not_any_error(error, widening, worse):
    def layers(rms):
        errors, formats = {"y": ErrorSize(rms, count=400)}, (Precision.INT8,) * 2
        return Layers(subgraphs=(Subgraph(("conv", "pool"), errors, formats, averages=True, bias_widening=widening),))

    assert bool(worse_layers(layers(0.01), layers(error))) is worse


@pytest.mark.parametrize(("values", "is_worse"), [(1, False), (50, True)])
def test_the_noise_of_a_layers_only_value_is_no_gain(values, is_worse):
    right = [np.linspace(9, 10, values, dtype=np.float32)]
    before, after = (error_size([right[0] * gain], right, NumberFormat.INT8) for gain in (1, 1.03))
    assert bool(growth("flag", before, after, Extent(1, 1.0, cut_out=True))) == is_worse


@pytest.mark.parametrize(
    ("precision", "roundings", "worse"), [("bfloat16", 1.9, False), ("bfloat16", 4, True), ("int8", 1.9, True)]
)
def test_a_kernel_may_round_its_sums_to_a_short_float_more_often(precision, roundings, worse):
    def layers(times):
        errors = {"y": ErrorSize(0.002 * times, count=4000, rounding=0.002)}
        return Layers(subgraphs=(Subgraph(("conv",), errors, (Precision(precision),)),))

    assert bool(worse_layers(layers(1.1), layers(roundings))) is worse
