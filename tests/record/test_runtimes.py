"""Scripts for onnxruntime, its providers, OpenVINO and LiteRT, each in its own environment."""

import os

import numpy as np
import onnx
import pytest

from tests.helpers import model_from_text, normal, save_model
from tests.record.support import EXACT, NEW, OLD, case_file, samples_in, save_network
from tests.toolchains.samples import STAND_INS
from tests.toolchains.tflite_models import conv_tflite
from tests.toolchains.vendor_sdks import install_tidl

FRAMES = """
import numpy as np
frames = np.random.default_rng(0).normal(size=(6, 1, 3, 24, 32)).astype("f")
"""
QUANTISES = """
import onnxruntime
from onnxruntime.quantization import *
class Reader(CalibrationDataReader):
    unread = iter(frames[:4])
    def get_next(self):
        return next(({"x": frame} for frame in self.unread), None)
quantize_static("net.onnx", "small.onnx", Reader(), per_channel=True, activation_type=QuantType.QUInt8)
"""
RUNS_QUANTISED = "import onnxruntime\nonnxruntime.InferenceSession('small.onnx').run(None, {'x': frames[5]})"


@pytest.fixture(autouse=True)
def _network(tmp_path):
    save_network(tmp_path / "net.onnx")


def test_a_sessions_options_are_the_cases(record, compare, tmp_path):
    script = """
import onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.intra_op_num_threads, options.execution_mode = 2, ort.ExecutionMode.ORT_PARALLEL
options.add_session_config_entry("session.set_denormal_as_zero", "1")
model = open("net.onnx", "rb").read()
session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], disabled_optimizers=["ConstantFolding"])
session.run(["y"], input_feed={"x": frames[0].tolist()})
"""
    record(FRAMES + script, on=OLD, name="app.py")
    assert case_file(tmp_path / "cases/app")["options"]["onnxruntime"] == {
        "optimization": "basic",
        "threads": 2,
        "disabled_optimizers": ["ConstantFolding"],
        "session_config": {"session.set_denormal_as_zero": "1"},
        "session_options": {"execution_mode": "ORT_PARALLEL"},
    }
    code, screen = compare(OLD, NEW)
    assert (code, EXACT in screen) == (0, True)


def test_every_way_of_running_is_kept_with_the_values_of_that_call(record, compare, tmp_path):
    script = """
import onnxruntime as ort
session = ort.InferenceSession("net.onnx")
binding, buffer = session.io_binding(), frames[0].copy()
binding.bind_input("x", "cpu", 0, np.float32, buffer.shape, buffer.ctypes.data)
binding.bind_output("y")
session.run_with_iobinding(binding)
buffer[:] = frames[1]
session.run_with_iobinding(binding)
binding.bind_cpu_input("x", frames[2])
session.run_with_iobinding(binding)
binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(frames[3]))
session.run_with_iobinding(binding)
session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(frames[4])})
session.run(None, {"x": ort.OrtValue.ortvalue_from_numpy(frames[5])})
"""
    record(FRAMES + script, on=OLD)
    frames = np.random.default_rng(0).normal(size=(6, 1, 3, 24, 32)).astype("f")
    assert np.array_equal([sample["x"] for sample in samples_in(tmp_path / "cases/net/inputs")], frames)
    assert len(os.listdir(tmp_path / "cases/net/recorded")) == 6
    assert EXACT in compare(OLD, NEW)[1]


def test_a_model_is_kept_with_its_external_data_though_the_script_deletes_both(record, compare, tmp_path):
    onnx.save(onnx.load(tmp_path / "net.onnx"), tmp_path / "split.onnx", save_as_external_data=True, location="w.bin")
    script = """
import onnxruntime, os
session = onnxruntime.InferenceSession("split.onnx")
os.remove("split.onnx"), os.remove("w.bin")
session.run(None, {"x": frames[0]})
"""
    record(FRAMES + script, on=OLD)
    assert EXACT in compare(OLD, NEW)[1]


