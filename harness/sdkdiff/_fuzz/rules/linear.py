"""Matrix products, normalisations and recurrent layers."""

import dataclasses

import numpy as np

from sdkdiff._fuzz.draft import F32, I32, U8, ModelDraft, Shape, Tensor, Unfit
from sdkdiff._fuzz.rules import quantised
from sdkdiff._fuzz.rules.operands import operand
from sdkdiff._fuzz.rules.windows import unit_gain

_FEWEST_NORMALISED = 4
"""The variance of fewer values is too often near zero, where dividing by it magnifies rounding."""
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _product(x: Tensor, shape: Shape | list[int], depth: int) -> Tensor:
    peak = x.peak + 1 if x.is_float else x.peak * 2 * depth
    return x.shaped(shape).computed(-peak, peak)


def _factor(d: ModelDraft, x: Tensor, shape: Shape, depth: int, channel_axis: int) -> Tensor:
    if not x.is_float:
        return operand(d, shape, x.dtype)
    if d.chance(0.3):
        return operand(d, shape, x.dtype, -unit_gain(depth), unit_gain(depth), constant=0.2, factor=True)
    return quantised.weights(d, shape, x.dtype, unit_gain(depth), channel_axis)[0]


def matmul(d: ModelDraft, x: Tensor) -> Tensor:
    form = d.choose("other", "matrix", "batched", "broadcast", "vector", "left")
    width = d.size()
    # On the right, the full range of a quantised `x` could saturate the product: see WEIGHT_CODE_LIMIT.
    if form == "left" and x.rank > 1 and not d.style.quantised:
        depth = x.shape[-2]
        left = _factor(d, x, (*x.shape[: -2 if d.chance(0.5) else 0], width, depth), depth, 0)
        return d.emit("MatMul", [left, x], _product(x, x.resized(-2, width).shape, depth))
    depth = x.shape[-1]
    if form == "vector":
        return d.emit("MatMul", [x, _factor(d, x, (depth,), depth, 0)], _product(x, x.shape[:-1], depth))
    batch = {"batched": x.shape[:-2], "broadcast": (1,) * (x.rank - 2)}.get(form, ())
    right = _factor(d, x, (*batch, depth, width), depth, len(batch) + 1)
    return d.emit("MatMul", [x, right], _product(x, x.resized(-1, width).shape, depth))


