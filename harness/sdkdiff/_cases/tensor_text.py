"""Tensors as one line of text: `float[2,2] {1, 2, 3, 4}`, or seeded as in `float[8,3,3,3] fan_in`."""

import json
import math
import re

import numpy as np
import onnx

from sdkdiff._cases import limits
from sdkdiff._cases.seeded import generator
from sdkdiff._cases.signature import DType, Port, kind_of
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Array

_TYPES = {
    name.lower(): onnx.helper.tensor_dtype_to_np_dtype(code) for name, code in onnx.TensorProto.DataType.items() if code
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_FORM = re.compile(
    r"(?:(?P<type>\w+)\s*\[(?P<shape>[0-9,\s]*)\])?\s*(?:\{(?P<values>.*)\}|(?P<recipe>\w+)\s*(?:\((?P<numbers>.*)\))?)",
    re.DOTALL,
)
_RECIPES = ("normal", "uniform", "integers", "fan_in", "full")


def parse_tensor(text: str, key: tuple[object, ...], port: Port | None = None) -> Array:
    """`key` seeds random values. Without a type and shape of its own, the text takes those of `port`."""
    match = _FORM.fullmatch(text.strip())
    if not match:
        raise CaseError(f"{text[:60]!r} is not a tensor. Write, say, 'float[2] {{1, 2}}' or 'float[8] normal(0, 1)'.")
    dtype, shape = _type_and_shape(match, port)
    limits.check_tensor_size(text[:60], shape, dtype.itemsize)
    try:
        if match["values"] is not None:
            return _literal(match["values"], dtype).reshape(shape)
        numbers = [float(item) for item in (match["numbers"] or "").split(",") if item.strip()]
        with np.errstate(all="ignore"):
            return np.asarray(_drawn(match["recipe"], numbers, shape, generator(*key))).astype(dtype)
    except (ValueError, TypeError, OverflowError, IndexError) as error:
        raise CaseError(f"{text[:60]!r} cannot be read: {error}.") from error


def _type_and_shape(match: re.Match[str], port: Port | None) -> tuple[DType, tuple[int, ...]]:
    if match["type"] is None:
        if port is None or port.dtype is None or port.shape is None:
            raise CaseError(f"{match[0][:60]!r} needs a type and a shape in front, such as float[1,8].")
        return port.dtype, port.shape
    if match["type"] not in _TYPES:
        raise CaseError(f"{match['type']} is not an ONNX type. {suggest(match['type'], _TYPES)}")
    return _TYPES[match["type"]], tuple(int(size[:30]) for size in match["shape"].replace(",", " ").split())


def _literal(text: str, dtype: DType) -> Array:
    kind = kind_of(dtype)
    if kind == "string":
        return np.array([str(item) for item in json.loads(f"[{text}]")], dtype=object)
    convert = {"float": float, "complex": complex}.get(kind, int)
    return np.array([convert(item) for item in text.replace(",", " ").split()], dtype=dtype)


def _drawn(recipe: str, numbers: list[float], shape: tuple[int, ...], random: np.random.RandomState) -> object:
    match recipe, numbers:
        case "normal", []:
            return random.standard_normal(shape)
        case "normal", [mean, deviation]:
            return random.normal(mean, deviation, shape)
        case "uniform", [low, high]:
            return random.uniform(low, high, shape)
        case "integers", [low, high]:
            return random.randint(int(low), int(high) + 1, shape, dtype=np.int64)
        case "full", [value]:
            return np.full(shape, value)
        case "fan_in", [] | [_]:
            # A matrix is taken as MatMul's [in, out], and more axes as Conv's [out, in, ...].
            terms = numbers[0] if numbers else shape[0] if len(shape) == 2 else math.prod(shape[1:])
            return random.standard_normal(shape) / math.sqrt(max(terms, 1))
    problem = f"{recipe} does not take {len(numbers)} number(s)"
    raise ValueError(problem if recipe in _RECIPES else f"{recipe} is none of {', '.join(_RECIPES)}")


def tensor_text(array: Array) -> str:
    """Text that `parse_tensor` reads back exactly."""
    kind = kind_of(array.dtype)
    if kind == "string":
        items = [json.dumps(str(item)) for item in array.flat]
    elif kind in ("integer", "bool"):
        items = [str(int(item)) for item in array.flat]
    else:
        exact = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
        items = [str(item).removesuffix(".0") for item in exact.flat]
    name = "string" if kind == "string" else _TYPE_NAMES[array.dtype]
    return f"{name}[{','.join(map(str, array.shape))}] {{{', '.join(items)}}}"
