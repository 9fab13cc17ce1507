"""A 61-node network of four parallel branches of Conv and Relu, in which a small sub-graph can be buried."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._graph.model import Model

BRANCHES = 4
DEPTH = 7
"""The pairs of Conv and Relu in each branch."""

PAD_AVGPOOL = """
    <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
    [pad] padded = Pad (x, pads)
    [pool] y = AveragePool <kernel_shape = [3, 3], count_include_pad = 0, pads = [0, 0, 0, 0]> (padded) }"""
"""Wrong in onnxruntime 1.19.0 to 1.20.1."""

PAD_MAXPOOL = """
    <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
    [pad] padded = Pad (x, pads)
    [pool] y = MaxPool <kernel_shape = [3, 3]> (padded) }"""
"""Wrong in onnxruntime 1.17.0 to 1.31.1."""


def four_branches(
    buried: str | None = None,
    *,
    branch: int = 2,
    depth: int = 4,
    channels: int = 40,
    size: int = 8,
    opset: int = 17,
    seed: int = 0,
) -> onnx.ModelProto:
    """The nodes are `stem_conv`, `stem_relu`, `b0_conv0` to `b3_relu6`, `concat`, `head_conv` and `head_relu`.

    `buried` is the body of a graph in ONNX's text form, from `x` to a `y` of the same shape. It takes the place of the
    Relu at `depth` in `branch`, so that it is fed values of both signs. Its own names are kept.
    """
    random = np.random.default_rng(seed)
    graph = onnx.GraphProto(name="four_branches")

    def conv(name: str, source: str, fan_in: int, kernel: int) -> str:
        weights = random.standard_normal((channels, fan_in, kernel, kernel)) * np.sqrt(2 / fan_in) / kernel
        for suffix, values in (("w", weights), ("b", random.standard_normal(channels) * 0.1)):
            graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), f"{name}_{suffix}"))
        inputs = [source, f"{name}_w", f"{name}_b"]
        return add("Conv", name, inputs, kernel_shape=[kernel, kernel], pads=[kernel // 2] * 4)

    def add(operator: str, name: str, inputs: list[str], **attributes: object) -> str:
        graph.node.append(helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    stem = add("Relu", "stem_relu", [conv("stem_conv", "image", 3, 3)])
    ends = []
    for number in range(BRANCHES):
        tensor = stem
        for level in range(DEPTH):
            tensor = conv(f"b{number}_conv{level}", tensor, channels, 3)
            if buried and (number, level) == (branch, depth):
                tensor = _bury(graph, buried, tensor)
            else:
                tensor = add("Relu", f"b{number}_relu{level}", [tensor])
        ends.append(tensor)
    joined = add("Concat", "concat", ends, axis=1)
    result = add("Relu", "head_relu", [conv("head_conv", joined, BRANCHES * channels, 1)])
    graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, size, size]))
    graph.output.append(helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [1, channels, size, size]))
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])


def as_case(proto: onnx.ModelProto, name: str = "four-branches", samples: int = 2, seed: int = 0) -> Case:
    """A case with normally distributed inputs, for a network from `four_branches`."""
    random = np.random.default_rng(seed)
    shape = [dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim]
    inputs = tuple({"image": random.standard_normal(shape).astype(np.float32)} for _ in range(samples))
    return Case(name, Model.from_proto(proto), inputs)


def _bury(graph: onnx.GraphProto, body: str, source: str) -> str:
    inner = onnx.parser.parse_graph(f"buried (float x) => (float y) {body}")
    for node in inner.node:
        node.input[:] = [source if name == "x" else name for name in node.input]
    graph.node.extend(inner.node)
    graph.initializer.extend(inner.initializer)
    return "y"
