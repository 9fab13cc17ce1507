"""What a model declares about its inputs and outputs, and fitting arrays to that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._graph.model import Model

DType = np.dtype[Any]
Dim = int | str
"""A size, or a dynamic axis's name, which is `?` if it has none."""
UNNAMED = "?"


@dataclass(frozen=True)
class Port:
    """One input or output. None stands for what the model does not say."""

    name: str
    dtype: DType | None
    dims: tuple[Dim, ...] | None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """None unless every axis is fixed."""
        if self.dims is None or any(isinstance(dim, str) for dim in self.dims):
            return None
        return tuple(map(int, self.dims))

    def accepts(self, shape: Sequence[int]) -> bool:
        if self.dims is None:
            return True
        return len(shape) == len(self.dims) and all(
            isinstance(dim, str) or dim == size for dim, size in zip(self.dims, shape, strict=True)
        )

    def __str__(self) -> str:
        return f"{self.name} ({describe_type(self.dtype, self.dims)})"


def describe_type(dtype: DType | None, dims: Sequence[Dim] | None) -> str:
    element = "any type" if dtype is None else "string" if dtype.kind in "OUS" else dtype.name
    return f"{element} of any shape" if dims is None else f"{element} [{', '.join(map(str, dims))}]"


def port_of(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    except KeyError:
        dtype = None
    # Some exporters write -1 for a dynamic axis.
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or UNNAMED
        for dim in tensor.shape.dim
    )
    return Port(value.name, dtype, dims if tensor.HasField("shape") else None)


def input_ports(model: Model) -> list[Port]:
    return [port_of(value) for value in model.index.inputs]


def output_ports(model: Model) -> list[Port]:
    return [port_of(value) for value in model.proto.graph.output]


def kind_of(dtype: DType) -> str:
    """`string`, `bool`, `integer`, `float` or `complex`, also for the types that numpy itself lacks."""
    if dtype.kind in "OUS":
        return "string"
    return next((kind for kind in ("bool", "complex", "float") if kind in dtype.name), "integer")


def fit(array: Array, port: Port, subject: object) -> list[Array]:
    """`array` as the values for `port` that it holds: one, or several if they are stacked along its first axis."""
    converted = _in_type(array, port)
    shapes = None if converted is None else _in_shape(converted, port)
    if shapes is None:
        found = describe_type(array.dtype, array.shape)
        raise CaseError(f"{subject}: holds {found}, and the model expects {port}.{_advice(array, port)}")
    return shapes


def _in_type(array: Array, port: Port) -> Array | None:
    """Only the width may differ: pixels as uint8 for a float input have most likely missed their preprocessing."""
    if port.dtype is None or array.dtype == port.dtype:
        return array
    if kind_of(array.dtype) != kind_of(port.dtype):
        return None
    with np.errstate(over="ignore"):
        converted = array.astype(port.dtype)
    return converted if kind_of(port.dtype) != "integer" or np.array_equal(converted, array) else None


def _in_shape(array: Array, port: Port) -> list[Array] | None:
    if port.accepts(array.shape):
        return [array]
    if port.accepts((1, *array.shape)):
        return [array[np.newaxis]]
    if array.ndim and array.size:
        if port.accepts(array.shape[1:]):
            return [array[row, ...] for row in range(len(array))]
        if port.accepts((1, *array.shape[1:])):
            return [array[row : row + 1] for row in range(len(array))]
    return None


def _advice(array: Array, port: Port) -> str:
    if _in_type(array, port) is None:
        return " Convert it to that type, with any preprocessing applied."
    batch = array if array.ndim == 4 else array[np.newaxis]
    if batch.ndim == 4:
        for order, problem in (((0, 3, 1, 2), "NHWC"), ((0, 2, 3, 1), "NCHW")):
            if _in_shape(batch.transpose(order), port):
                return f" It looks like {problem}: transpose it with {order}."
    return ""
