"""Bringing back lost accuracy. But for those marked slow, these run on the emulated TIDL."""

import dataclasses
import json
import subprocess
import tomllib

import numpy as np
import onnx
import pytest

from benchmarks.recording import python_of
from sdkdiff._cases.case import Case, LabelKind, Labels
from sdkdiff._cases.discover import load_case
from sdkdiff._cases.write import write_case
from sdkdiff._check.accuracy_goal import Yardstick, split_samples
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.outcome import Outcome
from sdkdiff._graph.model import Model
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.proof import Proof
from sdkdiff._repair.recovery.ladder import ladder_for, rungs
from sdkdiff._repair.recovery.ranges import RANGE_REWRITES
from sdkdiff._repair.recovery.search import Recoverer, lowest
from sdkdiff._repair.recovery.sources import RoundingSource, sources_of
from sdkdiff._repair.recovery.trials import Trials
from sdkdiff._repair.result import read_recipe
from sdkdiff._repair.rewrite import applied
from sdkdiff._toolchains.profile import Widening
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.operators import computing_nodes
from sdkdiff._verdict.quantsim.sensitivity import share_out
from sdkdiff._verdict.subgraphs import Subgraphs
from tests.helpers import model_from_text, normal

TIDL = "v8.6:tensor_bits=8,add_data_convert_ops=0"


def samples(count=6, shape=(1, 8, 8, 8)):
    return tuple({"x": normal(*shape, seed=100 + seed)} for seed in range(count))


def detector():
    """Boxes in pixels and scores share its output."""
    text = """g (float[1, 8, 8, 8] x) => (float[1, 8, 8, 8] y) {
        [body] a = Conv <pads = [1, 1, 1, 1]> (x, w) [relu] f = Relu (a)
        [box] boxes = Conv (f, wb) [class] logits = Conv (f, wc) [sigmoid] scores = Sigmoid (logits)
        [head] y = Concat <axis = 1> (boxes, scores) }"""
    weights = {"w": normal(16, 8, 3, 3, scale=0.1), "wb": normal(4, 16, 1, 1, seed=1, scale=60)}
    return Case("detector", model_from_text(text, **weights, wc=normal(4, 16, 1, 1, seed=2)), samples())


def with_an_offset():
    """One tensor in the middle rides on an offset that the next node takes away again."""
    text = """g (float[1, 8, 8, 8] x) => (float[1, 8, 8, 8] y) {
        [first] a = Conv <pads = [1, 1, 1, 1]> (x, w) [relu] b = Relu (a) [up] c = Conv (b, wu, offset)
        [down] d = Conv (c, wd, back) [relu2] e = Relu (d) [last] y = Conv <pads = [1, 1, 1, 1]> (e, w) }"""
    turn, offset = np.linalg.qr(normal(8, 8, seed=3))[0], np.full(8, 400, np.float32)
    stored = {"wu": turn.reshape(8, 8, 1, 1), "wd": np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1)}
    model = model_from_text(text, w=normal(8, 8, 3, 3, scale=0.12), offset=offset, back=-offset, **stored)
    return Case("offset", model, samples())


def with_a_loud_channel():
    text = """g (float[1, 8, 8, 8] x) => (float[1, 8, 8, 8] y) {
        [first] a = Conv (x, w) [relu] b = Relu (a) [second] y = Conv (b, v) }"""
    loud = np.float32([512, 1, 1, 1, 1, 1, 1, 1])
    weights = {
        "w": normal(8, 8, 1, 1) * loud[:, None, None, None],
        "v": normal(8, 8, 1, 1, seed=1) / loud[:, None, None],
    }
    return Case("loud", model_from_text(text, **weights), samples())


def recovered(checker, case, toolchain=TIDL, most_runs=30):
    recoverer = Recoverer(Oracle.about(checker, None, parse_toolchain(toolchain), case), most_runs)
    assert recoverer.shortfall
    return recoverer.run(), recoverer.trail


def test_a_few_bad_places_among_many_are_found_in_few_runs():
    harm, asked = np.full(256, 1e-4), []
    harm[[17, 200]] = 3.0, 0.5
    found = share_out(256, lambda group: asked.append(group) or float(harm[group].sum()), 32)
    assert len(asked) == 32
    np.testing.assert_allclose(found, harm)


