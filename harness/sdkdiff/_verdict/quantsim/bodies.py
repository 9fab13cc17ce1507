"""Noise inside the bodies of If, Loop and Scan.

Their tensors cannot be made outputs, so neither their shapes nor their ranges are known. The noise is drawn in the
graph instead, and where a format would round, it is as large as that rounding could be.
"""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import onnx

from sdkdiff._core.numerics import NumberFormat, Precision
from sdkdiff._graph.edit import replace_all
from sdkdiff._graph.index import subgraphs, tensors_read
from sdkdiff._verdict import operators
from sdkdiff._verdict.precisions import RELATIVE_NOISE, format_of_constants
from sdkdiff._verdict.quantsim import float_noise
from sdkdiff._verdict.quantsim.builder import NoiseBuilder


class Bodies:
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
