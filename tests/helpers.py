"""Small models and cases for tests."""

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._check.observation import observe
from sdkdiff._graph.model import Model


def model_from_text(graph, opset=13, **initializers):
    """`graph` is in ONNX's text form; keyword arguments are its weights."""
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]>\n{graph}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items())
    return Model.from_proto(proto)


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def case_of(model, samples=2, name="toy", **fields):
    """A case with normally distributed inputs, for a model whose inputs are float32 and of fixed shape."""
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in model.index.inputs}
    inputs = tuple(
        {name: normal(*shape, seed=100 * number + position) for position, (name, shape) in enumerate(shapes.items())}
        for number in range(1, samples + 1)
    )
    return Case(name, model, inputs, **fields)


def save_model(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.to_bytes())
    return path


def check(checker, toolchain, case, **how):
    """One toolchain alone, as `matrix` would judge it."""
    return observe(checker, None, toolchain, case, **how).b
