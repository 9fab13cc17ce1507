"""Operators that combine or rank the elements along axes."""

import math

from sdkdiff._fuzz.draft import I64, ModelDraft, Tensor, Unfit, ints

_MOST_FACTORS = 6
_PLAIN = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
"""Those that only combine. Whether the others still square or take logarithms over no axes was long left open."""


def reduce(d: ModelDraft, x: Tensor) -> Tensor:
    form = d.choose("axes", d.dice.choice(("last", "spatial", "one")), "some", "some", "all", "omitted", "no-op")
    everything = list(range(x.rank))
    axes = {
        "last": everything[-1:],
        "spatial": everything[2:] or everything[-1:],
        "one": [d.dice.randrange(x.rank)],
        "some": d.dice.sample(everything, d.dice.randint(1, x.rank)),
    }.get(form, everything)
    idle = form == "no-op" and d.has("noop_with_empty_axes") and d.op in _PLAIN
    keep = d.dice.choice((None, 1, 0, 0))
    reduced = [] if idle else axes
    shape = [1 if at in reduced else size for at, size in enumerate(x.shape) if keep != 0 or at not in reduced]
    result = _reduced(d.op, x, math.prod(x.shape[axis] for axis in reduced)).shaped(shape)
    spelt = None if form in ("omitted", "no-op") else [d.spell_axis(axis, x.rank) for axis in axes]
    if idle and d.chance(0.5):
        spelt = []
    return d.emit_with_axes(d.op, x, spelt, result, keepdims=keep, noop_with_empty_axes=1 if idle else None)


def _reduced(op: str, x: Tensor, count: int) -> Tensor:
    growth = math.sqrt(count) if x.is_float and x.low < 0 else count
    match op:
        case "ReduceMax" | "ReduceMin":
            return x
        case "ReduceMean":
            return x.computed(x.low, x.high)
        case "ReduceSum":
            return x.computed(min(x.low, x.low * growth), max(x.high, x.high * growth))
        case "ReduceProd":
            if count > _MOST_FACTORS:
                raise Unfit
            return x.computed(-(x.peak**count), x.peak**count)
        case "ReduceLogSum" | "ReduceLogSumExp":
            return x.computed(-x.peak - 2, x.peak + math.log(count))
        case "ReduceL2":
            return x.computed(0, x.peak * math.sqrt(count))
    return x.computed(0, count * x.peak ** (2 if op == "ReduceSumSquare" else 1))


def arg_extreme(d: ModelDraft, x: Tensor) -> Tensor:
    axis, keep = d.dice.randrange(x.rank), d.dice.choice((None, 0))
    shape = [1 if at == axis else size for at, size in enumerate(x.shape) if keep != 0 or at != axis]
    last = d.choose("select_last_index", None, 1) if d.has("select_last_index") else None
    result = x.shaped(shape).typed(I64).within(0, x.shape[axis] - 1)
    return d.emit(d.op, [x], result, axis=d.spell_axis(axis, x.rank), keepdims=keep, select_last_index=last)


def top_k(d: ModelDraft, x: Tensor) -> Tensor:
    axis = d.choose("axis", x.rank - 1, *range(x.rank))
    values = x.resized(axis, d.dice.randint(1, x.shape[axis]))
    results = [values, values.typed(I64).within(0, x.shape[axis] - 1)]
    attributes = {"axis": d.spell_axis(axis, x.rank), "largest": d.choose("largest", None, 0)}
    values, indices = d.emit_many("TopK", [x, ints([values.shape[axis]])], results, **attributes)
    if x.exact:
        d.side_outputs.append(indices)
    return values


def cumulative_sum(d: ModelDraft, x: Tensor) -> Tensor:
    axis = d.dice.randrange(x.rank)
    result = _reduced("ReduceSum", x, x.shape[axis]).including(0)
    attributes = {name: d.choose(name, None, 1) for name in ("exclusive", "reverse")}
    return d.emit("CumSum", [x, ints(d.spell_axis(axis, x.rank))], result, **attributes)
