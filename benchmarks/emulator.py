"""The emulator's time per 224x224 inference at 8 bits, as a multiple of onnxruntime's in float. One thread each."""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import time
from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._emulator.driver import compile_job
from sdkdiff._graph.model import Model
from tests.emulator.jobs import job_for

TOOLCHAIN = "v10.1:tensor_bits=8,add_data_ops=0"
"""The one version whose table takes every layer of both networks."""
_ROUNDS = 15
_IMAGE = (1, 3, 224, 224)


class _Builder:
    """A classifier with seeded weights, with BatchNormalization already folded, as exporters leave it."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._graph = onnx.GraphProto(name="classifier")
        self._channels = {"image": 3}

    def node(self, op_type: str, *inputs: str, **attributes: object) -> str:
        output = f"t{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op_type, inputs, [output], **attributes))
        self._channels[output] = self._channels[inputs[0]]
        return output

    def constant(self, values: np.ndarray | float) -> str:
        name = f"w{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def conv(self, source: str, channels: int, kernel: int, stride: int = 1, group: int = 1) -> str:
        shape = (channels, self._channels[source] // group, kernel, kernel)
        output = self.node(
            "Conv", source, *self._weights(shape), strides=[stride] * 2, pads=[kernel // 2] * 4, group=group
        )
        self._channels[output] = channels
        return output

    def relu6(self, source: str) -> str:
        return self.node("Clip", source, self.constant(0), self.constant(6))

    def finish(self, features: str) -> Model:
        flat = self.node("Flatten", self.node("GlobalAveragePool", features))
        logits = self.node("Gemm", flat, *self._weights((1000, self._channels[flat])), transB=1)
        self._graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, _IMAGE))
        self._graph.output.append(helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, (1, 1000)))
        return Model.from_proto(
            helper.make_model(self._graph, ir_version=7, opset_imports=[helper.make_opsetid("", 11)])
        )

    def _weights(self, shape: tuple[int, ...]) -> tuple[str, str]:
        deviation = np.sqrt(1.5 / np.prod(shape[1:]))
        normal = self._random.normal
        return self.constant(normal(0, deviation, shape)), self.constant(normal(0, 0.05, shape[0]))


def resnet18() -> Model:
    net = _Builder()
    x = net.node("Relu", net.conv("image", 64, 7, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels in (64, 128, 256, 512):
        for stride in (1 if channels == 64 else 2, 1):
            branch = net.conv(net.node("Relu", net.conv(x, channels, 3, stride)), channels, 3)
            x = net.node("Relu", net.node("Add", branch, x if stride == 1 else net.conv(x, channels, 1, stride)))
    return net.finish(x)


def mobilenet_v2() -> Model:
    net = _Builder()
    x, width = net.relu6(net.conv("image", 32, 3, 2)), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, channels, blocks, stride in stages:
        for block in range(blocks):
            hidden = width * expansion
            y = net.relu6(net.conv(x, hidden, 1)) if expansion > 1 else x
            y = net.conv(net.relu6(net.conv(y, hidden, 3, 1 if block else stride, hidden)), channels, 1)
            x, width = net.node("Add", x, y) if block else y, channels
    return net.finish(net.relu6(net.conv(x, 1280, 1)))


def measure(name: str, model: Model, target: int) -> str:
    random = np.random.default_rng(1)
    samples = tuple({"image": random.standard_normal(_IMAGE, np.float32)} for _ in range(2))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.to_bytes(), options, providers=["CPUExecutionProvider"])
    job = job_for(TOOLCHAIN, Case(name, model, samples))
    started = time.process_time()
    network = compile_job(job)
    compiling = time.process_time() - started
    assert all(core == "DSP" for core, _ in job.placement.values()), "part of the network is not emulated"
    # In turns, so that a busy machine slows both alike.
    rounds = [
        (_seconds(lambda: network.run(samples[0])), _seconds(lambda: session.run(None, samples[0])))
        for _ in range(_ROUNDS)
    ]
    emulated, floating = np.median(rounds, axis=0)
    return (
        f"{name}: emulator {emulated * 1000:.1f} ms, onnxruntime {floating * 1000:.1f} ms, "
        f"{emulated / floating:.1f} times (target {target}); compiling took {compiling:.1f} s"
    )


def _seconds(action: Callable[[], object]) -> float:
    started = time.process_time()
    action()
    return time.process_time() - started


if __name__ == "__main__":
    print(f"Median CPU time of {_ROUNDS} inferences on {TOOLCHAIN} (emulated) and fully optimised onnxruntime")
    print(measure("ResNet-18", resnet18(), target=5))
    print(measure("MobileNetV2", mobilenet_v2(), target=12))
