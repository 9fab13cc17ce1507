"""Groups of nodes as exporters write them. Optimisers match these, and go wrong on those that nearly match."""

import itertools
import math

import numpy as np
from onnx import helper

from sdkdiff._fuzz.draft import BOOL, I64, ModelDraft, Tensor, Unfit, ints
from sdkdiff._fuzz.rules.linear import require_spread
from sdkdiff._fuzz.rules.movement import cut_points, follow_one, regrouped, transposed
from sdkdiff._fuzz.rules.operands import operand, scalar


def _commuted(d: ModelDraft, op: str, a: Tensor, b: Tensor | float, result: Tensor) -> Tensor:
    operands = [a, b if isinstance(b, Tensor) else scalar(a, b)]
    return d.emit(op, operands[::-1] if d.chance(0.25) else operands, result)


def gelu(d: ModelDraft, x: Tensor) -> Tensor:
    like = x.computed(-x.peak, x.peak)
    if d.chance(0.5):
        curve = d.emit("Erf", [d.emit("Div", [x, scalar(x, d.choose("divisor", math.sqrt(2), 1.5))], like)], like)
    else:
        cube = _commuted(d, "Mul", d.emit("Pow", [x, scalar(x, 3)], like), d.choose("cubic", 0.044715, 0.05), like)
        inner = _commuted(d, "Mul", _commuted(d, "Add", x, cube, like), math.sqrt(2 / math.pi), like)
        curve = d.emit("Tanh", [inner], like)
    gate, half = _commuted(d, "Add", curve, 1, like), d.choose("half", 0.5, 0.25)
    if d.chance(0.5):
        return _commuted(d, "Mul", _commuted(d, "Mul", x, half, like), gate, like)
    return _commuted(d, "Mul", _commuted(d, "Mul", x, gate, like), half, like)


def gated(d: ModelDraft, x: Tensor) -> Tensor:
    """Swish and its relatives: x times a function of x."""
    like = x.computed(-x.peak, x.peak)
    form = d.choose("gate", "Sigmoid", "scaled", "HardSigmoid", "Clip")
    if form == "Clip":
        gate = d.emit("Clip", [_commuted(d, "Add", x, 3, like), scalar(x, 0), scalar(x, 6)], like)
        return d.emit("Div", [_commuted(d, "Mul", x, gate, like), scalar(x, 6)], like)
    if form == "HardSigmoid":
        return _commuted(d, "Mul", x, d.emit(form, [x], like, alpha=d.choose("alpha", 1 / 6, 0.2)), like)
    inner = _commuted(d, "Mul", x, d.choose("factor", 1.702, -1.0), like) if form == "scaled" else x
    return _commuted(d, "Mul", x, d.emit("Sigmoid", [inner], like), like)


def spelt_out_norm(d: ModelDraft, x: Tensor) -> Tensor:
    """Layer or RMS normalisation, from its parts."""
    axes = list(d.choose("axes", (-1,), (x.rank - 1,), (-2, -1), (0,), (1,), (-2,)))
    require_spread(tuple(x.shape[axis] for axis in axes))
    like = x.computed(-4, 4)
    moment = like
    for axis in axes:
        moment = moment.resized(axis, 1)
    if d.chance(0.7):
        x = d.emit("Sub", [x, d.emit_with_axes("ReduceMean", x, axes, moment)], like)
    exponent = d.choose("exponent", 2, 2, None, 4)
    squares = d.emit("Mul", [x, x], like) if exponent is None else d.emit("Pow", [x, scalar(x, exponent)], like)
    variance = d.emit_with_axes("ReduceMean", squares, axes, moment)
    shifted = _commuted(d, "Add", variance, d.choose("epsilon", 1e-3, 0.1), moment)
    result = d.emit("Div", [x, d.emit("Sqrt", [shifted], moment)], like)
    shape = d.choose("affine shape", x.shape[axes[0] :], x.shape[-1:], (), (1,), x.shape)
    for op in ("Mul", "Add")[: d.choose("affine", 2, 1, 0)]:
        result = _commuted(d, op, result, d.random_constant(shape, x.dtype, 0.5, 1.5), like)
    return result


