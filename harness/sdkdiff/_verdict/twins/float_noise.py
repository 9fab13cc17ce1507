"""Seeded noise for the twins of floating-point operators."""

import math
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._verdict.twins.graph import Disturbance

_OFFSETS = 4096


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
            uniform = 2 * generator.random(size + _OFFSETS, np.float32) - 1
            self._pools[kind] = (disturbance.centre + disturbance.reach * uniform).astype(disturbance.dtype)
        start = self._random.randrange(_OFFSETS)
        return self._pools[kind][start : start + size].reshape(shape)
