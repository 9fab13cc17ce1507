"""Faults of the kinds that SDKs have, planted in one named layer of a float or QDQ model."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper


class NotApplicable(Exception):
    """This layer cannot have this fault."""


class Layer:
    """One node, with the means to tamper with it. `right` is its healthy output and `weights` its float weights."""

    def __init__(self, model: onnx.ModelProto, name: str, right: np.ndarray, weights: np.ndarray) -> None:
        self.graph = model.graph
        self.node = next(node for node in model.graph.node if node.name == name)
        self.right, self.weights = right, weights
        self.rms = float(np.sqrt(np.mean(right.astype(np.float64) ** 2)))
        self.channel_axis = 1 if self.node.op_type.startswith("Conv") else right.ndim - 1
        self._last = self.node
        self._names = 0

    def require(self, condition: object) -> None:
        if not condition:
            raise NotApplicable

    def then(self, operator: str, *operands: object, **attributes: object) -> None:
        """Pass the layer's output through one more operator."""
        result, self._last.output[0] = self._last.output[0], self._name()
        inputs = [self._last.output[0], *map(self._constant, operands)]
        self._last = self._insert(self._position(self._last) + 1, operator, inputs, result, attributes)

    def before(self, slot: int, operator: str, *operands: object, **attributes: object) -> None:
        """Pass one of the layer's inputs through one more operator."""
        inputs = [self.node.input[slot], *map(self._constant, operands)]
        self.node.input[slot] = self._name()
        self._insert(self._position(self.node), operator, inputs, self.node.input[slot], attributes)

    def zero(self, axis: int, positions: slice) -> None:
        mask = np.ones([size if other == axis else 1 for other, size in enumerate(self.right.shape)], np.float32)
        np.moveaxis(mask, axis, 0)[positions] = 0
        self.then("Mul", mask)

    def _insert(self, at: int, operator: str, inputs: list[str], output: str, attributes: dict) -> onnx.NodeProto:
        self.graph.node.insert(at, helper.make_node(operator, inputs, [output], **attributes))
        return self.graph.node[at]

    def _position(self, node: onnx.NodeProto) -> int:
        return next(at for at, other in enumerate(self.graph.node) if other.output[0] == node.output[0])

    def _constant(self, value: object) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.graph.initializer.append(numpy_helper.from_array(array, self._name()))
        return self.graph.initializer[-1].name

    def _name(self) -> str:
        self._names += 1
        return f"planted_{self._names}"


Fault = Callable[[Layer, float], None]
FAULTS: dict[str, Fault] = {}
SIZE = 0.25
"""The usual size of the faults that have one: the share by which a scale is off, or of the channels affected."""


def _fault(function: Fault) -> Fault:
    FAULTS[function.__name__.replace("_", "-")] = function
    return function


@_fault
def wrong_scale(layer: Layer, size: float) -> None:
    layer.then("Mul", 1 - size)


@_fault
def wrong_zero_point(layer: Layer, size: float) -> None:
    layer.then("Add", size * layer.rms)


@_fault
def no_bias(layer: Layer, size: float) -> None:
    layer.require(len(layer.node.input) > 2)
    del layer.node.input[2]


@_fault
def zeroed_channels(layer: Layer, size: float) -> None:
    channels = layer.right.shape[layer.channel_axis]
    layer.zero(layer.channel_axis, slice(-max(1, int(channels * size)), None))


@_fault
def swapped_channels(layer: Layer, size: float) -> None:
    order = np.arange(layer.right.shape[layer.channel_axis])
    layer.require(order.size > 1)
    order[[0, -1]] = order[[-1, 0]]
    layer.then("Gather", order, axis=layer.channel_axis)


@_fault
def zeroed_border(layer: Layer, size: float) -> None:
    layer.require(layer.right.ndim == 4 and layer.right.shape[3] > 1)
    layer.zero(3, slice(-1, None))


@_fault
def shifted_pixel(layer: Layer, size: float) -> None:
    layer.require(layer.right.ndim == 4 and layer.right.shape[3] > 1)
    layer.then("Gather", np.roll(np.arange(layer.right.shape[3]), 1), axis=3)


@_fault
def wrong_layout(layer: Layer, size: float) -> None:
    layer.require(layer.right.ndim == 4 and min(layer.right.shape[1], layer.right.shape[3]) > 1)
    layer.then("Transpose", perm=[0, 2, 3, 1])
    layer.then("Reshape", layer.right.shape)


@_fault
def flipped_kernel(layer: Layer, size: float) -> None:
    layer.require(layer.weights.ndim == 4 and layer.weights.shape[3] > 1)
    layer.before(1, "Gather", np.arange(layer.weights.shape[3])[::-1], axis=3)


@_fault
def edge_padding(layer: Layer, size: float) -> None:
    pads = next((attribute.ints for attribute in layer.node.attribute if attribute.name == "pads"), [])
    layer.require(layer.node.op_type == "Conv" and any(pads))
    layer.before(0, "Pad", [0, 0, *pads[:2], 0, 0, *pads[2:]], mode="edge")
    pads[:] = [0] * len(pads)


@_fault
def short_sum(layer: Layer, size: float) -> None:
    """The last input channels are left out of every sum."""
    axis = 1 if layer.node.op_type == "Conv" else 0
    layer.require(layer.weights.shape[axis] > 1)
    mask = np.ones([count if other == axis else 1 for other, count in enumerate(layer.weights.shape)], np.float32)
    np.moveaxis(mask, axis, 0)[-max(1, int(mask.size * size)) :] = 0
    layer.before(1, "Mul", mask)


@_fault
def early_saturation(layer: Layer, size: float) -> None:
    limit = float(np.abs(layer.right).max()) * (1 - 2 * size)
    layer.then("Clip", -limit, limit)


@_fault
def wraparound(layer: Layer, size: float) -> None:
    period = 2 * float(np.abs(layer.right).max()) * (1 - size)
    layer.then("Add", 2.5 * period)
    layer.then("Mod", period, fmod=1)
    layer.then("Sub", period / 2)


@_fault
def lost_low_bits(layer: Layer, size: float) -> None:
    step = float(np.abs(layer.right).max()) * size / 2
    layer.then("Div", step)
    layer.then("Floor")
    layer.then("Mul", step)


@_fault
def stray_relu(layer: Layer, size: float) -> None:
    layer.require((layer.right < 0).any())
    layer.then("Relu")


@_fault
def corrupt_values(layer: Layer, size: float) -> None:
    """One value in a hundred has its sign flipped."""
    signs = np.ones(layer.right.shape, np.float32)
    signs.flat[np.random.default_rng(0).choice(signs.size, max(1, signs.size // 100), replace=False)] = -1
    layer.then("Mul", signs)
