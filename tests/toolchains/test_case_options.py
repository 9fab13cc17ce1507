"""Options that a case gives its toolchains, nested values, Rockchip's YAML, cuts, and built-in preprocessing."""

import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdkdiff._cases.discover import load_case
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import UserSettings
from sdkdiff._toolchains.sweeps import variants_matching
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._worker import preprocessing
from sdkdiff._worker.drivers import _rknn_hybrid
from tests.record.support import save_network, save_pictures
from tests.runs.support import read_csv

OF_CASE = {"rknn": {"chip": "rk3566", "quantized_algorithm": "mmse", "config": {"mean_values": [[1, 2, 3]], "a": 1}}}
MEANT = {
    "target_platform": "rk3566",
    "precision": "w8a8",
    "config": ("mean_values=[[123.675, 116.28, 103.53]]", "std_values=[[58.0]]", "quant_img_RGB2BGR=True"),
}
ZOO = """model_framework: onnx
model_file_path: ./net.onnx
RK_device_platform: RK3566
dataset: dataset.txt
quantize: True
graph:
  in_0:
    shape: 3,24,32
    mean_values: 123.675,116.28,103.53
    std_values: 58
    img_type: BGR
configs:
  quantized_dtype: asymmetric_quantized-u8
"""
CONVERTER = """models:
  name: net
  model_file_path: net.onnx
  dataset: ./dataset.txt
  configs:
    target_platform: rk3566
    quantized_dtype: asymmetric_quantized-8
    channel_mean_value: 123.675 116.28 103.53 58
    quant_img_RGB2BGR: true
"""


@pytest.fixture
def case(tmp_path):
    def with_settings(text):
        save_network(tmp_path / "net/model.onnx")
        (tmp_path / "net/case.toml").write_text(text)
        return str(tmp_path / "net")

    return with_settings


def test_the_name_wins_option_by_option_and_within_a_table_key_by_key():
    toolchain = parse_toolchain("rknn:chip=rk3576,config=a=2").for_case(OF_CASE)
    assert toolchain.name == "rknn:chip=rk3576,config=a=2"
    wanted = {"target_platform": "rk3576", "quantized_algorithm": "mmse", "config": ("mean_values=[[1, 2, 3]]", "a=2")}
    assert toolchain.pinned == toolchain.at_version("2.3.0").pinned == wanted
    assert parse_toolchain(toolchain.spelt_out().name).pinned == wanted
    assert parse_toolchain("onnxruntime").for_case(OF_CASE).pinned == {}


def test_an_option_of_the_case_goes_when_the_name_switches_it_off_but_not_when_the_case_does():
    assert "quantized_algorithm" not in parse_toolchain("rknn:precision=float16").for_case(OF_CASE).pinned
    with pytest.raises(UsageError, match="quantized_algorithm has no effect with precision=float16"):
        parse_toolchain("rknn").for_case({"rknn": {**OF_CASE["rknn"], "precision": "float16"}})


def test_a_default_sweep_yields_to_the_case_and_one_that_was_asked_for_does_not():
    sides, tables = [parse_toolchain("v9.1")], {"tidl": {"tensor_bits": 16}}
    swept = variants_matching(sides, None, tables)
    assert [(it.name, it.sides[0].options["tensor_bits"]) for it in swept] == [
        ("add_data_convert_ops=0", 16),
        ("add_data_convert_ops=1", 16),
    ]
    assert {it.sides[0].options["tensor_bits"] for it in variants_matching(sides, "tensor_bits=8", tables)} == {8}


def test_two_cases_in_one_run_each_get_their_own_options(sdkdiff, tmp_path):
    for name, bits in (("coarse", 8), ("fine", 16), ("open", None)):
        save_network(tmp_path / "cases" / name / "model.onnx")
        options = f"[options.tidl-like]\ntensor_bits = {bits}\nadd_data_ops = 1" if bits else ""
        (tmp_path / "cases" / name / "case.toml").write_text(options)
    sdkdiff("matrix", "v9.2", "--cases", "cases", "--out", "run")
    runs = read_csv(tmp_path / "run/runs.csv").groupby("case")["precision"].agg(sorted).to_dict()
    assert runs == {"coarse": ["int8"], "fine": ["int16"], "open": ["int16", "int16", "int8", "int8"]}
    for command in ("rejudge", "merge"):
        assert sdkdiff(command, "run", "--out", command).returncode == 0
        assert len(read_csv(tmp_path / command / "runs.csv")) == 6


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[options.onnxruntime]\npython = '/bin/sh'", "python says what is run or loaded"),
        ("[options.onnxruntime]\nprovider = 'QNN'\nprovider_options.backend_path = 'x.so'", "run or loaded"),
        ("[options.onnxruntime]\noptimisatoin = 'all'", "Did you mean optimisation"),
        ("[options.onnxruntme]\nthreads = 2", "Did you mean onnxruntime?"),
        ("[options.'onnxruntime@1.32.0']\nthreads = 2", "which is no toolchain"),
    ],
)
def test_a_bad_table_leaves_its_case_not_compared(sdkdiff, case, table, message):
    done = sdkdiff("matrix", "onnxruntime", "--cases", case(table), env={"COLUMNS": "400"})
    assert (done.returncode, message in done.stdout) == (2, True), done.stdout


