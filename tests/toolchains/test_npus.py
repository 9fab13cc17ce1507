"""Rockchip's, Canaan's, VeriSilicon's and Arm's real compilers. Each fault here was also seen with the bare SDK."""

import dataclasses
import json

import numpy as np
import pytest

from sdkdiff._cases.corpus import builtin_cases
from sdkdiff._check.observation import observe
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, check, model_from_text, normal
from tests.toolchains.samples import conv_case, cores
from tests.toolchains.tflite_models import conv_tflite

pytestmark = pytest.mark.slow


def corpus_case(name):
    return next(ref for ref in builtin_cases() if ref.name == name).load()


@pytest.mark.parametrize(
    ("a", "b", "case", "change"),
    [
        ("rknn@2.3.2", "rknn@2.5.0", "fuse-pad-zeros-padded-avgpool", "regressed"),
        ("rknn@2.3.2", "rknn@2.5.0", "pad-avgpool-divisor", "regressed"),
        ("rknn@2.2.0", "rknn@2.3.2", "resize-linear-asymmetric", "fixed"),
        ("rknn@2.2.0", "rknn@2.3.2", "upsample-linear", "fixed"),
        ("rknn@2.3.2", "rknn@2.5.0", "batchnorm-large-epsilon", "fixed"),
        ("rknn@2.2.0", "rknn@2.5.0", "channel-shuffle", "still-failing"),
        ("rknn@2.2.0", "rknn@2.5.0", "residual-block", "same"),
        # 2.5.0 has a rule that rearranges indices with torch, and moves layout nodes to other cores.
        ("rknn@2.2.0", "rknn@2.5.0", "detector-ssd-heads", "drifted"),
        ("nncase@2.4.0", "nncase@2.11.0", "attention-heads", "regressed"),
        ("nncase@2.4.0", "nncase@2.11.0", "avgpool-ceil", "fixed"),
        ("nncase@2.4.0", "nncase@2.11.0", "maxpool-ceil", "still-failing"),
        ("nncase@2.4.0", "nncase@2.11.0:compiled_by=2.4.0", "detector-yolo-decode", "regressed"),
        ("acuity@6.27.0", "acuity@6.57.1", "residual-block", "fixed"),
        ("acuity@6.27.0:inference=host", "acuity@6.57.1:inference=host", "pad-value", "fixed"),
        # 6.27.0 has no rule for the Resize and says so. 6.57.1 takes it, and gives the wrong shape.
        ("acuity@6.27.0:inference=host", "acuity@6.57.1:inference=host", "fuse-transposes-resize", "regressed"),
        # 6.27.0 gets its last layer wrong only when that is cut out.
        ("acuity@6.27.0", "acuity@6.57.1", "t5-uint8", "drifted"),
        ("acuity@6.27.0", "acuity@6.57.1", "conv-same-lower", "still-failing"),
        ("acuity@6.27.0", "acuity@6.57.1", "pad-maxpool-negative-border", "still-failing"),
    ],
)
def test_a_real_fault_gets_its_change(checker, a, b, case, change):
    assert observe(checker, parse_toolchain(a), parse_toolchain(b), corpus_case(case)).change == change


def test_an_error_that_rknn_only_logs_fails_the_compile(run):
    def failure(stride):
        graph = f"g (float[1,1,2000] x) => (float[1,16,N] y) {{ y = Conv <strides = [{stride}]> (x, w) }}"
        return run("rknn@2.5.0", case_of(model_from_text(graph, w=normal(16, 1, 100)))).failure

    assert failure(2) is None
    assert (failure(50).status, "only logged" in failure(50).message) == (Status.ERROR, True)


def test_the_outputs_after_one_that_rknn_drops_keep_their_names(run):
    graph = "g (float[1,4,8,8] x) => (int64[4] s, float[1,4,8,8] y) { s = Shape (x) y = Neg (x) }"
    case = case_of(model_from_text(graph))
    outputs = run("rknn@2.5.0", case).outputs[0]
    assert list(outputs) == ["y"]
    assert outputs["y"] == pytest.approx(-case.inputs[0]["x"], abs=0.05)


def test_explain_names_the_rknn_rule_and_bisect_the_release(sdkdiff, tmp_path):
    case = "fuse-pad-zeros-padded-avgpool"
    assert "disable_rules=fuse_pad_into_avgpool" in sdkdiff("explain", "rknn@2.3.2", "rknn@2.5.0", case).stdout
    sdkdiff("bisect", "rknn@2.2.0", "rknn@2.5.0", case, "--out", "bisected")
    assert json.loads((tmp_path / "bisected" / "bisect.json").read_text())["first_bad"] == "2.5.0"


