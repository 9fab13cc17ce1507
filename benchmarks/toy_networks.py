"""Small seeded networks of several families: CNNs, mobile CNNs, encoder-decoders, MLPs and attention blocks."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._graph.model import Model

_ACTIVATIONS = ("Relu", "Relu", "Relu6", "LeakyRelu", "SiLU", "HardSwish", "Tanh", "none")
_OPSET = 21


class _Builder:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.graph = onnx.GraphProto(name=f"toy{seed}")

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def add(self, operator: str, *inputs: object, **attributes: object) -> str:
        name = f"{operator.lower()}{len(self.graph.node)}"
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self.graph.node.append(helper.make_node(operator, names, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def _constant(self, value: object) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.graph.initializer.append(numpy_helper.from_array(array, f"constant{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name

    def weights(self, *shape: int, fan_in: int) -> np.ndarray:
        return self.pick(self.random.normal, self.random.laplace)(size=shape) * np.sqrt(1.4 / fan_in)

    def conv(self, x: str, channels: int, width: int, kernel: int, group: int = 1, stride: int = 1) -> str:
        weights = self.weights(width, channels // group, kernel, kernel, fan_in=channels // group * kernel**2)
        bias = self.random.normal(0, 0.3, width)
        x = self.add("Conv", x, weights, bias, pads=[kernel // 2] * 4, group=group, strides=[stride] * 2)
        if self.random.random() < 0.3:
            scale, variance = self.random.uniform(0.5, 1.5, (2, width))
            x = self.add("BatchNormalization", x, scale, *self.random.normal(0, 0.2, (2, width)), variance)
        return x

    def dense(self, x: str, features: int, width: int, operator: str = "Gemm") -> str:
        weights, bias = self.weights(features, width, fan_in=features), self.random.normal(0, 0.3, width)
        return (
            self.add("Gemm", x, weights, bias)
            if operator == "Gemm"
            else self.add("Add", self.add("MatMul", x, weights), bias)
        )

    def activate(self, x: str) -> str:
        kind = self.pick(*_ACTIVATIONS)
        if kind == "SiLU":
            return self.add("Mul", x, self.add("Sigmoid", x))
        if kind == "Relu6":
            return self.add("Clip", x, 0.0, 6.0)
        return x if kind == "none" else self.add(kind, x)


def _block(net: _Builder, x: str, channels: int) -> tuple[str, int]:
    kind, width = (
        net.pick("plain", "plain", "separable", "residual", "branches", "pool", "excite", "u"),
        net.pick(8, 12, 24),
    )
    if kind == "separable":
        return net.activate(
            net.conv(net.activate(net.conv(x, channels, channels, 3, channels)), channels, width, 1)
        ), width
    if kind == "residual":
        return net.activate(net.add("Add", x, net.conv(x, channels, channels, 3))), channels
    if kind == "branches":
        return net.add("Concat", *(net.activate(net.conv(x, channels, width, k)) for k in (1, 3)), axis=1), 2 * width
    if kind == "pool":
        return net.add(net.pick("MaxPool", "AveragePool"), x, kernel_shape=[3, 3], pads=[1] * 4), channels
    if kind == "excite":
        return net.add(
            "Mul", x, net.add("Sigmoid", net.conv(net.add("GlobalAveragePool", x), channels, channels, 1))
        ), channels
    if kind == "u":
        return net.add(
            "Resize", net.activate(net.conv(x, channels, width, 3, stride=2)), "", [1.0, 1.0, 2.0, 2.0]
        ), width
    return net.activate(net.conv(x, channels, width, net.pick(1, 3, 5))), width


def _cnn(net: _Builder) -> tuple[list[int], list[str]]:
    x, channels = net.activate(net.conv("x", 3, 8, 3)), 8
    for _ in range(net.pick(1, 2, 3, 4, 5)):
        x, channels = _block(net, x, channels)
    outputs = []
    for head in net.pick(["map"], ["map"], ["mask"], ["logits"], ["classes"], ["map", "logits"]):
        if head in ("map", "mask"):
            y = net.conv(x, channels, net.pick(1, 4, 10), 1)
        else:
            y = net.dense(net.add("Flatten", net.add("GlobalAveragePool", x)), channels, net.pick(2, 10, 40))
        outputs.append(net.add("Sigmoid", y) if head == "mask" else net.add("Softmax", y) if head == "classes" else y)
    return [1, 3, 12, 12], outputs


def _mlp(net: _Builder) -> tuple[list[int], list[str]]:
    x, features = "x", 24
    for _ in range(net.pick(1, 2, 4)):
        width = net.pick(16, 33, 64)
        x, features = net.activate(net.dense(x, features, width)), width
    return [net.pick(1, 4), 24], [net.dense(x, features, net.pick(1, 5, 40))]


def _attention(net: _Builder) -> tuple[list[int], list[str]]:
    width, x = net.pick(16, 32), "x"
    for _ in range(net.pick(1, 2)):
        query, key, value = (net.dense(x, width, width, "MatMul") for _ in range(3))
        scores = net.add("Mul", net.add("MatMul", query, net.add("Transpose", key, perm=[0, 2, 1])), width**-0.5)
        x = net.add("Add", x, net.add("MatMul", net.add("Softmax", scores), value))
        x = net.add("LayerNormalization", x, net.random.uniform(0.5, 1.5, width), net.random.normal(0, 0.1, width))
    return [1, 8, width], [net.dense(net.activate(x), width, width, "MatMul")]


def toy_case(seed: int) -> Case:
    """Three input samples, and eight others to calibrate on."""
    net = _Builder(seed)
    shape, outputs = net.pick(_cnn, _cnn, _cnn, _cnn, _mlp, _attention)(net)
    net.graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape))
    net.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs)
    proto = helper.make_model(net.graph, ir_version=10, opset_imports=[helper.make_opsetid("", _OPSET)])
    draw = net.pick(net.random.standard_normal, net.random.random)
    samples = tuple({"x": draw(shape).astype(np.float32)} for _ in range(11))
    return Case(net.graph.name, Model.from_proto(onnx.shape_inference.infer_shapes(proto)), samples[:3], samples[3:])
