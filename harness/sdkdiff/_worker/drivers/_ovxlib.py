"""Building the C that acuitylite exports, running it in the OpenVX simulator of its wheel, and reading the log."""

import glob
import os
import re
import shutil
import sys
import tarfile
import tempfile
from typing import Any, Dict, List, Optional, Sequence, Set

import numpy as np

from ..job import Job, JobEnded
from . import _npu

_MAIN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_ovxlib_main.c")
_IN_ARCHIVE = "vsi_sdk/prebuilt-sdk/x86_64_linux"
_LOG = "simulator.log"
_VARIABLES = {
    # Without a size, the simulator clears 4 GB for every run.
    "VSIMULATOR_CONTIGUOUS_SIZE": "0x10000000",
    # These print each operation's engine and predicted cycles.
    "VIV_VX_DEBUG_LEVEL": "1",
    "CNN_PERF": "1",
    "NN_EXT_SHOW_PERF": "1",
}
_UNKNOWN_CHIP = "not found GPU configuration"
_CYCLES = re.compile(r"^CycleCount: (\d+)", re.MULTILINE)
_COMPLAINT = re.compile(r"^(?:E \[[^\]]*\]|failed: ) *(.+)", re.MULTILINE)
_REFUSAL = re.compile(r"not support|unsupport", re.IGNORECASE)
_OPERATION = re.compile(
    r"^layer.id: *\d+ layer.name:(.+?) operation\[.*target:VXNNE_OPERATION_TARGET_(\w+)", re.MULTILINE
)
_CPU = "SW"
_DECORATION = re.compile(r"^com\.vivantecorp\.extension\.(\w+\.)?|^Tensor|(Layer|Operation)\d*$|_(sw|internal)$|[_ ]")
_ACTIVATIONS = "Abs Clip Elu Erf Exp HardSigmoid HardSwish LeakyRelu Log Neg Relu Sigmoid Sin Softplus Sqrt Tanh"
_ACTIVATIONS += " HARD_SWISH LEAKY_RELU LOGISTIC RELU6 RSQRT"
_PRODUCTS = "Gemm MatMul QLinearMatMul BATCH_MATMUL FULLY_CONNECTED"
_CONVOLUTIONS = "Conv QLinearConv CONV_2D DEPTHWISE_CONV_2D"
# The kinds that are not spelt as their ONNX operator, as acuitylite 6.57.1 logs them for models of single nodes.
_OPERATORS = {
    "activation": _ACTIVATIONS,
    "convolution": _CONVOLUTIONS,
    "convolutionrelupooling": _CONVOLUTIONS,
    "deconvolution": "ConvTranspose TRANSPOSE_CONV",
    "depthwiseconv": _CONVOLUTIONS,
    "fullyconnected": _PRODUCTS,
    "fullyconnectedrelu": _PRODUCTS,
    "l2normalize": "LpNormalization",
    "leakyrelu": "Abs LeakyRelu",
    "lut": _ACTIVATIONS,
    "matrixmul": _PRODUCTS,
    "maximum": "Max MAXIMUM",
    "maxpooling": "GlobalMaxPool MaxPool MAX_POOL_2D",
    "minimum": "Min MINIMUM",
    "normalization": "LRN",
    "pooling": "AveragePool GlobalAveragePool AVERAGE_POOL_2D MEAN",
    "relationalops": "Equal Greater GreaterOrEqual Less LessOrEqual",
    "reorg": "DepthToSpace SpaceToDepth DEPTH_TO_SPACE SPACE_TO_DEPTH",
    "rounding": "Ceil Floor Round",
    "scale": "Resize Upsample RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    "softmax2": "Softmax",
    "strideslice": "Slice STRIDED_SLICE",
}
_ADDED_BY_THE_EXPORTER = ("copy", "transpose")


def simulator_folder(package: str, scratch: str) -> str:
    """Unpacked once: into the environment, or into `scratch` where that is read-only, as in a container.

    The HAL headers are marked confidential, and nothing here needs them.
    """
    parent = sys.prefix if os.access(sys.prefix, os.W_OK) else scratch
    folder = os.path.join(parent, "vsi_sdk")
    if not os.path.isdir(folder):
        with tempfile.TemporaryDirectory(dir=parent) as unpacked:
            with tarfile.open(os.path.join(package, "vsi_sdk.tar.gz")) as archive:
                wanted = (each for each in archive if _IN_ARCHIVE in each.name and "/HAL" not in each.name)
                archive.extractall(unpacked, wanted)
            try:
                os.rename(os.path.join(unpacked, _IN_ARCHIVE), folder)
            except OSError:
                if not os.path.isdir(folder):  # Otherwise another worker was first.
                    raise
    return folder