def gemm(d: ModelDraft, x: Tensor) -> Tensor:
    flip_a, flip_b = d.choose("transA", None, 1), d.dice.choice((None, 1))
    rows, depth = x.shape[::-1] if flip_a else x.shape
    width = d.size()
    shape = (width, depth) if flip_b else (depth, width)
    weights, scales = quantised.weights(d, shape, x.dtype, unit_gain(depth), 0 if flip_b else 1)
    bias_shape: Shape | None = d.choose(
        "bias shape", (width,), None, None, (), (1,), (1, width), (rows, 1), (rows, width)
    )
    bias = None if bias_shape is None else quantised.bias(d, bias_shape, x, scales)
    alpha, beta = d.choose("alpha", None, 1.0, 0.5, 2.0, -1.0), d.choose("beta", None, 1.0, 0.5, 2.0, -1.0, 0.0)
    result = _product(x, (rows, width), depth)
    return d.emit("Gemm", [x, weights, bias], result, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


def integer_matmul(d: ModelDraft, x: Tensor) -> Tensor:
    """QLinearMatMul and MatMulInteger, between the nodes that lead from float and back."""
    shape = (x.shape[-1], d.size())
    result = _product(x, x.resized(-1, shape[1]).shape, shape[0])
    inner = quantised.grid_for(d, x, plain=True)
    dtype = None if inner.zero_point.dtype == U8 else inner.zero_point.dtype
    grid = quantised.weight_grid(d, shape, unit_gain(shape[0]), 1, dtype)
    if grid.axis == 0:
        raise Unfit
    weights = quantised.weight_codes(d, shape, grid)
    codes = quantised.quantise(d, x, inner)
    if d.op == "QLinearMatMul":
        outer = quantised.grid_for(d, result, plain=True)
        operands = [codes, *inner.operands, weights, *grid.operands, *outer.operands]
        made = d.emit(d.op, operands, quantised.codes_like(result, outer.zero_point.dtype))
        return quantised.dequantise(d, made, outer, result)
    sums = d.emit(d.op, [codes, weights, inner.zero_point, grid.zero_point], result.typed(I32))
    scale = d.emit("Mul", [inner.scale, grid.scale], Tensor("", grid.scale.shape, F32, 0, 1))
    return d.emit("Mul", [d.emit("Cast", [sums], result, to=1), scale], result)


def einsum(d: ModelDraft, x: Tensor) -> Tensor:
    letters = "abcdef"[: x.rank]
    axis, width = d.dice.randrange(x.rank), d.size()
    sizes = {**dict(zip(letters, x.shape, strict=True)), "z": width}
    kept = [letter for letter in sizes if letter != letters[axis]]
    if d.flag("reordered"):
        d.dice.shuffle(kept)
    second = d.dice.choice((letters[axis] + "z", "z" + letters[axis]))
    other = _factor(d, x, tuple(sizes[letter] for letter in second), x.shape[axis], 0)
    result = _product(x, [sizes[letter] for letter in kept], x.shape[axis])
    return d.emit("Einsum", [x, other], result, equation=f"{letters},{second}->{''.join(kept)}")


def _scale_and_shift(d: ModelDraft, shape: Shape, x: Tensor) -> list[Tensor]:
    lowest = d.choose("least scale", 0.5, -1.5)
    return [d.random_constant(shape, x.dtype, lowest, 1.5), d.random_constant(shape, x.dtype, -1, 1)]


def _epsilon(d: ModelDraft) -> float | None:
    return d.choose("epsilon", None, 1e-3, 0.1)


def batch_norm(d: ModelDraft, x: Tensor) -> Tensor:
    shape = x.shape[1:2]
    moments = [d.random_constant(shape, x.dtype, -1, 1), d.random_constant(shape, x.dtype, 0.5, 2)]
    result = x.computed(-x.peak - 2, x.peak + 2)
    return d.emit(d.op, [x, *_scale_and_shift(d, shape, x), *moments], result, epsilon=_epsilon(d))


def require_spread(shape: Shape) -> None:
    if np.prod(shape) < _FEWEST_NORMALISED:
        raise Unfit


def instance_norm(d: ModelDraft, x: Tensor) -> Tensor:
    require_spread(x.shape[2:])
    return d.emit(d.op, [x, *_scale_and_shift(d, x.shape[1:2], x)], x.computed(-4, 4), epsilon=_epsilon(d))


def layer_norm(d: ModelDraft, x: Tensor) -> Tensor:
    axis = d.choose("axis", -1, *range(x.rank))
    require_spread(x.shape[axis:])
    operands = _scale_and_shift(d, x.shape[axis:], x)[: d.choose("operands", 2, 1)]
    return d.emit(d.op, [x, *operands], x.computed(-4, 4), axis=axis, epsilon=_epsilon(d))


def local_response_norm(d: ModelDraft, x: Tensor) -> Tensor:
    options = {"alpha": 0.1, "beta": 0.5, "bias": 2.0}
    attributes = {name: d.choose(name, None, value) for name, value in options.items()}
    return d.emit("LRN", [x], x.computed(-x.peak, x.peak), size=d.choose("size", 3, 1, 5), **attributes)


def softmax(d: ModelDraft, x: Tensor) -> Tensor:
    """Softmax, LogSoftmax and Hardmax."""
    axis = d.choose("axis", -1, *range(x.rank), *([None] if x.rank > 1 else []))
    result = x.computed(-2 * x.peak - 5, 0) if d.op == "LogSoftmax" else x.computed(0, 1)
    return d.emit(d.op, [x], result, axis=axis)


def recurrent(d: ModelDraft, x: Tensor) -> Tensor:
    steps, batch, depth = x.shape
    direction = d.choose("direction", None, "reverse", "bidirectional")
    ways, hidden = 1 + (direction == "bidirectional"), d.dice.choice((1, 2, 3, 4, 8, 9, 17))
    rows = _GATES[d.op] * hidden
    operands = [
        x,
        d.random_constant((ways, rows, depth), x.dtype, -unit_gain(depth), unit_gain(depth)),
        d.random_constant((ways, rows, hidden), x.dtype, -0.5 / hidden, 0.5 / hidden),
        d.random_constant((ways, 2 * rows), x.dtype, -0.5, 0.5) if d.chance(0.7) else None,
        None,
        d.random_constant((ways, batch, hidden), x.dtype, -1, 1) if d.flag("initial state") else None,
    ]
    reset = d.choose("linear_before_reset", None, 1) if d.op == "GRU" else None
    result = dataclasses.replace(x.computed(-1, 1), shape=(steps, ways, batch, hidden))
    return d.emit(d.op, operands, result, hidden_size=hidden, direction=direction, linear_before_reset=reset)