@pytest.mark.parametrize(("first", "start"), [(0, 0), (0, 9), (7, 0), (7, 7), (7, 30), (39, 3), (40, 3)])
def test_the_lowest_rung_is_found_from_any_start(first, start):
    asked = []
    assert lowest(40, start, lambda rung: asked.append(rung) or rung >= first, lambda: True) == first
    assert len(asked) == len(set(asked)) <= 10


def test_what_removes_most_error_for_its_work_is_widened_first():
    sources = [RoundingSource(name, False, frozenset(name)) for name in "abc"]
    ladder = rungs(sources, [0.16, 0.09, 0.0], {"a": 0.6, "b": 0.1, "c": 0.3})
    assert [(sorted(rung.nodes), rung.work, rung.error) for rung in ladder] == [
        (["b"], 0.1, 0.4),
        (["a", "b"], 0.7, 0.0),
        (["a", "b", "c"], 1.0, 0.0),
    ]


def test_a_tensor_needs_its_writer_its_readers_and_what_is_fused_with_them(checker):
    text = """g (float[1, 2, 4, 4] x) => (float[1, 64] y) {
        a = Conv (x, w) b = Relu (a) s = Sigmoid (b) m = Mul (b, s) c = Conv (m, w)
        j = Concat <axis = 1> (c, x) f = Flatten (j) y = Softmax (f) }"""
    case = Case("toy", model_from_text(text, w=normal(2, 2, 1, 1)), ())
    sources = sources_of(case, checker.reference, Widening(), widens_weights=False)
    needs = {source.name: "".join(sorted(source.needs)) for source in sources}
    assert needs == {"b": "abms", "s": "ms", "m": "cms", "c": "cj", "j": "cfjy", "y": "y"}


def test_the_simulation_finds_the_tensor_that_loses_the_signal(checker):
    first, *_, last = ladder_for(checker, with_an_offset(), Numerics(Precision.INT8), Widening())
    assert (sorted(first.nodes), round(first.work, 1)) == (["c", "d", "e"], 0.1)
    assert first.error < 0.1
    assert (last.work, last.error) == (pytest.approx(1), 0)


def test_no_held_out_sample_is_searched_on():
    case = dataclasses.replace(detector(), inputs=samples(3), calibration=samples(9)[3:])
    search, held_out = split_samples(case)
    assert [id(sample["x"]) for sample in held_out.inputs] == [id(case.inputs[1]["x"])]
    wanted = (case.inputs[0], case.inputs[2], *case.calibration[:2])
    assert [id(sample["x"]) for sample in search.inputs] == [id(sample["x"]) for sample in wanted]


@pytest.mark.parametrize(
    ("max_drop", "wrong", "is_met"), [(None, 1, True), (None, 2, False), (0.05, 5, True), (0, 1, False)]
)
def test_the_goal_on_labels_is_a_point_unless_the_user_sets_another(checker, max_drop, wrong, is_met):
    scores = np.eye(4, dtype=np.float32)[np.arange(100) % 4] * 0.01 + normal(100, 1, scale=5)
    labels = Labels(LabelKind.CLASSES, [(np.arange(100) % 4).astype(str)], max_drop=max_drop)
    model = model_from_text("g (float[100, 4] x) => (float[100, 4] y) { y = Identity (x) }")
    got = np.concatenate([np.roll(scores[:wrong], 1, axis=1), scores[wrong:]])
    yardstick = Yardstick(checker, Case("toy", model, ({"x": scores},), labels=labels))
    quality = yardstick.measure(parse_toolchain(TIDL), Outcome(({"y": got},)))
    assert (quality.score, quality.float_score, not quality.miss) == (1 - wrong / 100, 1, is_met)


def test_a_loud_channel_is_equalised_and_nothing_is_widened(checker):
    repair, trail = recovered(checker, with_a_loud_channel())
    assert (repair.rewrites, repair.recovery.options, repair.recovery.build.widened) == (["equalise-weights"], {}, ())
    assert trail.builds[0].quality.error > 0.5 > 0.1 > trail.held_out[0].quality.error