@pytest.mark.parametrize(("name", "core"), [("rknn@2.5.0", "NPU"), ("nncase@2.4.0", "KPU"), ("nncase@2.11.0", "KPU")])
def test_a_node_that_the_accelerator_lacks_is_placed_on_the_cpu(run, name, core):
    placed = cores(run(name, corpus_case("border-host-between")))
    assert [placed[node] for node in ("conv_p", "softsign_b", "conv_q")] == [core, "CPU", core]


@pytest.mark.parametrize("name", ["rknn@2.5.0", "acuity@6.57.1"])
def test_the_cycle_estimate_grows_with_the_work(run, name):
    def cycles(side):
        graph = (
            f"g (float[1,16,{side},{side}] x) => (float[1,16,{side},{side}] y) {{ y = Conv <pads = [1,1,1,1]> (x, w) }}"
        )
        return run(name, case_of(model_from_text(graph, w=normal(16, 16, 3, 3, scale=0.1)))).estimates["cycles"]

    assert cycles(48) > 4 * cycles(8)


@pytest.mark.parametrize("name", ["rknn@2.5.0", "nncase@2.11.0", "acuity@6.57.1", "acuity@6.57.1:inference=host"])
@pytest.mark.parametrize("case", ["sub-tensors", "qdq-add"])
def test_inputs_keep_their_order_in_float_and_qdq_models(checker, name, case):
    assert check(checker, parse_toolchain(name), corpus_case(case)).status is Status.PASS


def test_nncase_tells_a_refusal_from_a_crash_though_both_abort(run):
    refused, crashed = (run("nncase@2.11.0", corpus_case(name)).failure for name in ("gridsample", "attention-heads"))
    assert (refused.status, crashed.status) == (Status.UNSUPPORTED, Status.CRASH)
    assert "GridSample" in refused.message
    assert "EGraphRewriteProvider" in crashed.message


def test_nncase_is_not_blamed_for_a_crash_of_the_dump_that_sdkdiff_asks_for(checker):
    assert check(checker, parse_toolchain("nncase@2.11.0"), corpus_case("fuse-gelu-near-miss")).status is Status.PASS


@pytest.mark.parametrize(
    ("name", "passes"), [("mul-broadcast-channels", True), ("fuse-conv-scale-shift", True), ("maxpool-k3-s1", False)]
)
def test_what_kld_clips_is_no_fault_and_hides_none(checker, name, passes):
    assert check(checker, parse_toolchain("nncase@2.11.0"), corpus_case(name)).status.passing is passes


def test_an_rknn_option_that_needs_torch_says_so(run):
    failure = run(
        "rknn@2.5.0:quantized_algorithm=gdq,precision=w4a16,target_platform=rk3576", corpus_case("classifier")
    ).failure
    assert failure.status is Status.BROKEN
    assert "python=PATH" in failure.message


@pytest.mark.parametrize("release", ["3.10.0", "5.2.0"])
def test_vela_places_and_estimates_and_never_passes(checker, release):
    def checked(steps):
        tflite = conv_tflite(normal(4, 3, 3, 3, scale=0.2), normal(4), 6, 5, steps=steps)
        return check(checker, parse_toolchain(f"vela@{release}"), dataclasses.replace(conv_case(), tflite=tflite))

    quantised, in_float = checked((0.03, 0.01, 0.05)), checked(None)
    assert [list(cores(each.outcome).values()) for each in (quantised, in_float)] == [["NPU"], ["CPU"]]
    assert quantised.outcome.estimates["cycles"] > in_float.outcome.estimates["cycles"]
    assert quantised.outcome.estimates["memory_bytes"] > 0
    assert quantised.status is Status.INCONCLUSIVE


def with_large_weights(side):
    """150 kB of them."""
    tflite = conv_tflite(normal(128, 128, 3, 3, scale=0.2), normal(128), side, side, steps=(0.03, 0.01, 0.05))
    return conv_case(tflite=tflite)


@pytest.mark.parametrize("release", ["3.10.0", "5.2.0"])
@pytest.mark.parametrize("chip", ["ethos-u55-256", "ethos-u65-256"])
def test_velas_memory_holds_the_feature_maps_and_not_the_stored_weights(run, release, chip):
    feature_maps = (12 * 12 + 10 * 10) * 128
    memory = run(f"vela@{release}:chip={chip},optimise=Size", with_large_weights(12)).estimates["memory_bytes"]
    assert feature_maps <= memory < 1.2 * feature_maps


