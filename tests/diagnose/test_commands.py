import json

import numpy as np
import pytest

from benchmarks import networks
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._diagnose.bisect import versions_between
from sdkdiff._diagnose.explain import QUICK
from sdkdiff._diagnose.option_search import options_to_try
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.diagnose.upgrades import explain
from tests.helpers import case_of, model_from_text, normal, save_model
from tests.runs.support import BAD, GOOD, two_node_model


def test_t1_names_the_border_and_the_lowest_option_that_mends_it(sdkdiff, tmp_path):
    done = sdkdiff("explain", "v8.6", "v9.1", "t1-add-conv-relu", "--out", "out")
    found = json.loads((tmp_path / "out/explain.json").read_text())
    assert (done.returncode, found["format"], found["border"], found["blame"]) == (0, 1, "input", "SDK")
    assert found["pattern"].startswith("ARM-side input conversion: ")
    assert found["workaround"] == "v9.1:add_data_convert_ops=1,tensor_bits=16"
    for words in ("(emulated)", "advanced_options:add_data_convert_ops=1", "the first that regressed"):
        assert words in done.stdout


def test_a_fault_that_came_and_went_is_found_between_two_good_ends(sdkdiff, tmp_path):
    done = sdkdiff("bisect", "v8.2", "v10.1", "t1-add-conv-relu", "--out", "out")
    found = json.loads((tmp_path / "out/bisect.json").read_text())
    assert (done.returncode, found["last_good"], found["first_bad"], found["fixed_in"]) == (0, "9.0", "9.1", "9.2")
    assert "(emulated)" in done.stdout


@pytest.mark.parametrize("command", ["explain", "bisect"])
def test_nothing_fails(sdkdiff, tmp_path, command):
    done = sdkdiff(command, "v9.2", "v10.1", "t1-add-conv-relu", "--variant", "tensor_bits=16,add_data_ops=0")
    assert (done.returncode, f"nothing to {command}" in done.stderr) == (2, True)
    assert not list(tmp_path.glob("reports/*"))


def explained(checker, a, b, case):
    return explain(checker, parse_toolchain(a), parse_toolchain(b), load_case(case), QUICK)


def test_t3_names_the_fully_connected_node(checker):
    found = explained(checker, "snpe-like:runtime=cpu", "snpe-like:runtime=dsp", "t3-linear-40")
    assert (found.operators, found.pattern) == (("Gemm",), "channels 32 to 39 are zero")
    assert (found.workaround, found.best_trial.offloaded) == ("snpe-like:runtime=cpu", 0)


def test_an_inner_border_is_cured_by_moving_one_node_and_not_by_changing_precision(checker):
    options = "tensor_bits=16,add_data_convert_ops=1,deny_list=Relu"
    found = explained(checker, f"v8.6:{options}", f"v9.1:{options}", "t1-add-conv-relu")
    assert (found.border, found.cause) == ("inner", "ARM node feeds a DSP subgraph")
    assert (found.best_trial.vendor_options, found.best_trial.offloaded) == ({"deny_list:layer_name": "conv_y"}, 0.5)


def test_t2_blames_the_calibration(checker):
    found = explained(checker, "v8.2:tensor_bits=8", "v8.2:tensor_bits=8", "t2-qat-detector")
    assert (found.blame, dict(found.best_trial.changes)) == (
        "calibration",
        {"accuracy_level": 0, "quantization_scale_type": 1},
    )


def test_t4_names_the_layer_that_is_refused(checker):
    found = explained(checker, "snpe-like:runtime=cpu", "snpe-like", "t4-user-defined-layer")
    assert (found.status, found.operators, found.workaround) == ("unsupported", ("Swish",), "snpe-like:quantize=load")


def test_t5_blames_a_bad_conversion_on_the_model(checker):
    assert explained(checker, "vsi-like:runtime=cpu", "vsi-like:runtime=npu", "t5-bad-conversion").blame == "model"