def attention(d: ModelDraft, x: Tensor) -> Tensor:
    keys, values = (operand(d, x.shape, x.dtype, -1, 1, constant=0.1, factor=True) for _ in range(2))
    scores = x.resized(-1, x.shape[-2]).computed(-4, 4)
    flipped = transposed(d, keys, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    product, root = d.emit("MatMul", [x, flipped], scores), math.sqrt(x.shape[-1])
    if d.chance(0.5):
        product = d.emit("Div", [product, scalar(x, root)], scores)
    else:
        product = _commuted(d, "Mul", product, 1 / root, scores)
    if d.flag("mask"):
        product = _commuted(d, "Add", product, operand(d, scores.shape[-1:], x.dtype, -3, 0), scores)
    return d.emit("MatMul", [d.emit("Softmax", [product], scores, axis=-1), values], x.computed(-1, 1))


def computed_reshape(d: ModelDraft, x: Tensor) -> Tensor:
    """A Reshape whose target is partly read from a tensor's shape at run time."""
    kept = d.dice.randint(1, x.rank - 1)
    rest = regrouped(d, x.shape[kept:], d.dice.randint(1, 2))
    one = Tensor("", (1,), I64, 1, x.size)
    shape = d.emit("Shape", [x], one.shaped([x.rank]))
    order = list(range(kept))[:: d.choose("order", 1, -1)]
    parts = []
    for axis in order:
        if d.chance(0.7):
            size = d.emit("Gather", [shape, ints(d.spell_axis(axis, x.rank))], one.shaped(()), axis=0)
            parts.append(d.emit_with_axes("Unsqueeze", size, [0], one))
        else:
            parts.append(d.emit("Slice", [shape, ints([axis]), ints([axis + 1])], one))
    tail = [ints([size]) for size in ([-1, *rest[1:]] if d.chance(0.5) else rest)]
    target = d.emit("Concat", [*parts, *tail], one.shaped([kept + len(rest)]), axis=0)
    return d.emit("Reshape", [x, target], x.shaped([*(x.shape[axis] for axis in order), *rest]))


def unstack(d: ModelDraft, x: Tensor) -> Tensor:
    """Slices and Gathers that between them take an axis apart, as Split would."""
    axis = d.dice.randrange(x.rank)
    size = x.shape[axis]
    ends = list(range(size + 1)) if 1 < size <= 4 and d.chance(0.6) else cut_points(d, size)
    spans = list(itertools.pairwise(ends))
    if d.flag("shuffled"):
        d.dice.shuffle(spans)
    parts = []
    for start, end in spans[: d.choose("parts", None, None, -1)]:
        part, spelt = x.resized(axis, end - start), d.spell_axis(axis, x.rank)
        if end - start > 1 or d.chance(0.3):
            parts.append(d.emit("Slice", [x, ints([start]), ints([end]), ints([spelt])], part))
        elif d.flag("index list"):
            parts.append(d.emit("Gather", [x, ints([d.spell_axis(start, size)])], part, axis=spelt))
        else:
            squeezed = x.shaped(x.shape[:axis] + x.shape[axis + 1 :])
            parts.append(d.emit("Gather", [x, ints(d.spell_axis(start, size))], squeezed, axis=spelt))
    return follow_one(d, parts)


def branch(d: ModelDraft, x: Tensor) -> Tensor:
    """An If whose branches read `x` from outside, and whose condition may be known before the run."""
    if not x.rank:
        raise Unfit
    graphs = {}
    for key in ("then_branch", "else_branch"):
        op, name = d.dice.choice(("Identity", "Neg", "Abs", "Relu")), f"{x.name}_{len(d.nodes)}_{key}"
        output = helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.rank)
        graphs[key] = helper.make_graph([helper.make_node(op, [x.name], [name], name)], name, [], [output])
    condition = np.array(d.chance(0.5)) if d.chance(0.7) else d.input((), BOOL)
    return d.emit("If", [condition], x.within(-x.peak, x.peak), **graphs)
