"""Qualcomm's real HTP simulator."""

import csv
import dataclasses
import platform
from pathlib import Path

import numpy as np
import onnx
import pytest

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._cases.encodings import read_encodings
from sdkdiff._core.numerics import Precision
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.quantiser import Quantiser
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._worker.drivers import _quantise
from tests.helpers import case_of, check, model_from_text, normal
from tests.toolchains.samples import conv_case, cores

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the simulator is for x86-64")
AIMET = Path(__file__).with_name("aimet")
"""One small network, with what aimet-onnx 2.42 exports for it, named by format and version."""
EIGHT_BITS = {"bits": 8, "per_channel": False, "widen": []}


@pytest.mark.parametrize(
    "options",
    ["", *(f"precision={it}" for it in ("int16", "w8a16", "w4a16", "float16")), "per_channel=1", "tensors_16bit=c+r"],
    ids=str,
)
def test_a_healthy_model_passes_and_its_fallback_is_recorded(checker, options):
    checked = check(checker, parse_toolchain(f"qnn@2.4.0:{options}"), conv_case())
    assert checked.status is Status.PASS
    assert cores(checked.outcome) == {"conv": "DSP", "relu": "DSP", "y": "CPU"}


def test_the_output_is_on_a_grid_of_the_precision(run):
    levels = {
        precision: len(
            np.unique([out["y"] for out in run(f"qnn@2.4.0:precision={precision}", conv_case(samples=20)).outputs])
        )
        for precision in ("int8", "int16")
    }
    assert 100 < levels["int8"] <= 256 < levels["int16"]


def test_float16_is_computed_in_float16(run):
    model = model_from_text("g (float[1,4,6,6] x) => (float[1,8,4,4] y) { y = Conv(x, w) }", w=normal(8, 4, 3, 3))
    y = run("qnn@2.4.0:precision=float16", case_of(model)).outputs[0]["y"]
    np.testing.assert_allclose(y, y.astype(np.float16), rtol=1e-6)


def test_nodes_left_on_the_cpu_are_declared_float32(run):
    assert run("qnn@2.4.0:precision=float16", conv_case()).numerics.node_precisions == {"y": "float32"}
    assert run("qnn@2.4.0:runtime=cpu", conv_case()).offloaded_share == 0


def test_dynamic_shapes_and_constant_nodes_do_not_keep_a_model_off_the_dsp(run):
    model = model_from_text("""g (float[N,1,H,W] x) => (float[N,1,H,W] y) {
        w = Constant <value = float[1,1,1,1] {0.5}> ()
        y = Conv (x, w)
    }""")
    assert cores(run("qnn@2.4.0", Case("dynamic", model, ({"x": normal(1, 1, 4, 4)},)))) == {"y": "DSP"}


def test_encodings_override_calibration(run):
    model = model_from_text("g (float[1,32] x) => (float[1,32] y) { y = Add (x, x) }")
    case = case_of(model, encodings={"y": Encoding(8, (0.5,), (2,))})
    values = run("qnn@2.4.0", case).outputs[0]["y"]
    assert values.min() == -1
    np.testing.assert_array_equal(values, np.rint(values * 2) / 2)


@pytest.mark.parametrize(
    "export",
    [
        pytest.param(path.stem, marks=[] if path.stem in ("w8a16-2.0.0", "fp16-1.0.0") else pytest.mark.slow)
        for path in sorted(AIMET.glob("*.encodings"))
    ],
)
def test_aimets_exports_pass_at_their_own_precision(checker, export):
    samples = tuple({"x": np.load(path)} for path in sorted(AIMET.glob("inputs/*")))
    case = Case(
        export,
        Model((AIMET / "model.onnx").read_bytes()),
        samples,
        encodings=read_encodings(AIMET / f"{export}.encodings"),
    )
    checked = check(checker, parse_toolchain("qnn@2.4.0"), case)
    precision = Precision(export.partition("-")[0])
    assert (checked.status, checked.outcome.offloaded_share) == (Status.PASS, 1)
    assert (checked.outcome.numerics.precision, checked.outcome.numerics.node_precisions) == (precision, {})
    assert any("it ran with precision=" in note for note in checked.outcome.notes) == (precision is not Precision.INT8)