def test_sequences_and_text_are_kept(record, compare, tmp_path):
    graph = """g (seq(float[2]) parts, string[2] words) => (float[4] y, string[2] same) {
        y = ConcatFromSequence <axis = 0> (parts)
        same = Identity (words)
    }"""
    save_model(model_from_text(graph), tmp_path / "odd.onnx")
    feed = "{'parts': [np.ones(2, 'f'), np.zeros(2, 'f')], 'words': np.array(['a', 'é'], object)}"
    record(f"{FRAMES}import onnxruntime\nonnxruntime.InferenceSession('odd.onnx').run(None, {feed})", on=OLD)
    assert EXACT in compare(OLD, NEW)[1]


@pytest.mark.slow
@pytest.mark.parametrize("scripts", [[QUANTISES + RUNS_QUANTISED], [QUANTISES, RUNS_QUANTISED]], ids=["one", "two"])
def test_each_release_quantises_with_its_own_quantize_static(record, compare, tmp_path, scripts):
    for number, script in enumerate(scripts):
        record(FRAMES + script, on=f"{OLD}:quantize=int8", name=f"step{number}.py")
    folder = tmp_path / "cases/net"
    assert os.listdir(folder.parent) == ["net"]
    assert (folder / "model.onnx").read_bytes() == (tmp_path / "net.onnx").read_bytes()
    assert [len(os.listdir(folder / part)) for part in ("calibration", "inputs")] == [4, 1]
    arguments = {"per_channel": True, "activation_type": "QUInt8", "weight_type": "QInt8"}
    assert case_file(folder)["options"]["onnxruntime"]["quantize_static"] == arguments
    code, screen = compare(OLD, NEW)
    assert (code, EXACT in screen) == (0, True)


def test_a_model_that_was_quantised_dynamically_is_the_case_and_has_its_source(record, compare, tmp_path):
    quantises = """
from onnxruntime.quantization import *
quantize_dynamic("net.onnx", "small.onnx", weight_type=QuantType.QUInt8)
"""
    assert "Not replayed: quantize_dynamic" in record(FRAMES + quantises + RUNS_QUANTISED).stderr
    assert (tmp_path / "cases/small/source.onnx").read_bytes() == (tmp_path / "net.onnx").read_bytes()
    code, screen = compare(OLD, NEW)
    assert (code, EXACT in screen, "Not replayed, for small" in screen) == (0, True, True)


@pytest.mark.slow
def test_qualcomms_provider_gives_a_case_for_qnn(record, compare, tmp_path):
    record(FRAMES + QUANTISES, name="quantise.py")
    script = """
import onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
options, devices = ort.SessionOptions(), [it for it in ort.get_ep_devices() if it.ep_name == qnn.get_ep_name()]
options.add_provider_for_devices(devices[:1], {"backend_path": qnn.get_qnn_htp_path(), "htp_arch": "73"})
ort.InferenceSession("small.onnx", options).run(None, {"x": frames[5]})
"""
    record(FRAMES + script, on="qnn@2.7.0")
    assert case_file(tmp_path / "cases/small")["options"]["qnn"]["htp_arch"] == "73"
    code, screen = compare("qnn@2.3.0", "qnn@2.7.0", cases="cases/small")
    assert (code, f"B {EXACT}" in screen) == (0, True)


