"""Operators that work on each element by itself."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from onnx import helper

from sdkdiff._fuzz.draft import BOOL, F16, F32, F64, I8, I32, I64, U8, DType, ModelDraft, Tensor, Unfit
from sdkdiff._fuzz.rules.operands import Domain, broadcast_shape, fitted, joint_shape, operand, partner, scalar

Rule = Callable[[ModelDraft, Tensor], Tensor]
Bounds = Callable[[Tensor], tuple[float, float]]

_CAST_TARGETS = (F32, F32, F16, F16, F64, I32, I64, I8, U8, BOOL)


def unary(bounds: Bounds | tuple[float, float], *, exact: bool = False, **options: tuple[object, ...]) -> Rule:
    """`bounds` gives the result's range. Each option lists an attribute's values other than its default."""

    def rule(d: ModelDraft, x: Tensor) -> Tensor:
        low, high = bounds(x) if callable(bounds) else bounds
        attributes = {name: d.choose(name, None, *values) for name, values in options.items()}
        return d.emit(d.op, [x], x.within(low, high) if exact else x.computed(low, high), **attributes)

    return rule


def unchanged(x: Tensor) -> tuple[float, float]:
    return x.low, x.high


def either_sign(x: Tensor) -> tuple[float, float]:
    return -x.peak, x.peak


def negated(x: Tensor) -> tuple[float, float]:
    return -x.high, -x.low


def magnitude(x: Tensor) -> tuple[float, float]:
    return 0, x.peak


def rectified(x: Tensor) -> tuple[float, float]:
    return max(x.low, 0), max(x.high, 0)


def leaky(x: Tensor) -> tuple[float, float]:
    return min(x.low / 2, -0.5), max(x.high, 0.5)


def rounded(x: Tensor) -> tuple[float, float]:
    return math.floor(x.low), math.ceil(x.high)


def exponential(x: Tensor) -> tuple[float, float]:
    return 0, math.exp(x.peak)


def clip(d: ModelDraft, x: Tensor) -> Tensor:
    pairs = [(0, 6), (-1, 1), (0, 1), (1, 2)] + ([(-0.5, 0.75), (-1.5, -0.25)] if x.is_float else [])
    low, high = d.choose("bounds", *[pair for pair in pairs if pair[0] >= 0 or x.dtype.kind != "u"])
    missing = d.choose("missing", "", "min", "max")
    bounds = [None if missing == "min" else scalar(x, low), None if missing == "max" else scalar(x, high)]
    floor, ceiling = -math.inf if missing == "min" else low, math.inf if missing == "max" else high
    return d.emit("Clip", [x, *bounds], x.within(*(min(max(end, floor), ceiling) for end in (x.low, x.high))))


def prelu(d: ModelDraft, x: Tensor) -> Tensor:
    shape = broadcast_shape(d, x.shape)
    if np.broadcast_shapes(shape, x.shape) != x.shape:
        raise Unfit
    return d.emit("PRelu", [x, operand(d, shape, x.dtype, -0.5, 1, constant=0.9)], x.computed(*either_sign(x)))


def cast(d: ModelDraft, x: Tensor) -> Tensor:
    targets = [dtype for dtype in _CAST_TARGETS if _casts_safely(x, dtype)]
    if not d.style.exact_floats:
        targets = [dtype for dtype in targets if dtype not in (F16, F64)]
    dtype = d.dice.choice([dtype for dtype in targets if dtype in d.wanted_types] or targets)
    result = x.typed(dtype)
    if dtype == BOOL:
        result = result.within(0, 1)
    elif dtype.kind != "f":
        result = result.within(math.trunc(x.low), math.trunc(x.high))
    elif not d.style.exact_floats or not np.can_cast(x.dtype, dtype):
        result = dataclasses.replace(result, exact=False)
    if d.op == "CastLike":
        return d.emit("CastLike", [x, np.zeros((), dtype)], result)
    return d.emit("Cast", [x], result, to=helper.np_dtype_to_tensor_dtype(dtype))


def _casts_safely(x: Tensor, dtype: DType) -> bool:
    """A cast out of the target's range is undefined, and one to an integer is a step function."""
    if dtype.kind == "f":
        return dtype != F16 or x.peak < 1000
    return x.exact and (dtype == BOOL or np.iinfo(dtype).min <= x.low <= x.high <= np.iinfo(dtype).max)


