"""Conversion scripts in the manner of Rockchip's and Canaan's examples, on their real compilers."""

import json
import os
import zipfile

import numpy as np
import pytest

from tests.helpers import model_from_text, normal, save_model
from tests.record.support import EXACT, case_file, samples_in, save_network, save_pictures

pytestmark = pytest.mark.slow

A, B = "rknn@2.3.2", "rknn@2.5.0"
STARTS = """
import cv2, json, numpy as np, sys
from rknn.api import RKNN
rknn = RKNN(verbose=False)
"""
LOADS = """
mean, deviation = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
rknn.config(mean_values=[mean], std_values=[deviation], target_platform="rk3566"{config})
assert rknn.load_onnx(model="net.onnx"{load}) == 0
"""
BUILDS = "assert rknn.build(do_quantization={quantises}, dataset='./dataset.txt'{build}) == 0\n"
STEP_1 = "assert rknn.hybrid_quantization_step1(dataset='./dataset.txt'{step}) == 0\n"
EDITS = """
text = open("net.quantization.cfg").read()
open("net.quantization.cfg", "w").write(text.replace("layers: {{}}", "layers:\\n    second: float16  # by hand"))
"""
STEP_2 = "rknn = RKNN()\nassert rknn.hybrid_quantization_step2('net.model', 'net.data', 'net.quantization.cfg') == 0\n"
INFERS = """
assert rknn.export_rknn("net.rknn") == rknn.init_runtime() == 0
picture = cv2.resize(cv2.imread("photos/1.png"), (32, 24))[::-1].copy()
print("OUTPUTS", json.dumps([output.tolist() for output in rknn.inference(inputs=[{fed}])]))
rknn.release()
"""
FAULTY = """g (float[1,3,24,32] x) => (float[1,8,25,34] y) {
    padded = Pad (x, edges)
    pooled = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (padded)
    features = Conv <pads = [1, 1, 1, 1]> (pooled, secret_weights)
    y = Tanh (features)
}"""


def script(*parts, **gaps):
    blank = {"config": "", "load": "", "build": "", "step": "", "quantises": True, "fed": "picture[None]"}
    return (STARTS + "".join(parts)).format(**{**blank, **gaps})


def printed_outputs(stdout):
    return json.loads(next(line for line in stdout.splitlines() if line.startswith("OUTPUTS")).partition(" ")[2])


def outputs_of_b(folder):
    record = json.loads((folder / "results.jsonl").read_text())["runs"][1]
    with np.load(folder / record["outcome_file"]) as arrays:
        return [arrays[name].tolist() for name in arrays if name.startswith("actual/0/")]


@pytest.fixture(autouse=True)
def _project(tmp_path):
    save_network(tmp_path / "net.onnx")
    save_pictures(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        script(LOADS, BUILDS, INFERS),
        script(LOADS, BUILDS, INFERS, quantises=False, fed="picture.astype('f') + 0.3"),
        script(LOADS, BUILDS, INFERS, config=", quant_img_RGB2BGR=True, quantized_algorithm='mmse'"),
        script(LOADS, BUILDS, INFERS, load=", outputs=['second', 'rectified']"),
        script(
            LOADS,
            BUILDS,
            INFERS,
            load=", inputs=['x'], input_size_list=[[1, 3, 12, 16]], outputs=['scores']",
            fed="picture[None, :12, :16]",
        ),
        script(LOADS, BUILDS, INFERS, build=", auto_hybrid=True", config=", auto_hybrid_cos_thresh=0.99999"),
        script(LOADS, STEP_1, EDITS, STEP_2, INFERS),
        script(LOADS, STEP_1, STEP_2, INFERS, step=", custom_hybrid=[['rectified', 'scores']]"),
    ],
    ids=["plain", "float16", "bgr", "cut", "resized", "auto_hybrid", "hybrid", "ranges"],
)
def test_a_script_is_reproduced_and_b_gives_what_the_bare_sdk_does(record, bare, compare, tmp_path, text):
    done = record(text, on=A)
    assert (done.returncode, "Not re" in done.stderr, os.listdir(tmp_path / "cases")) == (0, False, ["net"])
    code, screen = compare(A, B, "--keep-tensors", "--strict")
    assert (code, f"A {EXACT}" in screen, "target_platform=rk3566" in screen) == (0, True, True), screen
    assert "rk3588" not in screen
    assert outputs_of_b(tmp_path / "run") == printed_outputs(bare("script.py", on=B))


