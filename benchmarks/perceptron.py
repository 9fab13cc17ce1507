"""A small classifier, trained by plain gradient descent so that no framework need be installed."""

import numpy as np
import onnx
from onnx import numpy_helper

_HIDDEN, _STEPS, _RATE = 16, 400, 0.5


def trained_perceptron(x: np.ndarray, classes: np.ndarray) -> onnx.ModelProto:
    random, width, count = np.random.default_rng(0), x.shape[1], classes.max() + 1
    first, second = (random.normal(0, shape[0] ** -0.5, shape) for shape in ((width, _HIDDEN), (_HIDDEN, count)))
    for _ in range(_STEPS):
        hidden = np.maximum(x @ first, 0)
        odds = np.exp(hidden @ second)
        slope = (odds / odds.sum(axis=1, keepdims=True) - np.eye(count)[classes]) / len(x)
        first -= _RATE * x.T @ (slope @ second.T * (hidden > 0))
        second -= _RATE * hidden.T @ slope
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 13]> perceptron (float[1,{width}] x) => (float[1,{count}] y) '
        "{ [hidden] h = MatMul (x, first) [relu] r = Relu (h) [scores] y = MatMul (r, second) }"
    )
    weights = {"first": first, "second": second}
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(array), name) for name, array in weights.items())
    return model
