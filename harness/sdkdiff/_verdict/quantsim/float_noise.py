"""How far a correct floating-point kernel may move a value, and seeded noise of that size."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from sdkdiff._core.numerics import NumberFormat
from sdkdiff._core.outcome import Array
from sdkdiff._verdict import operators
from sdkdiff._verdict.precisions import RELATIVE_NOISE

NOISE_NEAR_ONE = {NumberFormat.FLOAT32: 2.0**-22, NumberFormat.FLOAT16: 2.0**-11, NumberFormat.BFLOAT16: 2.0**-8}
"""The absolute error of a result that is worked out from terms near 1: two roundings in float32, else its storage."""
_FLOAT32_EPSILON = 2.0**-23
_OFFSETS = 4096
"""The places at which a window may start: so many that two tensors seldom get the same noise."""


def format_of(dtype: np.dtype[Any], declared: NumberFormat) -> NumberFormat:
    """A tensor that the model itself keeps in float16 has that noise on any toolchain."""
    return NumberFormat.FLOAT16 if dtype == np.float16 and declared is NumberFormat.FLOAT32 else declared


def on_reading(node: onnx.NodeProto, number_format: NumberFormat) -> float:
    """The relative noise of a node's inputs, which stands for the rounding of terms that later cancel."""
    one_rounding = node.op_type in operators.EXACT or node.op_type in operators.SIMPLE_ARITHMETIC
    decides = operators.can_jump(node) and node.op_type not in operators.COMPUTING_BEFORE_THEY_DECIDE
    return 0.0 if one_rounding or decides else RELATIVE_NOISE[number_format]


def on_writing(node: onnx.NodeProto, number_format: NumberFormat, terms: float = 1.0) -> tuple[float, float]:
    """The relative and the absolute noise of a node's result, each element of which is a sum of `terms`."""
    if node.op_type in operators.EXACT:
        return 0.0, 0.0
    relative = max(RELATIVE_NOISE[number_format], _FLOAT32_EPSILON * math.sqrt(terms))
    return relative, NOISE_NEAR_ONE[number_format] if node.op_type in operators.ABSOLUTELY_ACCURATE else 0.0


@dataclass(frozen=True)
class Disturbance:
    """An input of the fake-quantised model that takes uniform noise in the shape of `tensor`."""

    tensor: str
    centre: float
    reach: float
    dtype: np.dtype[Any]


class FloatNoise:
    """Every draw is a window on a pool of random numbers, so it costs neither time nor memory."""

    def __init__(self, disturbances: Mapping[str, Disturbance]) -> None:
        self._disturbances = disturbances
        self._pools: dict[tuple[float, float, np.dtype[Any]], Array] = {}
        self._random = random.Random(0)

    def draw(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
        """A value for each disturbance: a single number where `shapes` lacks its tensor."""
        return {name: self._window(each, shapes.get(each.tensor, ())) for name, each in self._disturbances.items()}

    def _window(self, disturbance: Disturbance, shape: tuple[int, ...]) -> Array:
        size, kind = math.prod(shape), (disturbance.centre, disturbance.reach, disturbance.dtype)
        if kind not in self._pools or self._pools[kind].size < size + _OFFSETS:
            generator = np.random.default_rng(self._random.getrandbits(32))
            pool = generator.random(size + _OFFSETS, np.float32)
            pool -= 0.5
            pool *= 2 * disturbance.reach
            pool += disturbance.centre
            self._pools[kind] = pool.astype(disturbance.dtype, copy=False)
        start = self._random.randrange(_OFFSETS)
        return self._pools[kind][start : start + size].reshape(shape)