@pytest.mark.slow
def test_tis_two_phases_are_one_case(record, compare, tmp_path):
    script = """
import onnxruntime as ort, os, sys
compiles = sys.argv[1] == "-c"
os.makedirs("artifacts", exist_ok=True)
delegate = {"tidl_tools_path": os.environ["TIDL_TOOLS_PATH"], "artifacts_folder": "artifacts", "tensor_bits": 16,
    "deny_list": "Sigmoid, Reshape", "advanced_options:calibration_frames": 3,
    "advanced_options:params_16bit_names_list": ""}
options = ort.SessionOptions()
for side in ("input", "output"):
    options.add_session_config_entry(f"session.disable_{side}_validation", "1")
providers = ["TIDLCompilationProvider" if compiles else "TIDLExecutionProvider", "CPUExecutionProvider"]
session = ort.InferenceSession("net.onnx", providers=providers, provider_options=[delegate, {}], sess_options=options)
for frame in frames[:3] if compiles else frames[3:5]:
    session.run(["y"], {"x": frame})
"""
    a, b = install_tidl(tmp_path), install_tidl(tmp_path, "11_00_08_00")
    tools = str(tmp_path / "10_01_00_04")
    paths = {"PYTHONPATH": str(STAND_INS / "tidl"), "TIDL_TOOLS_PATH": tools, "LD_LIBRARY_PATH": tools}
    for phase in ("-c", "-i"):
        done = record(FRAMES + script, phase, env={**paths, "SOC": "am68a", "TIDL_RT_ONNX_VARDIM": "1"})
        assert done.returncode == 0, done.stderr
    assert "net: tidl 10.1.0.4, 2 calls; 3 calibration samples" in done.stderr
    code, screen = compare(a, b)
    assert (code, f"A {EXACT}" in screen) == (0, True)
    # The emulation takes the same options, and sweeps only those that the script leaves open.
    code, screen = compare("v8.6", "v10.1")
    runs = (tmp_path / "run/runs.csv").read_text()
    assert ("int16" in runs, "int8" in runs, "add_data_convert_ops=1" in runs) == (True, False, True)


OPENVINO = {
    "call": "core.compile_model('net.onnx', 'CPU', {'INFERENCE_PRECISION_HINT': ov.Type.f32})(frames[0])",
    "request": """
request = ov.compile_model(core.read_model("net.onnx"), config={"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
request.infer({"x": frames[0]})
request.start_async([frames[1]]), request.wait()
""",
    "queue": """
queue = ov.AsyncInferQueue(core.compile_model(core.read_model("net.onnx"), "CPU"), 2)
for frame in frames:
    queue.start_async(frame)
queue.wait_all()
""",
    "ir": """
ov.save_model(core.read_model("net.onnx"), "net.xml")
core.compile_model(core.read_model("net.xml"), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(frames[0])
""",
    "preprocessing": """
processor = ov.preprocess.PrePostProcessor(core.read_model("net.onnx"))
processor.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
processor.input().model().set_layout(ov.Layout("NCHW"))
processor.input().preprocess().convert_element_type(ov.Type.f32).reverse_channels().mean([99, 120, 130]).scale(58.0)
core.compile_model(processor.build(), "CPU")(np.random.default_rng(0).integers(0, 256, (1, 24, 32, 3), np.uint8))
""",
}


@pytest.mark.slow
@pytest.mark.parametrize(("way", "calls"), [("call", 1), ("request", 2), ("queue", 6), ("ir", 1), ("preprocessing", 1)])
def test_openvino(record, compare, tmp_path, way, calls):
    a, b = ("openvino@2024.6.0", "openvino@2026.5.1")[:: -1 if way in ("queue", "ir") else 1]
    done = record(f"{FRAMES}import openvino as ov\ncore = ov.Core()\n{OPENVINO[way]}", on=a)
    assert (done.returncode, "Not re" in done.stderr) == (0, False), done.stderr
    assert (os.listdir(tmp_path / "cases"), len(os.listdir(tmp_path / "cases/net/recorded"))) == (["net"], calls)
    code, screen = compare(a, b)
    assert (code, f"A {EXACT}" in screen) == (0, True), screen


@pytest.mark.parametrize("steps", [None, (0.05, 0.02, 0.1)], ids=["float", "int8"])
def test_litert(record, compare, tmp_path, steps):
    (tmp_path / "conv.tflite").write_bytes(conv_tflite(normal(4, 3, 3, 3, scale=0.3), normal(4), 24, 32, steps=steps))
    script = """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(model_path="conv.tflite", num_threads=2)
interpreter.allocate_tensors()
(port,) = interpreter.get_input_details()
for frame in frames[:3]:
    interpreter.tensor(port["index"])()[:] = 20 * frame.transpose(0, 2, 3, 1)
    interpreter.invoke()
"""
    assert "conv: litert 1.2.0, 3 calls" in record(FRAMES + script, on="litert@1.2.0").stderr
    code, screen = compare("litert@1.2.0", "litert@2.4.1")
    assert (code, f"A {EXACT}" in screen) == (0, True), screen