def test_a_table_for_no_toolchain_of_the_run_is_named(sdkdiff, case):
    done = sdkdiff("matrix", "onnxruntime", "--cases", case("[options.rknn]\nchip = 'rk3566'"))
    assert (done.returncode, "Not used: [options.rknn]" in done.stdout) == (0, True)


def test_an_archive_gives_no_sdk_a_path_or_free_text(case, tmp_path):
    case("[options.onnxruntime]\nsession_config.dump = 'elsewhere'")
    with zipfile.ZipFile(tmp_path / "theirs.zip", "w") as archive:
        for name in ("model.onnx", "case.toml"):
            archive.write(tmp_path / "net" / name, f"net/{name}")
    with pytest.raises(UsageError, match="session_config holds a path or free text"):
        load_case(str(tmp_path / "theirs.zip"))


def test_nested_values_are_the_same_in_a_name_a_file_and_a_case(tmp_path):
    nested = {"mean_values": [[1, 2.5, 3]], "config": {"op_target": {"a": "npu"}, "sparse_infer": True}}
    (tmp_path / "a.json").write_text(json.dumps(nested))
    (tmp_path / "a.yml").write_text("mean_values: [[1, 2.5, 3]]\nconfig:\n  op_target: {a: npu}\n  sparse_infer: true")
    toolchains = [
        parse_toolchain("rknn:mean_values=[[1, 2.5, 3]],config=op_target={'a': 'npu'}+sparse_infer=True"),
        *(parse_toolchain(f"rknn:options_file={tmp_path / name}") for name in ("a.json", "a.yml")),
        parse_toolchain("rknn").for_case({"rknn": nested}),
    ]
    items = ("mean_values=[[1, 2.5, 3]]", "op_target={'a': 'npu'}", "sparse_infer=True")
    assert [toolchain.pinned for toolchain in toolchains] == [{"config": items}] * 4


@pytest.mark.parametrize("text", [ZOO, CONVERTER], ids=["zoo", "rknn_convert"])
def test_rockchips_yaml_as_options_and_as_a_case(tmp_path, text):
    save_network(tmp_path / "net.onnx")
    save_pictures(tmp_path)
    (path := tmp_path / "model_config.yml").write_text(text)
    assert parse_toolchain(f"rknn:options_file={path}").pinned == MEANT
    loaded = load_case(str(path))
    assert parse_toolchain("rknn").for_case(loaded.options).pinned == MEANT
    pixels = loaded.calibration[0]["x"][0].T * 58 + [123.675, 116.28, 103.53]
    assert (len(loaded.calibration), loaded.notes) == (4, ())
    assert pixels == pytest.approx(np.rint(pixels), abs=1e-3)


def test_a_yaml_that_cuts_the_model_is_no_mere_options_file(tmp_path):
    (path := tmp_path / "model_config.yml").write_text(f"{CONVERTER}  subgraphs:\n    outputs: [second]\n")
    with pytest.raises(UsageError, match="Give the file to --cases"):
        parse_toolchain(f"rknn:options_file={path}")


def test_a_cut_keeps_the_nodes_between_its_tensors_and_the_order_given(case):
    model = load_case(case("[cut]\ninputs = 'rectified'\noutputs = ['scores', 'second']")).model
    assert (model.input_names, model.output_names) == (["rectified"], ["scores", "second"])
    assert [node.op_type for node in model.index.nodes] == ["Conv", "Sigmoid"]


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ({"cut_outputs": "scroes"}, "Did you mean scores"),
        ({"cut_outputs": "w1"}, "not one of its computed tensors"),
        ({"cut_outputs": ["first", "first"]}, "names first twice"),
        ({"cut_inputs": "second", "cut_outputs": "first"}, "still needs x"),
    ],
)
def test_a_cut_that_cannot_be_made_says_why(case, cut, message):
    with pytest.raises(UsageError, match=message):
        load_case(case(""), UserSettings.of(**cut))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    mean=st.lists(st.floats(0, 200), min_size=3, max_size=3),
    deviation=st.lists(st.floats(0.2, 255), min_size=3, max_size=3),
    dtype=st.sampled_from(["uint8", "float32"]),
    reverses=st.booleans(),
)
def test_pixels_come_back_through_built_in_preprocessing_as_they_went_in(mean, deviation, dtype, reverses):
    steps = preprocessing.BuiltIn(dtype, (0, 3, 1, 2), reverses, mean, deviation)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 4, 5, 3)).astype(dtype)
    sample = steps.to_model(pixels)
    red = 2 if reverses else 0
    assert sample[0, 0, 1, 2] == pytest.approx((float(pixels[0, 1, 2, red]) - mean[0]) / deviation[0], abs=1e-3)
    assert np.array_equal(steps.to_sdk(sample), pixels)


def test_a_part_gets_the_widened_tensors_that_it_has_under_its_own_names():
    wanted = {"output0-rs": "float16", "conv_1": "int16", "elsewhere": "float16"}
    found = _rknn_hybrid.in_a_part(wanted, ["output0", "conv", "x"], ["x", "conv", "output0_sw", "output0"])
    assert found == {"output0_sw": "float16", "output0": "float16"}


def test_samples_that_no_bytes_would_give_are_refused_and_not_rounded(sdkdiff, case):
    done = sdkdiff("matrix", "openvino:preprocess=type=uint8+scale=255", "--cases", case(""), env={"COLUMNS": "400"})
    assert (done.returncode, "no uint8 input gives the samples of x" in done.stdout) == (2, True)
