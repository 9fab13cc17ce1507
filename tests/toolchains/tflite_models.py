"""Real `.tflite` files, written with the schema that LiteRT's wheel ships."""

import functools
import importlib.util

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain


@functools.cache
def _schema():
    toolchain = parse_toolchain("litert")
    with Runner() as runner:
        runner.prepare(toolchain)
    (path,) = Environment.of(toolchain.profile).folder.glob("lib/*/site-packages/ai_edge_litert/schema_py_generated.py")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("tflite_schema", path))
    module.__spec__.loader.exec_module(module)
    return module


class Network:
    """Operators one after another. An operand is an earlier result, or an array for a constant."""

    def __init__(self):
        self._schema = schema = _schema()
        self._graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self._model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self._graph], buffers=[schema.BufferT()])

    def tensor(self, name, shape, dtype=np.float32, scale=None, zero=0, axis=0):
        schema, scales = self._schema, np.atleast_1d(scale or 1).tolist() if np.ndim(scale) == 0 else list(scale)
        steps = schema.QuantizationParametersT(scale=scales, zeroPoint=[zero] * len(scales), quantizedDimension=axis)
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        self._graph.tensors.append(schema.TensorT(name=name, shape=list(shape), type=kind))
        self._graph.tensors[-1].quantization = None if scale is None else steps
        return len(self._graph.tensors) - 1

    def input(self, *description, **quantisation):
        self._graph.inputs.append(self.tensor(*description, **quantisation))
        return self._graph.inputs[-1]

    def constant(self, array, name="", **quantisation):
        at = self.tensor(name or f"constant{len(self._graph.tensors)}", array.shape, array.dtype, **quantisation)
        self._graph.tensors[at].buffer = len(self._model.buffers)
        self._model.buffers.append(self._schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return at

    def add(self, kind, operands, results, table="", version=1, **options):
        """Returns its first result."""
        schema, code = self._schema, getattr(self._schema.BuiltinOperator, kind, self._schema.BuiltinOperator.CUSTOM)
        inputs = [each if isinstance(each, int) else self.constant(each) for each in operands]
        operator = schema.OperatorT(opcodeIndex=len(self._model.operatorCodes), inputs=inputs, outputs=results)
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        old = min(code, 127)
        self._model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=old, builtinCode=code, version=version)
        )
        if code == schema.BuiltinOperator.CUSTOM:
            self._model.operatorCodes[-1].customCode, operator.customOptions = kind, list(flexbuffers.Dumps(options))
        self._graph.operators.append(operator)
        return results[0]

    def file(self, *outputs):
        self._graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def conv_tflite(weights, bias, height, width, *, steps=None):
    """One unpadded NHWC convolution, from weights in ONNX's order. `steps` (input, weights, output) makes it int8."""
    net, (outputs, inputs, *kernel) = Network(), weights.shape
    weights, dtype, scales = weights.transpose(0, 2, 3, 1), np.float32, [None] * 4
    if steps:
        dtype, scales = np.int8, [steps[0], steps[1], steps[0] * steps[1], steps[2]]
        weights, bias = np.rint(weights / scales[1]).astype(np.int8), np.rint(bias / scales[2]).astype(np.int32)
    x = net.input("serving_default_input:0", (1, height, width, inputs), dtype, scales[0])
    operands = [x, net.constant(weights, "weights", scale=scales[1]), net.constant(bias, "bias", scale=scales[2])]
    y = net.tensor(
        "StatefulPartitionedCall:0", (1, height - kernel[0] + 1, width - kernel[1] + 1, outputs), dtype, scales[3]
    )
    return net.file(net.add("CONV_2D", operands, [y], "Conv2D", 3 if steps else 1, padding=1, strideW=1, strideH=1))


def chain_tflite(layers, *, quantised, seed=0, suffix=""):
    """Convolutions with fused Relus on a 16x16 picture. Layer n is `secret/layer{n}`, and has 8 + n channels."""
    net, random, channels = Network(), np.random.default_rng(seed), 3
    codes = {"dtype": np.int8, "zero": -128} if quantised else {}
    scale = 1 / 255.3
    x = net.input("secret/picture", (1, 16, 16, channels), **codes, scale=scale if quantised else None)
    for number in range(layers):
        weights = random.normal(0, (2 / 9 / channels) ** 0.5, (8 + number, 3, 3, channels)).astype(np.float32)
        bias, channels = random.normal(0, 0.1, len(weights)).astype(np.float32), len(weights)
        if quantised:
            steps = np.abs(weights).max((1, 2, 3)) / 127
            weights = net.constant(np.rint(weights.T / steps).T.astype(np.int8), scale=steps)
            bias = net.constant(np.rint(bias / steps / scale).astype(np.int32), scale=steps * np.float32(scale))
            scale = float(random.uniform(2.5, 3) / 255)
        y = net.tensor(
            f"secret/layer{number}{suffix}", (1, 16, 16, channels), **codes, scale=scale if quantised else None
        )
        x = net.add("CONV_2D", [x, weights, bias], [y], "Conv2D", strideW=1, strideH=1, fusedActivationFunction=1)
    return net.file(x)


def ssd_tflite(seed=0):
    """An int8 backbone with two heads, and the operator that ends TensorFlow's detectors. It ranks 256 candidates."""
    net, random = Network(), np.random.default_rng(seed)
    x, scale, channels = net.input("picture", (1, 16, 16, 3), np.int8, 1 / 128), 1 / 128, 3

    def convolved(name, count):
        weights = net.constant(
            random.integers(-127, 128, (count, 3, 3, channels), np.int8), scale=0.006 / channels**0.5
        )
        bias = net.constant(np.zeros(count, np.int32), scale=0.006 / channels**0.5 * scale)
        y = net.tensor(name, (1, 16, 16, count), np.int8, 0.0311)
        return net.add("CONV_2D", [x, weights, bias], [y], "Conv2D", strideW=1, strideH=1)

    for number in range(3):
        x, scale, channels = convolved(f"layer{number}", 12 + number), 0.0311, 12 + number
    heads = []
    for name, count in (("boxes", 4), ("logits", 3)):
        shape = (1, 256, count)
        rows = net.add(
            "RESHAPE", [convolved(name, count), np.int32(shape)], [net.tensor(f"{name}/rows", shape, np.int8, scale)]
        )
        heads.append(net.add("DEQUANTIZE", [rows], [net.tensor(f"{name}/real", shape)]))
    scores = net.add("LOGISTIC", heads[1:], [net.tensor("scores", (1, 256, 3))])
    anchors = np.float32([[row / 16, column / 16, 0.2, 0.2] for row in range(16) for column in range(16)])
    results = [net.tensor(f"found:{number}", ()) for number in range(4)]
    limits = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 2}
    limits |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.5}
    scales = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    net.add("TFLite_Detection_PostProcess", [heads[0], scores, anchors], results, **limits, **scales)
    return net.file(*results)
