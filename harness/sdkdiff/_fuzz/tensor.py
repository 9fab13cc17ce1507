"""What the generator knows about a tensor without computing it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

DType = np.dtype[Any]
Shape = tuple[int, ...]

F16, F32, F64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
I8, I16, I32, I64 = np.dtype("int8"), np.dtype("int16"), np.dtype("int32"), np.dtype("int64")
U8, U16, BOOL = np.dtype("uint8"), np.dtype("uint16"), np.dtype("bool")


@dataclass(frozen=True, slots=True)
class Tensor:
    """`low` and `high` are sure bounds if it is exact. If not they estimate, but a `low` of 0 or more holds."""

    name: str
    shape: Shape
    dtype: DType
    low: float
    high: float
    exact: bool = True
    """Every correct toolchain computes the same bits, so a step function such as Floor may safely read it."""
    step: float | None = None
    """The scale of the DequantizeLinear that made it, if that has only one."""
    final: bool = False
    """Nothing may read it, as releases of the specification differ on its shape."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def peak(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def shaped(self, shape: Shape | list[int]) -> "Tensor":
        return dataclasses.replace(self, shape=tuple(shape))

    def resized(self, axis: int, size: int) -> "Tensor":
        shape = list(self.shape)
        shape[axis] = size
        return self.shaped(shape)

    def typed(self, dtype: DType) -> "Tensor":
        return dataclasses.replace(self, dtype=dtype)

    def within(self, low: float, high: float) -> "Tensor":
        return dataclasses.replace(self, low=low, high=high)

    def including(self, *values: float) -> "Tensor":
        return self.within(min(self.low, *values), max(self.high, *values))

    def computed(self, low: float, high: float) -> "Tensor":
        """The result of arithmetic on this tensor, which only integers come through exactly."""
        return dataclasses.replace(self, low=low, high=high, exact=self.exact and not self.is_float)

    def mixed(self, other: "Tensor") -> "Tensor":
        """Each element is taken from this tensor or from `other`."""
        return dataclasses.replace(self.including(other.low, other.high), exact=self.exact and other.exact)