@pytest.mark.parametrize("name", RANGE_REWRITES)
def test_a_range_rewrite_keeps_the_function_and_brings_the_ranges_together(checker, name):
    case = with_a_loud_channel()
    if name == "balance-concat":
        text = """g (float[1, 8, 8, 8] x) => (float[1, 8, 8, 8] y) {
            a = Conv (x, w) b = Concat <axis = 1> (a, x) y = Conv (b, v) }"""
        weights = {"w": normal(8, 8, 1, 1, scale=100), "v": normal(8, 16, 1, 1, seed=1)}
        case = dataclasses.replace(case, model=model_from_text(text, **weights))
    rewritten = applied(case, [RANGE_REWRITES[name].at(ModelFacts(case, checker.reference), 2)])

    def imbalance(case):
        tensor = case.model.index.nodes[-1].input[0]
        peaks = np.abs(checker.reference.activations(case.onnx, [tensor], case.inputs)[0][tensor]).max(axis=(0, 2, 3))
        return peaks.max() / peaks.min()

    assert imbalance(case) > 200 > 8 > imbalance(rewritten)
    assert Proof(checker, case).objection(rewritten.onnx) == ""


def test_only_the_layers_around_a_bad_tensor_are_widened(checker):
    repair, trail = recovered(checker, with_an_offset())
    data = repair.to_data()
    assert data["widened"] == ("up", "down", "relu2")
    assert data["widened_work"] == pytest.approx(0.105, abs=0.005)
    assert data["options"]["output_feature_16bit_names_list"] == ("c", "d", "e")
    assert (trail.held_out_samples, len(trail.held_out)) == (3, 1)


@pytest.mark.parametrize(("all_wide", "option"), [(140, "tensor_bits"), (160, "output_feature_16bit_names_list")])
def test_the_whole_model_is_widened_if_the_compiler_counts_that_as_cheaper(checker, monkeypatch, all_wide, option):
    def with_cycles(trials, plan, *rest, costed=Trials._costed):
        cycles = 150 if plan.wide else all_wide if "tensor_bits" in plan.settings else 100
        return dataclasses.replace(costed(trials, plan, *rest), cycles=cycles)

    monkeypatch.setattr(Trials, "_costed", with_cycles)
    options = recovered(checker, with_an_offset(), "v8.6:add_data_convert_ops=0")[0].recovery.options
    assert list(options) == [option]


def test_what_fails_on_the_held_out_samples_is_not_taken(checker):
    """They are beyond the calibrated range, which no width of fixed point mends."""
    case = with_an_offset()
    inputs = tuple({"x": sample["x"] * (1, 30)[number % 2]} for number, sample in enumerate(case.inputs))
    repair, trail = recovered(checker, dataclasses.replace(case, inputs=inputs, calibration=case.inputs))
    assert repair is None
    assert trail.held_out
    assert all(build.quality.miss for build in trail.held_out)
    assert not trail.notes  # None got as far as all the samples.


def test_a_detector_goes_from_already_wrong_to_ok_to_ship(sdkdiff, tmp_path):
    write_case(detector(), tmp_path / "detector")
    sides = ("v8.2:tensor_bits=8,add_data_convert_ops=0", TIDL)
    before = sdkdiff("compare", *sides, "--cases", "detector", "--out", "before").stdout
    assert before.startswith("Already wrong")
    assert "sdkdiff repair " in before
    screen = " ".join(sdkdiff("repair", *sides, "detector", "--out", "fixed").stdout.split())
    assert "With boxes, scores as separate outputs in place of y, it is healthy with nothing widened" in screen
    assert "(emulated)" in screen
    assert sdkdiff("compare", *sides, "--cases", "fixed", "--out", "after").stdout.startswith("OK to ship")
    listed = ["boxes", "scores", "y"]
    options = {"output_feature_16bit_names_list": listed}
    assert tomllib.loads((tmp_path / "fixed/case.toml").read_text())["options"] == {"tidl": options}
    summary = json.loads((tmp_path / "fixed/repair.json").read_text())
    assert (summary["options"], summary["widened"]) == (options, ["box", "sigmoid", "head"])
    script = {"compile_options": {}}
    exec((tmp_path / "fixed/add_to_your_script.txt").read_text(), script)
    assert script["compile_options"] == {"advanced_options:output_feature_16bit_names_list": ", ".join(listed)}
    assert read_recipe(tmp_path / "fixed/repair.json").options == {"output_feature_16bit_names_list": tuple(listed)}