def test_a_real_fusion_fault_in_a_deep_network(checker):
    case = networks.as_case(networks.four_branches(networks.PAD_MAXPOOL))
    found = explain(checker, parse_toolchain("onnxruntime@1.16.3"), parse_toolchain("onnxruntime@1.22.1"), case)
    assert (found.nodes, found.cause) == (("pad", "pool"), "optimiser pass Pad_Fusion")
    assert found.workaround == "onnxruntime@1.22.1:disabled_optimizers=Pad_Fusion"
    assert found.runs <= 25


def test_releases_are_in_order_whichever_end_is_a():
    ends = [parse_toolchain(name) for name in ("v10.1", "v9.1")]
    assert versions_between(*ends) == versions_between(*ends[::-1]) == ["9.1", "9.2", "10.1"]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ("v8.6", "onnxruntime", "two releases of one SDK"),
        ("command:run=a", "command:run=b", "no list of releases"),
        ("onnxruntime@1.16.3", "onnxruntime:python=python3", "holds one release"),
    ],
)
def test_what_cannot_be_bisected(a, b, message):
    with pytest.raises(UsageError, match=message):
        versions_between(parse_toolchain(a), parse_toolchain(b))


def test_options_to_try_are_checked_before_anything_runs():
    b = parse_toolchain("v9.1")
    assert options_to_try(b, ["add_data_ops = 1, 3"]) == {"add_data_convert_ops": [1, 3]}
    for typed in ("tensor_bits", "tensor_bits=7", "no_such_option=1"):
        with pytest.raises(UsageError, match=f"--try {typed}"):
            options_to_try(b, [typed])


def test_the_next_command_repeats_the_flags_that_the_failure_needs(sdkdiff, tmp_path):
    save_model(two_node_model("Tanh"), tmp_path / "my net.onnx")
    np.save(tmp_path / "x.npy", normal(1, 3, 4, 4))
    done = sdkdiff("explain", GOOD, BAD, "my net.onnx", "--inputs", "x.npy", "--atol", "0.01")
    assert "'my net.onnx' --inputs x.npy --atol 0.01 --out" in done.stdout.splitlines()[-1]


@pytest.mark.slow
def test_a_model_that_the_reference_cannot_run_is_explained_against_a(checker):
    graph = """g (float[3,3,2] x) => (float[3,1,2] y) { [gru] "", y = GRU <hidden_size = 2, layout = 1> (x, w, r) }"""
    case = case_of(model_from_text(graph, opset=14, w=normal(1, 6, 2), r=normal(1, 6, 2, seed=1)))
    a, b = (parse_toolchain(f"openvino@{release}:precision=float32") for release in ("2026.5.1", "2025.4.1"))
    found = explain(checker, a, b, case, QUICK)
    assert (found.nodes, found.pattern) == (("gru",), "shape 1x3x2 instead of 3x1x2")


def test_a_collapse_that_the_reference_shares_is_explained_against_a(checker):
    graph = """g (float[2,8] x) => (float[2,8] y) {
        s = Mul (x, x)  [down] low = Cast <to = 10> (s)  [up] high = Cast <to = 1> (low)
        m = ReduceMean <axes = [1]> (high)  r = Sqrt (m)  y = Div (x, r) }"""
    case = Case("toy", model_from_text(graph), ({"x": normal(2, 8, scale=400)},))
    a, b = parse_toolchain("onnxruntime@1.16.3"), parse_toolchain("onnxruntime@1.22.1")
    oracle = Oracle.about(checker, a, b, case)
    assert not oracle.ask(Case("merely rounded", case.model, ({"x": normal(2, 8)},))).shows
    found = explain(checker, a, b, case, QUICK)
    assert (found.status, found.change, found.nodes) == ("pass", "regressed", ("down", "up"))
    assert "A served as the reference" in found.notes[0]