def arithmetic(d: ModelDraft, x: Tensor) -> Tensor:
    """Add, Sub and Mul."""
    a, b = x, partner(d, x)
    if d.chance(0.3):
        a, b = b, a
    if d.op == "Mul":
        ends = [p * q for p in (a.low, a.high) for q in (b.low, b.high)]
    else:
        ends = [a.low + b.low, a.high + b.high] if d.op == "Add" else [a.low - b.high, a.high - b.low]
    # A float's negative `low` is an estimate, so no bound that rests on one is sure.
    low = min(*ends, -1e-3) if x.is_float and (min(a.low, b.low) < 0 or d.op == "Sub") else min(ends)
    return d.emit(d.op, [a, b], a.mixed(b).shaped(joint_shape(a, b)).computed(low, max(ends)))


def divide(d: ModelDraft, x: Tensor) -> Tensor:
    if x.is_float and d.flag("as divisor"):
        top = d.constant(scalar(x, 1)) if d.chance(0.5) else partner(d, x)
        bottom = fitted(d, x, Domain.POSITIVE)
    else:
        top, bottom = x, operand(d, broadcast_shape(d, x.shape), x.dtype, 0.5 if x.is_float else 1, 3)
    peak = top.peak / bottom.low
    result = top.mixed(bottom).shaped(joint_shape(top, bottom)).computed(-peak if top.low < 0 else 0, peak)
    return d.emit("Div", [top, bottom], result)


def modulo(d: ModelDraft, x: Tensor) -> Tensor:
    divisor = d.constant(scalar(x, d.choose("divisor", 2, 3, -2)))
    return d.emit("Mod", [x, divisor], x.within(-3, 3), fmod=1 if x.is_float else d.choose("fmod", None, 1))


def power(d: ModelDraft, x: Tensor) -> Tensor:
    exponent = d.choose("exponent", 2.0, 3.0, 1.0, 0.5, -1.0, 1.5, -0.5)
    x = fitted(d, x, Domain.SMALL)
    if exponent not in (1, 2, 3):
        x = fitted(d, x, Domain.POSITIVE)
    peak = max(x.peak**exponent, 4 if exponent < 0 else 0) if x.peak else 1
    dtype = I64 if exponent.is_integer() and d.opset >= 12 and x.dtype != F16 and d.chance(0.15) else x.dtype
    shape = d.choose("exponent shape", (), (1,) * min(x.rank, 1))
    return d.emit("Pow", [x, np.full(shape, exponent, dtype)], x.computed(0 if exponent == 2 else -peak, peak))


def variadic(d: ModelDraft, x: Tensor) -> Tensor:
    """Min, Max, Sum and Mean."""
    operands = [x, *(partner(d, x) for _ in range(d.choose("others", 1, 0, 2)))]
    try:
        result = x.shaped(joint_shape(*operands))
    except ValueError as error:
        raise Unfit from error
    for other in operands:
        result = result.mixed(other)
    if d.op in ("Sum", "Mean"):
        factor = len(operands) if d.op == "Sum" else 1
        result = result.computed(min(result.low * factor, result.low), result.high * factor)
    d.dice.shuffle(operands)
    return d.emit(d.op, operands, result)


def predicate(d: ModelDraft, x: Tensor) -> Tensor:
    """Comparisons, and And, Or and Xor."""
    other = partner(d, x)
    if not other.exact:
        raise Unfit
    return d.emit(d.op, [x, other], x.shaped(joint_shape(x, other)).typed(BOOL).within(0, 1))


def where(d: ModelDraft, x: Tensor) -> Tensor:
    if x.dtype == BOOL:
        condition, x = x, operand(d, x.shape, F32)
    else:
        condition = operand(d, broadcast_shape(d, x.shape), BOOL, constant=0.3)
        if d.flag("negated"):
            condition = d.emit("Not", [condition], condition)
    branches = [x, partner(d, x)]
    d.dice.shuffle(branches)
    try:
        shape = joint_shape(condition, *branches)
    except ValueError as error:
        raise Unfit from error
    return d.emit("Where", [condition, *branches], branches[0].mixed(branches[1]).shaped(shape))