def build(job: Job, sdk: str, exported: str) -> str:
    """The program's path."""
    if not shutil.which("gcc"):
        job.give_up("the simulator needs gcc (Debian's build-essential). Install it, or use inference=host")
    program, headers, libraries = (
        os.path.join(job.folder, "net"),
        os.path.join(sdk, "include"),
        os.path.join(sdk, "lib"),
    )
    command = ["gcc", "-w", "-o", program, "-I", exported, "-I", headers, "-I", os.path.join(headers, "ovxlib"), _MAIN]
    command += glob.glob(os.path.join(glob.escape(exported), "vnn_net*.c"))
    code, printed = job.capture(
        [*command, "-L", libraries, "-Wl,-rpath-link," + libraries, "-lovxlib", "-lOpenVX", "-lm"]
    )
    if code:
        job.fail("the exported C does not compile: " + "".join(re.findall(r"error: (.*)", printed)[:1]))
    return program


def simulate(job: Job, sdk: str, program: str, weights: str, samples: Sequence[Sequence[Any]]) -> str:
    """Returns the log. An 8-bit array holds codes, which go in as they are; the graph quantises any other."""
    for number, sample in enumerate(samples):
        for position, array in enumerate(sample):
            suffix = "f32" if array.dtype == np.float32 else "raw"
            array.tofile("in{}_{}.{}".format(number, position, suffix))
    variables = {**_VARIABLES, **os.environ, "VSIMULATOR_CONFIG": job.options["target"], "VIVANTE_SDK_DIR": sdk}
    variables["LD_LIBRARY_PATH"] = os.path.join(sdk, "lib")
    try:
        with open(_LOG, "wb") as file:
            code = job.call([program, weights, str(len(samples))], env=variables, stdout=file, stderr=file)
    except JobEnded:
        sys.stderr.write(_npu.read_log(_LOG))
        raise
    log = _npu.read_log(_LOG)
    if _UNKNOWN_CHIP in log:
        job.give_up("this release's simulator has no target {}, and would take another".format(job.options["target"]))
    if code:
        sys.stderr.write(log)
        complaints = _COMPLAINT.findall(log) or ["the simulator exited with {}".format(code)]
        (job.refuse if any(map(_REFUSAL.search, complaints)) else job.fail)(" ".join(complaints[0].split()))
    return log


def read_output(number: int, position: int, codes: Optional[str]) -> Any:
    """As floats, or else as the codes of an 8-bit type."""
    stem = "out{}_{}.".format(number, position)
    shape = np.fromfile(stem + "shape", np.int64)
    if codes and os.path.getsize(stem + "raw") == shape.prod():
        return np.fromfile(stem + "raw", codes).reshape(shape)
    return np.fromfile(stem + "f32", np.float32).reshape(shape)


def cycles(log: str) -> int:
    """The architecture model's prediction, which covers the NN and TP engines and not the shader."""
    return sum(map(int, _CYCLES.findall(log)))


def on_the_cpu(log: str) -> List[str]:
    return sorted({layer for layer, engine in _OPERATION.findall(log) if engine == _CPU})


def nodes_on_the_cpu(nodes: List[Dict[str, Any]], log: str) -> List[str]:
    """By name, all those of a kind that ran there: the log names the kind of each layer, and never a node.

    A layer of no node's kind does part of another's work, so it is put down to those that have no layer of their own.
    """

    def nodes_of(layer: str) -> Set[str]:
        operators = _OPERATORS.get(_kind(layer), _kind(layer)).lower().split()
        return {node["name"] for node in nodes if node["op_type"].lower() in operators and not node["constant"]}

    layers = {layer for layer, _ in _OPERATION.findall(log)}
    without_a_layer = {node["name"] for node in nodes}.difference(*map(nodes_of, layers))
    found: Set[str] = set()
    for layer in on_the_cpu(log):
        found |= nodes_of(layer) or (set() if _kind(layer) in _ADDED_BY_THE_EXPORTER else without_a_layer)
    return sorted(found)


def _kind(layer: str) -> str:
    return _DECORATION.sub("", layer).lower()