@pytest.mark.parametrize("release", ["3.10.0", "5.2.0"])
@pytest.mark.parametrize("option", ["chip=ethos-u55-129", "config=missing.ini", "system_config=x", "arguments=--x"])
def test_velas_usage_error_is_a_fault_of_the_set_up(run, release, option):
    failure = run(f"vela@{release}:{option}", with_large_weights(4)).failure
    assert (failure.status, failure.message.startswith("Vela does not take its options")) == (Status.BROKEN, True)


@pytest.mark.parametrize("release", ["2.4.0", "2.11.0"])
@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("compile_options=swapRB=true+mean=[1]", "never reads swapRB, mean"),
        ("ptq_options=use_mse_quant_w=true", "use_mse_quant_w"),
        ("compile_options=swapBR=true", "has no swapBR"),
        ("compile_options=preprocess=true", "preprocess needs input_range"),
        ("ptq_options=calibrate_method=NoClip", "an option of its own"),
    ],
)
def test_a_field_that_nncase_would_not_read_is_refused(run, release, option, words):
    failure = run(f"nncase@{release}:{option}", corpus_case("act-relu")).failure
    assert (failure.status, words in failure.message) == (Status.BROKEN, True)


def test_the_clipping_of_nncases_default_calibration_is_no_mismatch(checker):
    graph = """g (float[1,8,64,64] x) => (float[1,16,64,64] y) {
        c = Conv <pads = [1,1,1,1]> (x, w)  r = Relu (c)  y = Conv (r, v)
    }"""
    case = case_of(model_from_text(graph, w=normal(16, 8, 3, 3, scale=0.1), v=normal(16, 16, 1, 1, scale=0.2)), 8)
    tails = [{"x": each["x"] * np.exp(normal(1, 1, 64, 64, seed=at, scale=0.7))} for at, each in enumerate(case.inputs)]
    checked = check(
        checker, parse_toolchain("nncase@2.11.0"), dataclasses.replace(case, inputs=tuple(tails)), layerwise=False
    )
    assert (checked.status, checked.toolchain.options["calibrate_method"]) == (Status.PASS, "Kld")


def test_what_openvx_runs_on_the_cpu_is_not_offloaded(run, tmp_path):
    (tmp_path / "no-shader.toml").write_text('extends = "acuity@6.57.1"\nenvironment.VIV_VX_ENABLE_SHADER = "0"')
    graph = """g (float[1,4,8,8] x, float[1,8] v) => (mean, most, product) {
        mean = AveragePool <kernel_shape = [2,2]> (x)  most = MaxPool <kernel_shape = [2,2]> (x)  product = Gemm (v, w)
    }"""
    outcome = run(f"{tmp_path}/no-shader.toml:precision=float16", case_of(model_from_text(graph, w=normal(8, 8)), 1))
    assert cores(outcome) == {"mean": "CPU", "most": "NPU", "product": "CPU"}


@pytest.mark.parametrize(("option", "words"), [("chip=VIP1", "no target VIP1"), ("quantize_options=x=1", "ignores x")])
def test_what_acuity_would_only_warn_of_is_a_fault_of_the_set_up(run, option, words):
    failure = run(f"acuity@6.57.1:{option}", corpus_case("act-relu")).failure
    assert (failure.status, words in failure.message) == (Status.BROKEN, True)


@pytest.mark.parametrize("release", ["2.2.0", "2.5.0"])
@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("op_target=cnov", "'cnov'"),
        ("config=remove_wieght=true", "has no remove_wieght"),
        ("chip=rk3599", "rk3599"),
        ("config=std_values=[[255%2C255]]", "does not fit x"),
        ("quantized_method=chanel", "chanel"),
    ],
)
def test_a_mistyped_rknn_option_is_a_fault_of_the_set_up(run, release, option, words):
    failure = run(f"rknn@{release}:{option}", corpus_case("conv-out9")).failure
    assert (failure.status, words in failure.message) == (Status.BROKEN, True), failure.message


def test_a_subgraph_without_the_node_of_op_target_does_not_end_the_comparison_of_layers(run):
    assert not run("rknn@2.5.0:op_target=elsewhere", conv_case()).failure


def test_only_a_rule_that_rknn_does_not_have_is_named_as_not_used(run):
    outcome = run("rknn@2.3.2:precision=float16,disable_rules=fuse_two_relu+fuse_too_relu", conv_case())
    assert [note.split()[2] for note in outcome.notes] == ["fuse_too_relu"]