@pytest.mark.parametrize(("encoding", "error"), [(Encoding(16), 1e-3), (Encoding(16, is_float=True), 1e-2)])
def test_tensors_that_aimet_leaves_out_are_not_rounded_to_8_bits(run, encoding, error):
    text = """g (float[1,64] x) => (float[8,8] y) <int64[2] s = {8,8}> {
        a = Add (x, x)  r = Relu (a)  t = Transpose (r)  u = Transpose (t)  m = Add (u, x)  y = Reshape (m, s)
    }"""
    case = case_of(model_from_text(text), encodings=dict.fromkeys("xrm", encoding))
    x = case.inputs[0]["x"].reshape(8, 8)
    assert np.abs(run("qnn@2.4.0", case).outputs[0]["y"] - np.maximum(2 * x, 0) - x).max() < error
    coarse = run("qnn@2.4.0", dataclasses.replace(case, encodings={}))
    assert np.abs(coarse.outputs[0]["y"] - np.maximum(2 * x, 0) - x).max() > error


def test_per_channel_encodings_become_the_weights_scales(checker):
    scales = (0.01, 0.02, 0.04, 0.08)
    case = conv_case(encodings={"w": Encoding(8, scales, (128,) * 4, symmetric=True)})
    stored = Quantiser(checker.runner.run).quantise(case, EIGHT_BITS).model.index.initializers
    np.testing.assert_allclose(onnx.numpy_helper.to_array(stored["w_scale"]), scales)
    assert onnx.numpy_helper.to_array(stored["w_zero_point"]).tolist() == [0] * 4


def test_a_model_is_quantised_once_and_always_to_the_same_bytes(checker, runner):
    runs = []
    quantiser = Quantiser(lambda *arguments: runs.append(1) or checker.runner.run(*arguments))
    first = quantiser.quantise(conv_case(), EIGHT_BITS)
    assert quantiser.quantise(conv_case(), EIGHT_BITS) is first
    assert Quantiser(runner.run).quantise(conv_case(), EIGHT_BITS).model.to_bytes() == first.model.to_bytes()
    assert len(runs) == 1


def test_a_quantised_model_runs_as_it_is(run, checker):
    quantised = Quantiser(checker.runner.run).quantise(conv_case(), EIGHT_BITS).model
    outcome = run("qnn@2.4.0", case_of(quantised))
    np.testing.assert_array_equal(outcome.outputs[0]["y"], run("qnn@2.4.0", conv_case()).outputs[0]["y"])
    assert (cores(outcome)["conv"], cores(outcome)["y"]) == ("DSP", "CPU")


def test_selu_and_gridsample_regressed_in_2_4(sdkdiff, tmp_path):
    sides = ("qnn@2.3.0:precision=float16,soc_model=0", "qnn@2.4.0:precision=float16,soc_model=0")
    done = sdkdiff("compare", *sides, "--cases", "lone-selu", "--cases", "lone-gridsample", "--strict", "--out", "out")
    with open(tmp_path / "out" / "changes.csv", encoding="utf-8-sig") as file:
        rows = {row["case"]: (row["status_a"], row["status_b"], row["change"]) for row in csv.DictReader(file)}
    assert rows == dict.fromkeys(("lone-selu", "lone-gridsample"), ("pass", "error", "regressed"))
    assert "lone-selu on A: nothing was offloaded" in done.stdout


def test_a_chip_named_for_one_run_does_not_stay_for_the_next(checker):
    selu = case_of(model_from_text("g (float[1,4,4,4] x) => (float[1,4,4,4] y) { y = Selu(x) }"))
    names = ("qnn@2.4.0:precision=float16", "qnn@2.4.0:precision=float16,soc_model=0")
    runs = [check(checker, parse_toolchain(name), selu, confirm=False) for name in names]
    assert [checked.status for checked in runs] == [Status.PASS, Status.ERROR]
    assert "Try soc_model=57" in runs[1].outcome.notes[0]


def test_16_bit_weights_stay_below_where_the_dsp_saturates(checker):
    weights = np.sign(normal(8, 4, 3, 3))
    model = model_from_text("g (float[1,4,6,6] x) => (float[1,8,4,4] y) { y = Conv(x, w) }", w=weights)
    assert check(checker, parse_toolchain("qnn@2.4.0:precision=int16"), case_of(model)).status is Status.PASS


