"""One model while it is being generated, and the dice that decide it."""

import dataclasses
import functools
import math
import random
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import numpy_helper

from sdkdiff._core.outcome import Array
from sdkdiff._fuzz.steering import Coverage
from sdkdiff._fuzz.tensor import BOOL, F32, I64, DType, Shape, Tensor
from sdkdiff._graph.builder import NodeBuilder

T = TypeVar("T", bound=Hashable)
Operand = Tensor | Array | None

SAMPLES = 2
MOST_ELEMENTS = 40_000
_SMALL_SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6)
VECTOR_EDGES = (7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 40, 48, 63, 64, 65)
"""Kernels work in blocks of 8 to 64 lanes, and go wrong in the last, partial one."""


class Unfit(Exception):
    """A rule cannot be applied to this tensor. The generator takes back what it added, and goes on."""


@dataclass(frozen=True)
class Style:
    """What holds throughout one model."""

    opset: int
    plainness: float
    """How often a choice takes its usual value. Fusions fire only if nearly everything around them is usual."""
    quantised: float = 0.0
    """The share of float tensors that pass through QuantizeLinear and DequantizeLinear."""
    code_type: DType | None = None
    constant_nodes: bool = False
    exact_floats: bool = True
    """Both toolchains compute in float32, so that a float input reaches the first node unrounded."""
    sizes: Sequence[int] = VECTOR_EDGES
    habits: Mapping[tuple[str, str], Sequence[Hashable]] = field(default_factory=dict)
    """By operator and attribute, the values seen in the user's models."""


@functools.cache
def attributes_of(op: str, opset: int) -> frozenset[str]:
    return frozenset(onnx.defs.get_schema(op, opset).attributes)


def ints(values: Sequence[int] | int) -> Array:
    return np.array(values, I64)


class Draft(NodeBuilder):
    def __init__(self, style: Style, dice: random.Random, coverage: Coverage) -> None:
        super().__init__()
        self.style = style
        self.opset = style.opset
        self.dice = dice
        self.rng = np.random.default_rng(dice.getrandbits(64))
        self.op = ""
        """The operator whose rule is running."""
        self.previous_op = ""
        self.wanted_types: Sequence[DType] = ()
        """The types that the next operator takes."""
        self.inputs: list[tuple[Tensor, Array]] = []
        """Each with its samples, stacked."""
        self.trail: list[Tensor] = []
        """The tensors between one operator and the next, which a later one may read again."""
        self.side_outputs: list[Tensor] = []
        self.made: dict[str, Tensor] = {}
        self._coverage = coverage

    def chance(self, probability: float) -> bool:
        return self.dice.random() < probability

    def choose(self, what: str, usual: T, *unusual: T) -> T:
        """`usual`, or one of the others, preferring those not yet tried after the previous operator."""
        habits = self.style.habits.get((self.op, what))
        if habits and self.chance(0.5):
            habit = self.dice.choice(habits)
            return next((option for option in unusual if option == habit), usual)
        if not unusual or self.chance(self.style.plainness):
            return usual
        return self._coverage.fresher_value(self.dice, (self.previous_op, self.op, what), unusual)

    def flag(self, what: str) -> bool:
        return self.choose(what, False, True)

    def has(self, attribute: str) -> bool:
        return attribute in attributes_of(self.op, self.opset)

    def size(self) -> int:
        return self.dice.choice(self.style.sizes if self.chance(0.35) else _SMALL_SIZES)

    def spell_axis(self, axis: int, rank: int) -> int:
        return axis - rank if self.chance(0.3) else axis

    def values(self, shape: Shape, dtype: DType, low: float, high: float) -> Array:
        if dtype.kind == "f":
            return np.asarray(self.rng.uniform(low, high, shape), dtype)
        return np.asarray(self.rng.integers(math.ceil(low), math.floor(high) + 1, shape), dtype)

    def input(self, shape: Shape, dtype: DType = F32, low: float = -2, high: float = 2) -> Tensor:
        if math.prod(shape) > MOST_ELEMENTS:
            raise Unfit
        low, high = _representable(dtype, low, high)
        exact = self.style.exact_floats or dtype.kind != "f"
        tensor = Tensor(self.new_name("x"), shape, dtype, low, high, exact)
        self.inputs.append((tensor, self.values((SAMPLES, *shape), dtype, low, high)))
        return tensor

    def random_constant(self, shape: Shape, dtype: DType, low: float, high: float) -> Tensor:
        if math.prod(shape) > MOST_ELEMENTS:
            raise Unfit
        return self.constant(self.values(shape, dtype, *_representable(dtype, low, high)))

    def constant(self, array: Array) -> Tensor:
        low, high = (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
        exact = self.style.exact_floats or array.dtype.kind != "f"
        return Tensor(self.store(array), array.shape, array.dtype, low, high, exact)

    def emit(self, op: str, operands: Sequence[Operand], result: Tensor, **attributes: Any) -> Tensor:
        """Add a node whose output `result` describes. Operands and attributes that are None are left out."""
        return self.emit_many(op, operands, [result], **attributes)[0]

    def emit_many(
        self, op: str, operands: Sequence[Operand], results: Sequence[Tensor], **attributes: Any
    ) -> list[Tensor]:
        if not all(0 < result.size <= MOST_ELEMENTS and result.rank <= 6 for result in results):
            raise Unfit
        given = (each.name if isinstance(each, Tensor) else each for each in operands)
        inputs = self.names_of("" if each is None else each for each in given)
        named = [dataclasses.replace(result, name=self.new_name("t"), step=None) for result in results]
        label = f"{op.lower()}_{named[0].name[1:]}"
        self.append(op, inputs, [result.name for result in named], label, **attributes)
        self.made.update((result.name, result) for result in named)
        return named

    def emit_with_axes(
        self, op: str, x: Tensor, axes: Sequence[int] | None, result: Tensor, **attributes: Any
    ) -> Tensor:
        """Later opsets moved `axes` from an attribute to an input."""
        if "axes" in attributes_of(op, self.opset):
            return self.emit(op, [x], result, axes=axes, **attributes)
        return self.emit(op, [x, None if axes is None else ints(axes)], result, **attributes)

    def mark(self) -> tuple[int, ...]:
        return tuple(map(len, self._lists()))

    def take_back(self, mark: Sequence[int]) -> None:
        for items, length in zip(self._lists(), mark, strict=True):
            del items[length:]

    def _lists(self) -> tuple[list[Any], ...]:
        return self.nodes, self.initializers, self.inputs, self.trail, self.side_outputs

    def store(self, values: Array) -> str:
        name = self.new_name("c")
        if self.style.constant_nodes:
            self.append("Constant", [], [name], name, value=numpy_helper.from_array(values))
        else:
            self.initializers.append(numpy_helper.from_array(values, name))
        return name


def _representable(dtype: DType, low: float, high: float) -> tuple[float, float]:
    if dtype == BOOL:
        return 0, 1
    return (max(low, 0), high) if dtype.kind == "u" else (low, high)
