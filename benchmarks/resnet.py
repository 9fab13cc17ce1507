"""ResNet-18 as an ONNX graph, from the weights of a PyTorch checkpoint, so that no exporter need be installed."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

_EPSILON = 1e-5


def resnet18(weights: Mapping[str, np.ndarray], stages: int, size: int) -> onnx.ModelProto:
    """With BatchNormalization folded, as PyTorch exports it. With fewer than four stages it gives their features."""
    graph = onnx.GraphProto(name="resnet18")

    def node(operator: str, name: str, inputs: list[str], *stored: np.ndarray, **attributes: object) -> str:
        names = [f"{name}.{kind}" for kind in ("weight", "bias")[: len(stored)]]
        graph.initializer.extend(map(numpy_helper.from_array, stored, names))
        graph.node.append(helper.make_node(operator, [*inputs, *names], [f"{name}.out"], name, **attributes))
        return f"{name}.out"

    def conv(name: str, norm: str, source: str, stride: int) -> str:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
        kernel = weights[f"{name}.weight"] * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        window = {"kernel_shape": kernel.shape[2:], "pads": [kernel.shape[2] // 2] * 4, "strides": [stride] * 2}
        return node("Conv", name, [source], kernel, bias, **window)

    x = node("Relu", "relu", [conv("conv1", "bn1", "image", 2)])
    x = node("MaxPool", "maxpool", [x], kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for block in (f"layer{stage}.{number}" for stage in range(1, stages + 1) for number in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = node("Relu", f"{block}.relu1", [conv(f"{block}.conv1", f"{block}.bn1", x, stride)])
        y = conv(f"{block}.conv2", f"{block}.bn2", y, 1)
        shortcut = conv(f"{block}.downsample.0", f"{block}.downsample.1", x, 2) if stride == 2 else x
        x = node("Relu", f"{block}.relu2", [node("Add", f"{block}.add", [y, shortcut])])
    if stages == 4:
        x = node("Flatten", "flatten", [node("GlobalAveragePool", "pool", [x])])
        x = node("Gemm", "fc", [x], weights["fc.weight"].T.copy(), weights["fc.bias"])
    graph.input.append(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, size, size]))
    graph.output.append(helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None))
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    model = onnx.shape_inference.infer_shapes(model)
    del model.graph.value_info[:]
    return model
