"""Nodes that many rewrites add, in the form of the model's own opset, which a repair never raises."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Site, require

TO_THE_END = np.iinfo(np.int32).max
"""As a Slice's end. Some SDKs narrow int64's own limit to -1."""
MOST_PARTS = 16
"""Some SDKs take no more inputs to one Concat."""


def integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)


def sliced(
    site: Site, x: str, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int], steps: Sequence[int] = ()
) -> str:
    if any(step != 1 for step in steps):
        require(site.graph.opset >= 10)
        return site.add("Slice", x, *map(integers, (starts, ends, axes, steps)), like=x)
    if site.graph.opset < 10:
        return site.add("Slice", x, like=x, starts=starts, ends=ends, axes=axes)
    return site.add("Slice", x, *map(integers, (starts, ends, axes)), like=x)


def padded(site: Site, x: str, pads: Sequence[int], mode: str = "constant", value: float = 0) -> str:
    if site.graph.opset < 11:
        return site.add("Pad", x, like=x, pads=pads, mode=mode, value=value or None)
    return site.add("Pad", x, integers(pads), site.typed(value) if value else "", like=x, mode=mode)


def reshaped(site: Site, x: str, shape: Sequence[int]) -> str:
    return site.add("Reshape", x, integers(shape), like=x)


def transposed(site: Site, x: str, order: Sequence[int]) -> str:
    return site.add("Transpose", x, like=x, perm=order)


def swapped(site: Site, x: str, rank: int, first: int, second: int) -> str:
    order = [{first: second, second: first}.get(axis, axis) for axis in range(rank)]
    return x if first == second else transposed(site, x, order)


def unsqueezed(site: Site, x: str, axes: Sequence[int]) -> str:
    """A constant is stored in its new shape."""
    if axes and x in site.graph.index.constants and not site.graph.is_quantised_constant(x):
        return site.store(np.expand_dims(site.constant(x), tuple(axes)), like=x)
    return _on_axes(site, "Unsqueeze", x, axes)


def squeezed(site: Site, x: str, axes: Sequence[int]) -> str:
    return _on_axes(site, "Squeeze", x, axes)


def _on_axes(site: Site, operator: str, x: str, axes: Sequence[int]) -> str:
    if not axes:
        return x
    if site.graph.opset < 13:
        return site.add(operator, x, like=x, axes=axes)
    return site.add(operator, x, integers(axes), like=x)


def with_one_free_size(shape: Sequence[int | None]) -> list[int]:
    """For a Reshape, which can work out one dynamic axis."""
    require(shape.count(None) <= 1 and 0 not in shape)
    return [size or -1 for size in shape]


def size_of(shape: Sequence[int | None]) -> int | None:
    return None if None in shape else math.prod(size or 0 for size in shape)


def cast(site: Site, x: str, dtype: DTypeLike) -> str:
    return site.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def joined(site: Site, operator: str, parts: Sequence[str]) -> str:
    """By an operator of two operands, from left to right."""
    return functools.reduce(lambda left, right: site.add(operator, left, right), parts)


def concatenated(site: Site, parts: Sequence[str], axis: int) -> str:
    if len(parts) > MOST_PARTS:
        return concatenated(
            site,
            [concatenated(site, parts[at : at + MOST_PARTS], axis) for at in range(0, len(parts), MOST_PARTS)],
            axis,
        )
    return site.add("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]


def reduced(site: Site, operator: str, x: str, axes: Sequence[int]) -> str:
    if site.graph.opset < (13 if operator == "ReduceSum" else 18):
        return site.add(operator, x, axes=axes, keepdims=1)
    return site.add(operator, x, integers(axes), keepdims=1)


def times(site: Site, x: str, factor: float) -> str:
    return x if factor == 1 else site.add("Mul", x, site.typed(factor))


def clipped(site: Site, x: Operand, low: Array, high: Array) -> str:
    if site.graph.opset < 11:
        return site.add("Clip", x, min=float(low), max=float(high))
    return site.add("Clip", x, low, high)


def setting(site: Site, node: onnx.NodeProto, name: str, slot: int) -> Array | None:
    """What is an attribute in older opsets and a constant input in newer ones. None if it is left out."""
    if operand(node, slot):
        return site.constant(node.input[slot])
    value = attribute(node, name)
    return None if value is None else np.array(value)
