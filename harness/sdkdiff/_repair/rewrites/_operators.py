"""Operators whose attributes became inputs, in the form of the model's own opset, which a repair never raises."""

from collections.abc import Sequence

import numpy as np
import onnx

from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Site

TO_THE_END = np.iinfo(np.int32).max
"""As a Slice's end. Some SDKs narrow int64's own limit to -1."""


def integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)


def sliced(site: Site, x: str, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int]) -> str:
    if site.graph.opset < 10:
        return site.add("Slice", x, like=x, starts=starts, ends=ends, axes=axes)
    return site.add("Slice", x, *map(integers, (starts, ends, axes)), like=x)


def padded(site: Site, x: str, pads: Sequence[int], mode: str = "constant") -> str:
    if site.graph.opset < 11:
        return site.add("Pad", x, like=x, pads=pads, mode=mode)
    return site.add("Pad", x, integers(pads), like=x, mode=mode)


def reshaped(site: Site, x: str, shape: Sequence[int]) -> str:
    return site.add("Reshape", x, integers(shape), like=x)


def transposed(site: Site, x: str, order: Sequence[int]) -> str:
    return site.add("Transpose", x, like=x, perm=order)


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