def test_the_scales_of_upsample_are_not_quantised(checker):
    text = "g (float[1,3,4,6] x) => (float[1,3,8,12] y) { t = Relu(x) y = Upsample(t, scales) }"
    model = model_from_text(text, opset=9, scales=np.float32([1, 1, 2, 2]))
    assert check(checker, parse_toolchain("qnn@2.4.0"), case_of(model)).status is Status.PASS


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("qnn@2.7.0:htp_arch=7", "Invalid HTP architecture: 7"),
        ("qnn@2.3.0:htp_arch=79", "Invalid HTP architecture: 79"),
        ("qnn@2.7.0:soc_model=9999", "Failed to create device"),
        ("qnn@2.3.0:provider_options=htp_performance_mode=quick", "performance mode not valid"),
    ],
)
def test_a_value_that_the_provider_only_logs_is_a_fault_of_the_set_up(run, name, words):
    failure = run(name, conv_case()).failure
    assert (failure.status, words in failure.message) == (Status.BROKEN, True)


def test_an_architecture_that_the_release_knows_is_taken(run):
    assert run("qnn@2.7.0:htp_arch=79", conv_case()).offloaded_share > 0


def gelu_case(outputs="float[1,4,6,6] y"):
    graph = f"""g (float[1,4,6,6] x) => ({outputs}) {{
        [before] c = Conv (x, w)  [div] d = Div (c, root)  [erf] e = Erf (d)  [add] a = Add (e, one)
        [mul] m = Mul (c, a)  [half] g = Mul (m, point5)  [after] y = Conv (g, w)
    }}"""
    constants = {"root": np.float32(np.sqrt(2)), "one": np.float32(1), "point5": np.float32(0.5)}
    return case_of(model_from_text(graph, w=normal(4, 4, 1, 1, scale=0.5), **constants))


def test_gelu_is_fused_first_as_in_qualcomms_recipe(checker, run):
    old, new = (check(checker, parse_toolchain(f"qnn@{release}"), gelu_case()) for release in ("2.3.0", "2.7.0"))
    assert (old.status, new.status) == (Status.PASS, Status.PASS)
    assert old.outcome.outputs_digest == new.outcome.outputs_digest
    assert cores(new.outcome) == dict.fromkeys(("before", "div", "erf", "add", "mul", "half", "after"), "DSP")
    assert cores(run("qnn@2.7.0:qnn_preprocess=0", gelu_case()))["erf"] == "CPU"


def test_a_fused_node_has_a_place_of_its_own(run):
    graph = """g (float[1,8] x) => (float[1,8] y) {
        [div] d = Div (x, root)  [erf] e = Erf (d)  [add] a = Add (e, one)
        [mul] m = Mul (x, a)  [half] y = Mul (m, point5)
    }"""
    constants = {"root": np.float32(np.sqrt(2)), "one": np.float32(1), "point5": np.float32(0.5)}
    assert set(cores(run("qnn@2.7.0", case_of(model_from_text(graph, **constants)))).values()) == {"DSP"}


def test_an_output_inside_a_gelu_is_not_fused_away(run):
    outcome = run("qnn@2.7.0", gelu_case("float[1,4,6,6] e, float[1,4,6,6] y"))
    assert [list(sample) for sample in outcome.outputs] == [["e", "y"]] * 2
    assert outcome.notes[0].startswith("Not used: qnn_preprocess.")


def test_a_preprocessing_that_fails_is_named(tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("[ONNXRuntimeError] : 1 : FAIL : no")

    monkeypatch.setattr(_quantise, "qnn_preprocess_model", fail)
    _quantise.preprocessed(gelu_case().onnx.copy(), str(tmp_path), notes := [])
    assert notes[0].startswith("Not used: qnn_preprocess. It fails")


def test_the_encoding_of_a_bias_is_named_as_not_used(checker):
    model = model_from_text("g (float[1,4] x) => (float[1,2] y) { y = Gemm (x, w, b) }", w=normal(4, 2), b=normal(2))
    case = dataclasses.replace(case_of(model), encodings={"b": Encoding(8, (0.5,), (128,))})
    (note,) = Quantiser(checker.runner.run).quantise(case, EIGHT_BITS).notes
    assert note.startswith("Not used: the encoding of b.")