def test_samples_are_what_the_float_model_takes(record, tmp_path):
    record(script(LOADS, BUILDS), on=A)
    samples = samples_in(tmp_path / "cases/net/calibration")
    pixels = samples[0]["x"][0].T * [58.395, 57.12, 57.375] + [123.675, 116.28, 103.53]
    assert (len(samples), samples[0]["x"].shape, samples[0]["x"].dtype) == (4, (1, 3, 24, 32), np.float32)
    assert pixels == pytest.approx(np.clip(np.rint(pixels), 0, 255), abs=1e-3)


def test_a_script_that_only_converts_signs_off_and_says_that_nothing_was_proved(record, compare):
    assert "its inputs are calibration samples" in record(script(LOADS, BUILDS), on=A).stderr
    code, screen = compare(A, B)
    assert (code, "your run got no outputs to hold it to" in screen) == (0, True)


def test_a_compiled_batch_is_samples_of_the_models_own_size(record, compare, tmp_path):
    record(script(LOADS, BUILDS, INFERS, build=", rknn_batch_size=2", fed="np.stack([picture, 255 - picture])"), on=A)
    assert [sample["x"].shape for sample in samples_in(tmp_path / "cases/net/inputs")] == [(1, 3, 24, 32)] * 2
    code, screen = compare(A, B)
    assert (code, EXACT in screen) == (0, True)


def test_the_two_steps_of_hybrid_quantisation_may_be_recorded_apart(record, compare, tmp_path):
    record(script(LOADS, STEP_1), on=A, name="step1.py")
    record(script(EDITS, STEP_2, INFERS), on=A, name="step2.py")
    assert os.listdir(tmp_path / "cases") == ["net"]
    assert case_file(tmp_path / "cases/net")["options"]["rknn"]["custom_quantize_layers"] == ["second"]
    assert EXACT in compare(A, B)[1]


def test_an_edited_scale_is_named_and_cannot_be_told(record, compare):
    edits = EDITS.replace("layers: {{}}", " min:\\n        -   0.0\\n")
    edits = edits.replace("layers:\\n    second: float16  # by hand", " min:\\n        -   -1.0\\n")
    done = record(script(LOADS, STEP_1, edits, STEP_2), on=A)
    assert "Not replayed: the edits under quantize_parameters" in done.stderr
    assert compare(A, B)[1].startswith("Cannot tell")


def test_a_second_step_on_the_first_steps_object_fails_on_b_as_the_script_does(record, compare, sdkdiff):
    text = script(LOADS, STEP_1, STEP_2.replace("rknn = RKNN()", ""), INFERS)
    assert [record(text, on=side).returncode for side in (B, A)] == [1, 0]
    code, screen = compare(A, B, cases="cases/net-2")
    assert (code, "The model already exists" in screen) == (1, True), screen
    assert "hybrid_on_one_object=0" in sdkdiff("explain", A, B, "cases/net-2", "--no-repair").stdout


@pytest.fixture
def faulty(tmp_path):
    model = model_from_text(
        FAULTY, secret_weights=normal(8, 3, 3, 3, scale=0.2), edges=np.array([0, 0, 0, 1, 0, 0, 1, 1])
    )
    save_model(model, tmp_path / "net.onnx")


@pytest.mark.usefixtures("faulty")
@pytest.mark.parametrize("dodges", [False, True])
def test_an_option_that_dodges_a_real_fault_dodges_it_in_compare(record, bare, compare, dodges):
    text = script(LOADS, BUILDS, INFERS, config=", disable_rules=['fuse_pad_into_avgpool']" * dodges)
    before = printed_outputs(record(text, on=A).stdout)
    after = bare("script.py", on=B)
    assert ("OUTPUTS" in after and np.allclose(printed_outputs(after), before, atol=0.2)) is dodges
    assert compare(A, B)[0] == (0 if dodges else 1)
    assert compare(A, f"{B}:disable_rules=")[0] == 1


