"""Scripts that give a `.tflite` file to a vendor's importer."""

import os

import pytest

from benchmarks.recording import python_of
from tests.record.support import EXACT, case_file, save_network, save_pictures
from tests.toolchains.tflite_models import chain_tflite

pytestmark = pytest.mark.slow

PICTURES = """
import numpy as np
pictures = np.random.default_rng(0).integers(0, 256, (3, 1, 16, 16, 3), np.uint8)
"""
RKNN = """
from rknn.api import RKNN
rknn = RKNN()
rknn.config(mean_values=[[0, 10, 20]], std_values=[[255, 250, 245]], target_platform="rk3566")
assert rknn.load_tflite(model="net.tflite") == rknn.build(do_quantization={quantises}, dataset="dataset.txt") == 0
rknn.init_runtime()
rknn.inference(inputs=[pictures[0] if {quantises} else pictures[0].view(np.int8)])
"""
NNCASE = """
import nncase
options = nncase.CompileOptions()
options.target, options.preprocess, options.input_type, options.input_range = "k230", True, "uint8", [0, 1]
options.input_layout, options.output_layout, options.input_shape = "{layout}", "{layout}", {shape}
pictures = np.ascontiguousarray(pictures.reshape(3, *options.input_shape))
compiler, ptq = nncase.Compiler(options), nncase.PTQTensorOptions()
compiler.import_tflite(open("net.tflite", "rb").read(), nncase.ImportOptions())
ptq.samples_count = 3
ptq.set_tensor_data([list(pictures)])
compiler.use_ptq(ptq)
compiler.compile()
simulator, kmodel = nncase.Simulator(), compiler.gencode_tobytes()
simulator.load_model(kmodel)
simulator.set_input_tensor(0, nncase.RuntimeTensor.from_numpy(pictures[0]))
simulator.run()
"""
ACUITY = """
from acuitylib.interface.importer import OnnxLoader, TFLiteLoader
from acuitylib.interface.inference import Inference
from acuitylib.interface.quantization import Quantization
from acuitylib.interface.exporter import OvxlibExporter
network, samples = {load}, [np.resize(picture / np.float32(255), {shape}) for picture in pictures]
generate = lambda: ({{"{name}": x}} for x in samples)
Quantization(network).quantize(input_generator_func=generate, iterations=2, qtype="int8")
session = Inference(network)
session.build_session()
session.run_session([samples[1]])
OvxlibExporter(network).export("exported/net")
"""


def signs_off(compare, toolchain, **how):
    code, screen = compare(toolchain, toolchain, **how)
    assert (code, EXACT in screen) == (0, True), screen


@pytest.mark.parametrize("quantised", [False, True])
def test_rknns_load_tflite_is_reproduced(record, compare, tmp_path, quantised):
    (tmp_path / "net.tflite").write_bytes(chain_tflite(2, quantised=quantised))
    save_pictures(tmp_path)
    assert python_of("rknn@2.3.2", "tflite") != python_of("rknn@2.3.2")
    done = record(PICTURES + RKNN.format(quantises=not quantised), on="rknn@2.3.2", form="tflite")
    assert (done.returncode, "Not re" in done.stderr, os.listdir(tmp_path / "cases")) == (0, False, ["net"]), (
        done.stderr
    )
    signs_off(compare, "rknn@2.3.2")


@pytest.mark.parametrize(("layout", "shape"), [("NHWC", [1, 16, 16, 3]), ("NCHW", [1, 3, 16, 16])])
def test_nncases_import_tflite_is_reproduced(record, compare, tmp_path, layout, shape):
    (tmp_path / "net.tflite").write_bytes(chain_tflite(2, quantised=False))
    done = record(PICTURES + NNCASE.format(layout=layout, shape=shape), on="nncase")
    assert (done.returncode, "Not re" in done.stderr) == (0, False), done.stderr
    signs_off(compare, "nncase")


@pytest.mark.parametrize(
    ("load", "name", "shape"),
    [
        ("TFLiteLoader('net.tflite').load()", "secret/picture", (1, 16, 16, 3)),
        (
            "OnnxLoader('net.onnx').load(inputs=['x'], input_size_list=[[1, 3, 24, 32]], outputs=['scores'])",
            "x",
            (1, 3, 24, 32),
        ),
    ],
    ids=["tflite", "onnx"],
)
def test_acuitylites_inference_and_export_are_a_case_each(record, compare, tmp_path, load, name, shape):
    (tmp_path / "net.tflite").write_bytes(chain_tflite(2, quantised=False))
    save_network(tmp_path / "net.onnx")
    done = record(PICTURES + ACUITY.format(load=load, name=name, shape=shape), on="acuity")
    assert (done.returncode, "Not re" in done.stderr) == (0, False), done.stderr
    options = [case_file(tmp_path / "cases" / each)["options"]["acuity"] for each in ("net", "net-2")]
    assert [(each.get("inference"), each["qtype"]) for each in options] == [("host", "int8"), (None, "int8")]
    assert len(os.listdir(tmp_path / "cases/net/calibration")) == 2
    signs_off(compare, "acuity", cases="cases/net")
