"""What a `.tflite` file says of each tensor, kept in the attributes of the operators that touch it.

There it survives every cut and renaming, which a table by the tensors' names would not.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from sdkdiff._core.outcome import Array

DOMAIN = "tflite"
DYNAMIC = -1
BIASED = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}
"""By operator, the slots of its input, its weights and its bias."""
_SCALE = re.compile(r"(in|out)put\d+_scale")


@dataclass(frozen=True)
class Quantisation:
    """x = (q - zero_point) * scale. Several scales run along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    def real(self, codes: Array) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(codes.ndim)] if len(self.scales) > 1 else []
        scales, zero_points = (np.reshape(each, shape).astype(np.float32) for each in (self.scales, self.zero_points))
        return np.asarray((codes.astype(np.float32) - zero_points) * scales)

    def times(self, weights: "Quantisation") -> "Quantisation":
        """That of a bias, which is added to the products of the two."""
        scales = tuple((np.float32(self.scales[0]) * np.array(weights.scales, np.float32)).tolist())
        return Quantisation(scales, (0,) * len(scales))


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def is_scale(node: onnx.NodeProto, attribute: str) -> bool:
    return node.domain == DOMAIN and bool(_SCALE.fullmatch(attribute))


def integers(name: str, values: Sequence[int]) -> AttributeProto:
    return helper.make_attribute(name, values, attr_type=AttributeProto.INTS)


def describe_output(node: onnx.NodeProto, slot: int, element: int, shape: Sequence[int]) -> None:
    node.attribute.extend(
        [helper.make_attribute(f"output{slot}_type", element), integers(f"output{slot}_shape", shape)]
    )


def describe_quantisation(node: onnx.NodeProto, port: str, quantisation: Quantisation) -> None:
    """`port` is such as `input1`."""
    node.attribute.append(helper.make_attribute(f"{port}_scale", quantisation.scales))
    node.attribute.append(integers(f"{port}_zero_point", quantisation.zero_points))
    if len(quantisation.scales) > 1:
        node.attribute.append(helper.make_attribute(f"{port}_axis", quantisation.axis))


def declared_outputs(node: onnx.NodeProto) -> Iterator[onnx.ValueInfoProto]:
    known = attributes_of(node)
    for slot, name in enumerate(node.output):
        yield declaration(name, known[f"output{slot}_type"], known[f"output{slot}_shape"])


def declaration(name: str, element: int, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, [None if size < 0 else size for size in shape])


def quantisations(graph: onnx.GraphProto) -> dict[str, Quantisation]:
    """By tensor. A quantised bias that has none of its own gets the usual one."""
    found: dict[str, Quantisation] = {}
    stored = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        known = attributes_of(node)
        for side, names in (("input", node.input), ("output", node.output)):
            for slot, name in enumerate(names):
                if name not in found and (scales := known.get(f"{side}{slot}_scale")):
                    zero_points, axis = known[f"{side}{slot}_zero_point"], known.get(f"{side}{slot}_axis", 0)
                    found[name] = Quantisation(tuple(scales), tuple(zero_points), axis)
        given, weights, bias = biased_operands(node)
        is_integer = stored.get(bias) in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
        if is_integer and given in found and weights in found:
            found.setdefault(bias, found[given].times(found[weights]))
    return found


def biased_operands(node: onnx.NodeProto) -> tuple[str, ...]:
    """The names of its input, weights and bias, each empty if it has none."""
    slots = BIASED.get(node.op_type, (len(node.input),) * 3)
    return tuple(node.input[slot] if slot < len(node.input) else "" for slot in slots)
