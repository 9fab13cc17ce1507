"""The nodes that a fake-quantised model adds to a network: roundings and noise."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import NodeBuilder
from sdkdiff._verdict.quantsim.network import CONTRIB_DOMAIN
from sdkdiff._verdict.quantsim.schemes import FLOAT8_LARGEST

_FLOAT32_DIGITS, _BFLOAT16_DIGITS, _FLOAT8_DIGITS = 24, 8, 4
"""The bits of each significand."""
_FLOAT8_SMALLEST_NORMAL = 2.0**-6
_LARGEST_SPLIT = 1e33
"""`_to_digits` would overflow above this. Such values are masks, which need no rounding."""


class NoiseBuilder(NodeBuilder):
    """Each method appends to `nodes`, and takes and returns tensors' names."""

    def __init__(self) -> None:
        super().__init__("simulated#")
        self.inputs: dict[str, Array] = {}
        """A value for each input that was added."""

    def input(self, value: Array) -> str:
        name = self.new_name()
        self.inputs[name] = value
        return name

    def number(self, value: float) -> str:
        return self.add("Constant", value=helper.make_tensor("", onnx.TensorProto.FLOAT, [], [value]))

    def integers(self, *values: int) -> str:
        return self.add("Constant", value=helper.make_tensor("", onnx.TensorProto.INT64, [len(values)], values))

    def cast(self, name: str, source: Any, target: Any) -> str:
        if np.dtype(source) == np.dtype(target):
            return name
        return self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))

    def to_fixed_point(self, name: str, scale: str, zero_point: str) -> str:
        """onnxruntime's own forms of these two operators take 16 bits under any opset."""
        codes = self.add("QuantizeLinear", name, scale, zero_point, domain=CONTRIB_DOMAIN)
        return self.add("DequantizeLinear", codes, scale, zero_point, domain=CONTRIB_DOMAIN)

    def to_bfloat16(self, name: str) -> str:
        """In arithmetic, as is `to_float8`, since a Cast to either needs a later opset than many models have."""
        return self.add("Where", self._is_under(name, _LARGEST_SPLIT), self._to_digits(name, _BFLOAT16_DIGITS), name)

    def to_float8(self, name: str, scale: str) -> str:
        """Saturates."""
        scaled = self.add("Div", name, scale)
        scaled = self.add("Max", self.add("Min", scaled, self.number(FLOAT8_LARGEST)), self.number(-FLOAT8_LARGEST))
        # The last bit of this number is worth one step between subnormals, so a sum with it rounds to such steps.
        carrier = self.number(1.5 * _FLOAT8_SMALLEST_NORMAL * 2.0 ** (_FLOAT32_DIGITS - _FLOAT8_DIGITS))
        subnormal = self.add("Sub", self.add("Add", scaled, carrier), carrier)
        is_subnormal = self._is_under(scaled, _FLOAT8_SMALLEST_NORMAL)
        return self.add(
            "Mul", self.add("Where", is_subnormal, subnormal, self._to_digits(scaled, _FLOAT8_DIGITS)), scale
        )

    def _is_under(self, name: str, size: float) -> str:
        return self.add("Less", self.add("Abs", name), self.number(size))

    def _to_digits(self, name: str, digits: int) -> str:
        """Veltkamp's splitting: the nearest number with so many bits of significand."""
        raised = self.add("Mul", name, self.number(2.0 ** (_FLOAT32_DIGITS - digits) + 1))
        return self.add("Sub", raised, self.add("Sub", raised, name))