@pytest.mark.slow
def test_a_fault_that_only_wide_layers_have_is_got_round(sdkdiff, tmp_path):
    """Emulated 9.1 corrupts a 16-bit input that ARM converts."""
    write_case(detector(), tmp_path / "detector")
    assert sdkdiff("repair", "v9.1:tensor_bits=8", "detector", "--out", "fixed").returncode == 0
    summary = json.loads((tmp_path / "fixed/repair.json").read_text())
    assert (summary["options"]["add_data_convert_ops"], summary["widened"]) == (1, ["box", "sigmoid", "head"])


@pytest.mark.slow
def test_a_recovery_is_applied_to_another_export_and_proved_again(sdkdiff, tmp_path):
    write_case(detector(), tmp_path / "detector")
    write_case(with_an_offset(), tmp_path / "other")
    sdkdiff("repair", TIDL, "detector", "--out", "fixed")
    again = sdkdiff("repair", TIDL, "detector", "--apply", "fixed/repair.json", "--out", "again")
    assert again.returncode == 0
    assert load_case(str(tmp_path / "again")).options == load_case(str(tmp_path / "fixed")).options != {}
    assert sdkdiff("repair", TIDL, "other", "--apply", "fixed/repair.json", "--out", "not").returncode == 1
    assert "sdkdiff repair " in sdkdiff("explain", TIDL, "other").stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rknn@2.3.2", "qnn@2.7.0"])
def test_a_real_compiler_widens_what_it_is_asked_to(checker, name):
    repair, trail = recovered(checker, detector(), name)
    assert repair.recovery.build.widened == ("box", "sigmoid", "head")
    assert trail.builds[0].quality.error > 0.5 > 0.1 > trail.held_out[0].quality.error


@pytest.mark.slow
def test_rknn_widens_tensors_whose_names_it_cuts_short(checker):
    proto, long = with_an_offset().onnx.copy(), {name: "scope;" * 30 + name for name in "cd"}
    for names in (names for node in proto.graph.node for names in (node.input, node.output)):
        names[:] = [long.get(name, name) for name in names]
    toolchain = parse_toolchain("rknn@2.3.2").with_options({"float16_tensors": ["x", long["c"]]})
    assert checker.runner.run(toolchain, Case("long", Model.from_proto(proto), samples())).widened == ("up",)


@pytest.mark.slow
def test_the_lines_for_rknn_give_the_bare_sdk_the_build_that_was_proved(checker, tmp_path):
    case = detector()
    repair, _ = recovered(checker, case, "rknn@2.3.2")
    onnx.save(case.onnx.proto, tmp_path / "net.onnx")
    for number, sample in enumerate(case.inputs):
        np.save(tmp_path / f"{number}.npy", sample["x"])
    (tmp_path / "dataset.txt").write_text("".join(f"{number}.npy\n" for number in range(len(case.inputs))))
    lines = [
        "import numpy as np",
        "from rknn.api import RKNN",
        "NAME, DATASET, rknn = 'net', 'dataset.txt', RKNN()",
        "rknn.config(target_platform='rk3588')",
        "rknn.load_onnx('net.onnx')",
        *repair.script,
        "rknn.init_runtime()",
        "np.save('y.npy', rknn.inference([np.load('0.npy')], data_format='nchw')[0])",
    ]
    python, variables = python_of("rknn@2.3.2")
    subprocess.run([python, "-c", "\n".join(lines)], cwd=tmp_path, env=variables, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), repair.checked.outcome.outputs[0]["y"])


@pytest.mark.slow
def test_the_line_for_acuity_is_in_its_own_terms(checker):
    repair, _ = recovered(checker, detector(), "acuity:inference=host")
    assert repair.script == ["Quantization(network).quantize(..., quantizer='dynamic_fixed_point', qtype='int16')"]


