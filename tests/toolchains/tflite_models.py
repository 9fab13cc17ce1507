"""Real `.tflite` files, written with the schema that LiteRT's wheel ships."""

import functools
import importlib.util

import flatbuffers
import numpy as np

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
        schema, code = self._schema, getattr(self._schema.BuiltinOperator, kind)
        inputs = [each if isinstance(each, int) else self.constant(each) for each in operands]
        operator = schema.OperatorT(opcodeIndex=len(self._model.operatorCodes), inputs=inputs, outputs=results)
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        old = min(code, 127)
        self._model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=old, builtinCode=code, version=version)
        )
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


def chain_tflite(layers, *, quantised, seed=0):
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
        y = net.tensor(f"secret/layer{number}", (1, 16, 16, channels), **codes, scale=scale if quantised else None)
        x = net.add("CONV_2D", [x, weights, bias], [y], "Conv2D", strideW=1, strideH=1, fusedActivationFunction=1)
    return net.file(x)
