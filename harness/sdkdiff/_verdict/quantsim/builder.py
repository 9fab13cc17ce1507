"""The nodes that a fake-quantised model adds to a network: roundings and noise."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import onnx
from onnx import helper

from sdkdiff._core.numerics import NumberFormat, Precision
from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import NodeBuilder
from sdkdiff._graph.edit import replace_all
from sdkdiff._graph.index import subgraphs, tensors_read
from sdkdiff._verdict import operators
from sdkdiff._verdict.precisions import RELATIVE_NOISE, format_of_constants
from sdkdiff._verdict.quantsim import float_noise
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


class Bodies:
    """Noise inside the bodies of If, Loop and Scan.

    Their tensors cannot be made outputs, so neither their shapes nor their ranges are known. The noise is drawn in the
    graph instead, and where a format would round, it is as large as that rounding could be.
    """

    def __init__(self, builder: NoiseBuilder, dtypes: Mapping[str, np.dtype[Any]], precision: Precision) -> None:
        """`dtypes` has the float tensors, inside bodies and out."""
        self._build = builder
        self._dtypes = dtypes
        self._precision = precision

    def disturb(self, node: onnx.NodeProto, activations: Set[str]) -> None:
        """Edits the bodies of `node`, which may read the `activations` of the graphs around them."""
        around = self._build.nodes
        for body in subgraphs(node):
            self._build.nodes = []
            known = {*activations, *(value.name for value in body.input)}
            for inner in body.node:
                if operators.makes_activations(inner, tensors_read(inner), known):
                    known.update(inner.output)
                    self._add(inner, known)
                else:
                    self._build.nodes.append(inner)
            replace_all(body.node, self._build.nodes)
        self._build.nodes = around

    def _add(self, node: onnx.NodeProto, activations: Set[str]) -> None:
        own = self._precision.activations
        self.disturb(node, activations)
        for slot, name in enumerate(node.input):
            if name not in self._dtypes or not operators.is_data(node, slot):
                continue
            if name not in activations:
                node.input[slot] = self._stored(name, name, format_of_constants(node, self._precision))
            elif not own.is_quantised:
                node.input[slot] = self._disturbed(name, name, float_noise.on_reading(node, self._format(name)))
        self._build.nodes.append(node)
        for slot, name in enumerate(node.output):
            if name in self._dtypes and node.op_type not in operators.REARRANGING:
                raw = node.output[slot] = self._build.new_name()
                if own.is_quantised:
                    result = self._stored(raw, name, own)
                else:
                    result = self._disturbed(raw, name, *float_noise.on_writing(node, self._format(name)))
                self._build.append("Identity", [result], [name])

    def _format(self, tensor: str) -> NumberFormat:
        return float_noise.format_of(self._dtypes[tensor], self._precision.activations)

    def _stored(self, name: str, tensor: str, number_format: NumberFormat) -> str:
        if number_format is NumberFormat.FLOAT32:
            return name
        if not number_format.is_fixed_point:
            return self._disturbed(name, tensor, RELATIVE_NOISE[number_format] / 2)
        build, dtype = self._build, self._dtypes[tensor]
        name = build.cast(name, dtype, np.float32)
        largest = build.add("ReduceMax", build.add("Abs", name), keepdims=0)
        # Half a step of a symmetric quantiser whose range is up to twice what this tensor needs.
        noise = build.add("Mul", largest, self._random(name, 0.0, 2.0 ** (1 - number_format.bits)))
        return build.cast(build.add("Add", name, noise), np.float32, dtype)

    def _disturbed(self, name: str, tensor: str, relative: float, absolute: float = 0.0) -> str:
        if not relative:
            return name
        build, dtype = self._build, self._dtypes[tensor]
        wide = np.promote_types(dtype, np.float32)
        name = build.cast(name, dtype, wide)
        name = build.add("Mul", name, self._random(name, 1.0, relative))
        if absolute:
            name = build.add("Add", name, self._random(name, 0.0, absolute))
        return build.cast(name, wide, dtype)

    def _random(self, like: str, centre: float, reach: float) -> str:
        seed = float(self._build.last_number)
        return self._build.add("RandomUniformLike", like, low=centre - reach, high=centre + reach, seed=seed)