@pytest.mark.slow
def test_a_subgraph_gets_the_layers_that_rknn_widened_in_the_whole(checker):
    case = with_an_offset()
    toolchain = parse_toolchain("rknn@2.3.2").with_options({"hybrid": {"custom_hybrid": [["b", "e"]]}})
    whole = checker.whole(toolchain, case)
    assert {"up", "down"} <= set(whole.outcome.widened) <= {"first", "relu", "up", "down", "relu2"}
    index = case.model.index
    parts = {index.labels[node]: Subgraphs(case, checker.reference).apart([[node]]) for node in computing_nodes(index)}
    assert checker.run_part(whole, parts["up"]).widened == ("up",)
    assert checker.run_part(whole, parts["last"]).widened == ()


@pytest.mark.slow
def test_a_healthy_model_gets_its_score_back_on_a_long_set(sdkdiff, tmp_path):
    text = """g (float[1, 16] x) => (float[1, 4] y) {
        [up] a = Gemm (x, turn, offset) [down] b = Gemm (a, same, back) [last] y = Gemm (b, w) }"""
    turn, offset, w = np.linalg.qr(normal(16, 16))[0], np.full(16, 60, np.float32), normal(16, 4, seed=1)
    model = model_from_text(text, turn=turn, offset=offset, same=np.eye(16, dtype="f"), back=-offset, w=w)
    rows, folder = normal(2400, 16, seed=2), tmp_path / "net"
    (folder / "inputs").mkdir(parents=True)
    onnx.save(model.proto, folder / "model.onnx")
    np.save(folder / "inputs/rows.npy", rows)
    np.save(folder / "labels.npy", (rows @ turn @ w).argmax(axis=1))
    (folder / "case.toml").write_text('labels = "labels.npy"\n')
    b = f"{TIDL},calibration_frames=2"  # The ranges of more frames cost these few values 3 points even in 16 bits.
    assert sdkdiff("repair", b, "net", "--max-score-drop", "20%", "--out", "unneeded").returncode == 2
    done = sdkdiff("repair", b, "net", "--max-score-drop", "3%", "--out", "fixed")
    assert "net loses accuracy on" in done.stdout
    summary = json.loads((tmp_path / "fixed/repair.json").read_text())
    assert summary["search"]["builds"][0]["score"] < 0.95 < 0.97 <= summary["result"]["score"]
    assert (summary["search"]["samples"], summary["held_out"]["samples"]) == (512, 1200)
    assert summary["widened"][:2] == ["up", "down"]
    assert sdkdiff("compare", b, b, "--cases", "fixed").returncode == 0
    assert "--max-score-drop 1" in " ".join(done.stdout.split())  # Two of its three layers are wide.


@pytest.mark.slow
def test_a_recorded_script_is_recovered_with_its_own_options(sdkdiff, tmp_path):
    onnx.save(detector().onnx.proto, tmp_path / "net.onnx")
    for number, sample in enumerate(samples()):
        np.save(tmp_path / f"{number}.npy", sample["x"] * 2 + 1)
    (tmp_path / "dataset.txt").write_text("".join(f"{number}.npy\n" for number in range(6)))
    lines = [
        "import numpy as np",
        "from rknn.api import RKNN",
        "rknn = RKNN()",
        "rknn.config(mean_values=[[1] * 8], std_values=[[2] * 8], target_platform='rk3566')",
        "rknn.load_onnx('net.onnx')",
        "rknn.build(dataset='dataset.txt')",
        "rknn.init_runtime()",
        "for number in range(4): rknn.inference([np.load(f'{number}.npy')], data_format='nchw')",
    ]
    (tmp_path / "convert.py").write_text("\n".join(lines))
    python, variables = python_of("rknn@2.3.2")
    assert sdkdiff("record", "--out", "cases", "--", python, "convert.py", env=variables).returncode == 0
    sides = ("rknn@2.3.2", "rknn@2.5.0")
    assert sdkdiff("repair", *sides, "cases/net", "--out", "fixed").returncode == 0
    options = load_case(str(tmp_path / "fixed")).options["rknn"]
    assert (options["target_platform"], options["float16_tensors"]) == ("rk3566", ["boxes", "scores", "y"])
    assert sdkdiff("compare", *sides, "--cases", "fixed").stdout.startswith("OK to ship")
