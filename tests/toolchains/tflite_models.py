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


def conv_tflite(weights, bias, height, width, *, steps=None):
    """One unpadded NHWC convolution, from weights in ONNX's order. `steps` (input, weights, output) makes it int8."""
    schema = _schema()
    outputs, inputs, *kernel = weights.shape
    weights, dtype, scales = weights.transpose(0, 2, 3, 1), np.float32, [None] * 4
    if steps:
        dtype, scales = np.int8, [steps[0], steps[1], steps[0] * steps[1], steps[2]]
        weights, bias = np.rint(weights / scales[1]).astype(np.int8), np.rint(bias / scales[2]).astype(np.int32)
    arrays = {
        "serving_default_input:0": np.zeros((1, height, width, inputs), dtype),
        "weights": weights,
        "bias": bias,
        "StatefulPartitionedCall:0": np.zeros((1, height - kernel[0] + 1, width - kernel[1] + 1, outputs), dtype),
    }
    tensors = [_tensor(*item, scale) for item, scale in zip(arrays.items(), scales, strict=True)]
    tensors[1].buffer, tensors[2].buffer = 1, 2
    options = schema.Conv2DOptionsT(padding=schema.Padding.VALID, strideW=1, strideH=1)
    conv = schema.OperatorT(
        inputs=[0, 1, 2], outputs=[3], builtinOptionsType=schema.BuiltinOptions.Conv2DOptions, builtinOptions=options
    )
    code = schema.BuiltinOperator.CONV_2D
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=3 if steps else 1)],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[3], operators=[conv])],
        buffers=[
            schema.BufferT(),
            *(schema.BufferT(data=np.frombuffer(a.tobytes(), np.uint8)) for a in (weights, bias)),
        ],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _tensor(name, array, scale):
    schema = _schema()
    quantisation = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0]) if scale else None
    kind = getattr(schema.TensorType, array.dtype.name.upper())
    return schema.TensorT(name=name, shape=list(array.shape), type=kind, quantization=quantisation)
