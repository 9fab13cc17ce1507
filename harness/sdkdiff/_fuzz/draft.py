"""One model while it is being generated: what is known of its tensors without computing them, and its dice."""

import dataclasses
import functools
import math
import random
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import NodeBuilder
from sdkdiff._graph.edit import make_model, remove_unused
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import Model

DType = np.dtype[Any]
Shape = tuple[int, ...]

F16, F32, F64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
I8, I16, I32, I64 = np.dtype("int8"), np.dtype("int16"), np.dtype("int32"), np.dtype("int64")
U8, U16, BOOL = np.dtype("uint8"), np.dtype("uint16"), np.dtype("bool")

T = TypeVar("T", bound=Hashable)

SAMPLES = 2
MOST_ELEMENTS = 40_000
_SMALL_SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6)
_VECTOR_EDGES = (7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 40, 48, 63, 64, 65)
"""Kernels work in blocks of 8 to 64 lanes, and go wrong in the last, partial one."""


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


class Coverage:
    """Counts of the operator pairs and attribute values in the models so far, so that the next one tries others."""

    def __init__(self) -> None:
        self.pairs: Counter[tuple[str, str]] = Counter()
        self._values: Counter[tuple[Hashable, Hashable]] = Counter()

    def fresher_value(self, dice: random.Random, context: Hashable, options: Sequence[T]) -> T:
        """An option never taken in this context if there is one, else the less used of two."""
        untried = [option for option in options if not self._values[context, option]]
        chosen = min(dice.choices(untried or options, k=2), key=lambda option: self._values[context, option])
        self._values[context, chosen] += 1
        return chosen

    def fresher_follower(self, before: str, candidates: Sequence[str]) -> str:
        """The first candidate that has never followed `before`, else the first. Weights thus rule in the long run."""
        return next((name for name in candidates if not self.pairs[before, name]), candidates[0])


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
    sizes: Sequence[int] = ()
    """Those seen in the user's models."""
    habits: Mapping[tuple[str, str], Sequence[Hashable]] = field(default_factory=dict)
    """By operator and attribute, the values seen in the user's models."""


@functools.cache
def attributes_of(op: str, opset: int) -> frozenset[str]:
    return frozenset(onnx.defs.get_schema(op, opset).attributes)


Operand = Tensor | Array | None


def ints(values: Sequence[int] | int) -> Array:
    return np.array(values, I64)


class ModelDraft(NodeBuilder):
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
        return self.dice.choice((self.style.sizes or _VECTOR_EDGES) if self.chance(0.35) else _SMALL_SIZES)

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


def assemble(d: ModelDraft, last: Tensor, name: str) -> Case:
    """Decides which tensors are outputs, and how much of their shapes is declared."""
    outputs = _outputs(d, last)
    model = make_model(d.opset, "fuzz", node=d.nodes, initializer=d.initializers)
    remove_unused(model.graph, keep=[tensor.name for tensor in outputs])
    read = GraphIndex(model.graph).consumers
    inputs = [(tensor, samples) for tensor, samples in d.inputs if tensor.name in read]
    # Squeeze without axes has no rank unless every size is known.
    symbolic = d.chance(0.3) and not any(map(_squeezes_all, d.nodes))
    declared = not symbolic and d.chance(0.7)
    model.graph.input.extend(_declare(x, _symbolic_shape(d, x) if symbolic else x.shape) for x, _ in inputs)
    model.graph.output.extend(_declare(y, y.shape if declared and not y.final else [None] * y.rank) for y in outputs)
    samples = tuple({x.name: stacked[number, ...] for x, stacked in inputs} for number in range(SAMPLES))
    return Case(name, Model.from_proto(model), samples)


def _outputs(d: ModelDraft, last: Tensor) -> list[Tensor]:
    producer = {name: node for node in d.nodes for name in node.output}
    node = producer.get(last.name)
    if node and node.op_type == "DequantizeLinear" and d.chance(0.4):
        last = d.made[node.input[0]]
    # An inner tensor that is also an output must survive any fusion.
    inner = [d.dice.choice(d.trail)] if d.chance(0.1) else []
    return list({x.name: x for x in (last, *d.side_outputs, *inner) if x.name in producer}.values())


def _squeezes_all(node: onnx.NodeProto) -> bool:
    return node.op_type == "Squeeze" and len(node.input) == 1 and not node.attribute


def _symbolic_shape(d: ModelDraft, x: Tensor) -> list[int | str]:
    """Mostly the first axis, as a batch is. Axes of one size share a name, so that it never stands for two sizes."""
    return [f"n{size}" if d.chance(0.2 if axis else 0.8) else size for axis, size in enumerate(x.shape)]


def _declare(x: Tensor, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)
