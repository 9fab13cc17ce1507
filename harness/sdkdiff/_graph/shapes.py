"""ONNX's shape inference. It copies a model several times, so it is given none of the weights."""

import math

import onnx

from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS, AnyModel, Model

INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)
_LARGEST_READ_BY_INFERENCE = 1024
"""Shapes, axes and split sizes are far smaller."""


def without_weights(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which large initializers are inputs of their shape."""
    graph, ir_version = proto.graph, max(proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)
    light = onnx.ModelProto(ir_version=ir_version, opset_import=proto.opset_import, functions=proto.functions)
    light.graph.name = graph.name
    for field in ("node", "output", "value_info", "sparse_initializer"):
        getattr(light.graph, field).extend(getattr(graph, field))
    stored = {tensor.name for tensor in graph.initializer}
    light.graph.input.extend(value for value in graph.input if value.name not in stored)
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_READ_BY_INFERENCE:
            light.graph.initializer.append(tensor)
        else:
            light.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return light


def inferred(proto: onnx.ModelProto, *, through_values: bool = True) -> onnx.GraphProto:
    """The graph without its weights, and with what can be told of each tensor's type and shape.

    `through_values` also follows the shapes that the model computes.
    """
    light = without_weights(proto)
    try:
        return onnx.shape_inference.infer_shapes(light, data_prop=through_values).graph
    except INFERENCE_ERRORS:
        return light.graph


def typed_graph(model: AnyModel) -> onnx.GraphProto:
    """With what the model's own declarations tell of each tensor."""
    return inferred(model.proto, through_values=False) if isinstance(model, Model) else model.index.graph


def strictly_inferred(proto: onnx.ModelProto, *, through_values: bool = True) -> onnx.GraphProto:
    """The same, but it raises one of INFERENCE_ERRORS where types or shapes do not fit."""
    light = without_weights(proto)
    return onnx.shape_inference.infer_shapes(light, check_type=True, strict_mode=True, data_prop=through_values).graph


def with_inner_shapes(model: Model) -> Model:
    try:
        return Model.from_proto(onnx.shape_inference.infer_shapes(model.proto, data_prop=True))
    except INFERENCE_ERRORS:
        return model
