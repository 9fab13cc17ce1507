"""What a model declares about its inputs and outputs, and fitting arrays to that."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import AnyModel
from sdkdiff._graph.value_types import is_plain, notation
from sdkdiff._worker import values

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
    notation: str = ""
    """The ONNX type, unless that is a plain tensor. `dtype` and `dims` are then those of the tensors inside."""

    @property
    def containers(self) -> list[str]:
        """From the outside in, such as `seq` and `map`."""
        return [kind for kind in re.findall(r"(\w+)\(", self.notation) if kind != "tensor"]

    @property
    def has_text_keys(self) -> bool:
        return "map(string" in self.notation

    @property
    def is_bfloat16(self) -> bool:
        return "bfloat16" in self.notation

    @property
    def as_tensor(self) -> "Port":
        """The array that stands for the value: a sequence and a map each add an axis."""
        axes = (UNNAMED,) * sum(kind in ("seq", "map") for kind in self.containers)
        inner = () if "map" in self.containers else self.dims
        return replace(self, dims=None if inner is None else (*axes, *inner), notation="") if axes else self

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
        content = describe_type(self.dtype, self.dims)
        return f"{self.name} ({' of '.join([*self.containers, content])})"


def describe_type(dtype: DType | None, dims: Sequence[Dim] | None) -> str:
    element = "any type" if dtype is None else "string" if dtype.kind in "OUS" else dtype.name
    return f"{element} of any shape" if dims is None else f"{element} [{', '.join(map(str, dims))}]"


def inner_tensor(declared: onnx.TypeProto) -> onnx.TypeProto.Tensor | onnx.TypeProto.SparseTensor:
    match declared.WhichOneof("value"):
        case "sequence_type":
            return inner_tensor(declared.sequence_type.elem_type)
        case "optional_type":
            return inner_tensor(declared.optional_type.elem_type)
        case "map_type":
            return inner_tensor(declared.map_type.value_type)
        case "sparse_tensor_type":
            return declared.sparse_tensor_type
    return declared.tensor_type


@functools.cache
def _dtype_of(element_type: int) -> DType | None:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        return None


def port_of(value: onnx.ValueInfoProto) -> Port:
    tensor = inner_tensor(value.type)
    dtype = _dtype_of(tensor.elem_type)
    # Some exporters write -1 for a dynamic axis.
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or UNNAMED
        for dim in tensor.shape.dim
    )
    kind = "" if is_plain(value.type) else notation(value.type)
    return Port(value.name, dtype, dims if tensor.HasField("shape") or "map(" in kind else None, kind)


def input_ports(model: AnyModel) -> list[Port]:
    return [port_of(value) for value in model.index.inputs]


def output_ports(model: AnyModel) -> list[Port]:
    return [port_of(value) for value in model.index.graph.output]


def kind_of(dtype: DType) -> str:
    """`string`, `bool`, `integer`, `float` or `complex`, also for the types that numpy itself lacks."""
    if dtype.kind in "OUS":
        return "string"
    return next((kind for kind in ("bool", "complex", "float") if kind in dtype.name), "integer")


def fit(array: Array, port: Port, subject: object) -> list[Array]:
    """`array` as the values for `port` that it holds: one, or several if they are stacked along its first axis."""
    converted = _in_type(array, port)
    shapes = None if converted is None else _in_shape(converted, port.as_tensor)
    if shapes is None:
        found = describe_type(array.dtype, array.shape)
        raise CaseError(f"{subject}: holds {found}, and the model expects {port}.{_advice(array, port)}")
    return [each.astype(np.float32) for each in shapes] if port.is_bfloat16 else shapes


def fit_value(value: object, port: Port, subject: object) -> Sample:
    """The named arrays of one whole value, which may be a list, a dict or None."""

    def fitted(item: object, containers: Sequence[str]) -> object:
        match containers, item:
            case ["optional", *inner], _:
                return None if item is None else fitted(item, inner)
            case ["seq", *inner], list(items):
                return [fitted(each, inner) for each in items]
            case ["map", *_], dict(entries) if all(isinstance(key, str) == port.has_text_keys for key in entries):
                held = fit(np.array(list(entries.values()), None if entries else port.dtype), _listed(port), subject)
                return dict(zip(entries, held[0], strict=True))
            case [] | ["sparse_tensor"], np.ndarray() as array:
                element = replace(port, notation="tensor(bfloat16)" if port.is_bfloat16 else "")
                if len(arrays := fit(array, element, subject)) == 1:
                    return arrays[0]
        raise CaseError(f"{subject}: does not hold the {port.notation} that {port.name} is.")

    return values.to_arrays({port.name: fitted(value, port.containers)})


def _listed(port: Port) -> Port:
    return Port(port.name, port.dtype, (UNNAMED,))


def _in_type(array: Array, port: Port) -> Array | None:
    """Only the width may differ: pixels as uint8 for a float input have most likely missed their preprocessing."""
    if port.dtype is None or array.dtype == port.dtype:
        return array
    if port.is_bfloat16 and array.dtype == np.uint16:  # How ONNX's test data held it before numpy had such a type.
        return array.view(port.dtype)
    if kind_of(array.dtype) != kind_of(port.dtype):
        return None
    with np.errstate(over="ignore"):
        converted = array.astype(port.dtype)
    if kind_of(port.dtype) == "float":
        return converted if np.array_equal(np.isfinite(converted), np.isfinite(array)) else None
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
        if port.dtype is not None and kind_of(array.dtype) == kind_of(port.dtype):
            return " Some of its values are too large for that type."
        return " Convert it to that type, with any preprocessing applied."
    batch = array if array.ndim == 4 else array[np.newaxis]
    if batch.ndim == 4:
        for order, problem in (((0, 3, 1, 2), "NHWC"), ((0, 2, 3, 1), "NCHW")):
            if _in_shape(batch.transpose(order), port):
                return f" It looks like {problem}: transpose it with {order}."
    return ""