@pytest.mark.usefixtures("faulty")
def test_a_recorded_fault_is_explained_repaired_reduced_and_bundled(record, compare, sdkdiff, tmp_path):
    config = ", custom_string='project-nightjar'"
    record(script(LOADS, STEP_1, STEP_2, INFERS, config=config, step=", custom_hybrid=[['pooled', 'features']]"), on=A)
    assert "fuse_pad_into_avgpool" in sdkdiff("explain", A, B, "cases/net").stdout
    for command, code in (("repair", 0), ("reduce", 1)):
        assert sdkdiff(command, A, B, "cases/net", "--out", command).returncode == 0
        assert case_file(tmp_path / command)["options"]["rknn"]["target_platform"] == "rk3566"
        assert compare(A, B, cases=command)[0] == code
    done = sdkdiff("bundle", A, B, "cases/net", "--out", "bug.zip")
    assert "It holds none of your weights, inputs or names." in done.stdout
    with zipfile.ZipFile(tmp_path / "bug.zip") as bundle:
        content = b"".join(map(bundle.read, bundle.namelist()))
    assert b"rk3566" in content
    assert [word for word in (b"nightjar", b"123.675", b"secret_weights", b"'features") if word in content] == []
    assert sdkdiff("replay", "bug.zip").returncode == 1


YAML = """
models:
    name: net
    platform: onnx
    model_file_path: ./net.onnx
    subgraphs:
      outputs: [second, rectified]
    quantize: true
    dataset: ./dataset.txt
    configs:
      target_platform: rk3566
      quantized_dtype: asymmetric_quantized-8
      mean_values: [123.675, 116.28, 103.53]
      std_values: [58.395, 57.12, 57.375]
      quant_img_RGB2BGR: false
"""


def test_rockchips_yaml_is_the_same_build_as_the_script(record, compare, tmp_path):
    record(script(LOADS, BUILDS, load=", outputs=['second', 'rectified']"), on=A)
    (tmp_path / "model_config.yml").write_text(YAML)
    found = []
    for cases in ("cases", "model_config.yml"):
        assert compare(A, B, "--keep-tensors", cases=cases)[0] == 0
        found.append(outputs_of_b(tmp_path / "run"))
    assert found[0] == found[1]


COMPILES = """
import nncase, numpy as np
options = nncase.CompileOptions()
options.target, options.preprocess, options.swapRB, options.input_type = "k230", True, True, "uint8"
options.input_shape, options.input_range, options.input_layout = [1, 24, 32, 3], [0, 1], "NHWC"
options.mean, options.std, options.dump_dir = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], "dump"
compiler = nncase.Compiler(options)
compiler.import_onnx(open("net.onnx", "rb").read(), nncase.ImportOptions())
ptq = nncase.PTQTensorOptions()
ptq.samples_count, ptq.calibrate_method = 3, "NoClip"
ptq.set_tensor_data([list(np.random.default_rng(0).integers(0, 256, (3, 1, 24, 32, 3), np.uint8))])
compiler.use_ptq(ptq)
compiler.compile()
open("net.kmodel", "wb").write(compiler.gencode_tobytes())
"""
SIMULATES = """
import nncase, numpy as np
simulator, kmodel = nncase.Simulator(), open("net.kmodel", "rb").read()
simulator.load_model(kmodel)
picture = np.random.default_rng(1).integers(0, 256, (1, 24, 32, 3), np.uint8)
simulator.set_input_tensor(0, nncase.RuntimeTensor.from_numpy(picture))
simulator.run()
"""


def test_nncase_with_its_preprocessing_and_a_second_script_that_simulates(record, compare, tmp_path):
    a, b = "nncase@2.4.0", "nncase@2.11.0"
    assert "Not recorded: a .kmodel" not in record(COMPILES, on=a, name="to_kmodel.py").stderr
    assert (
        "to_kmodel: nncase 2.4.0, 1 call; 3 calibration samples" in record(SIMULATES, on=a, name="simulate.py").stderr
    )
    code, screen = compare(a, b)
    assert (code, f"A {EXACT}" in screen) == (0, True), screen
    runs = json.loads((tmp_path / "run/results.jsonl").read_text())["runs"]
    assert [run["verdict"]["status"] for run in runs] == ["pass", "pass"]
