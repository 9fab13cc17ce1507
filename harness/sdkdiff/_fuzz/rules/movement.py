"""Operators that move, select or repeat elements without changing them."""

import itertools
import math

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._fuzz.draft import I32, I64, ModelDraft, Shape, Tensor, Unfit, ints
from sdkdiff._fuzz.rules.operands import operand

_TO_THE_END = 2**63 - 1


def transpose(d: ModelDraft, x: Tensor) -> Tensor:
    axes = list(range(x.rank))
    # Those that kernels absorb: a swap of neighbours, or one axis moved as between NCHW and NHWC.
    moved = list(axes)
    moved.insert(d.dice.randrange(x.rank), moved.pop(d.dice.randrange(x.rank)))
    swapped = [*axes[:-2], *axes[:-3:-1]]
    form = d.choose("perm", d.dice.choice(("swapped", "moved")), "moved", "any", "omitted")
    perm = {"swapped": swapped, "moved": moved, "any": d.dice.sample(axes, x.rank)}.get(form, axes[::-1])
    return transposed(d, x, perm, spelt=form != "omitted")


def transposed(d: ModelDraft, x: Tensor, perm: list[int], *, spelt: bool = True) -> Tensor:
    return d.emit("Transpose", [x], x.shaped([x.shape[axis] for axis in perm]), perm=perm if spelt else None)


def regrouped(d: ModelDraft, shape: Shape, rank: int) -> list[int]:
    """A shape of the given rank with as many elements, reached by merging and splitting axes."""
    sizes = list(shape) or [1]
    merge_and_split = [-1, 1] if len(sizes) > 1 and d.chance(0.4) else []
    for change in merge_and_split + [1] * (rank - len(sizes)) + [-1] * (len(sizes) - rank):
        at = d.dice.randrange(len(sizes) - (change < 0))
        if change < 0:
            sizes[at : at + 2] = [sizes[at] * sizes[at + 1]]
        else:
            part = d.dice.choice([part for part in range(1, min(sizes[at], 64) + 1) if sizes[at] % part == 0])
            sizes[at : at + 1] = [part, sizes[at] // part]
    return sizes


def reshape(d: ModelDraft, x: Tensor, rank: int | None = None) -> Tensor:
    shape = regrouped(d, x.shape, rank or d.dice.randint(max(x.rank - 2, 1), min(x.rank + 1, 5)))
    form = d.choose("target", d.dice.choice(("numbers", "inferred")), "copied", "both", "allowzero")
    target = list(shape)
    if form in ("copied", "both"):
        target = [0 if x.shape[at : at + 1] == (size,) else size for at, size in enumerate(shape)]
    if form in ("inferred", "both"):
        target[d.dice.randrange(len(target))] = -1
    allow = 1 if form == "allowzero" and d.opset >= 14 else None
    return d.emit("Reshape", [x, ints(target)], x.shaped(shape), allowzero=allow)


def flatten(d: ModelDraft, x: Tensor) -> Tensor:
    axis = d.choose("axis", 1, *range(-x.rank, x.rank + 1))
    return d.emit("Flatten", [x], x.shaped([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])]), axis=axis)


def squeeze(d: ModelDraft, x: Tensor) -> Tensor:
    if 1 not in x.shape:
        x = unsqueeze(d, x)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = d.dice.sample(ones, d.dice.randint(1, len(ones)))
    spelt = None if axes == ones and d.flag("omitted") else [d.spell_axis(axis, x.rank) for axis in axes]
    return d.emit_with_axes("Squeeze", x, spelt, x.shaped([n for at, n in enumerate(x.shape) if at not in axes]))


def unsqueeze(d: ModelDraft, x: Tensor) -> Tensor:
    rank = x.rank + d.choose("added", 1, 2)
    axes = d.dice.sample(range(rank), rank - x.rank)
    sizes = iter(x.shape)
    shape = [1 if axis in axes else next(sizes) for axis in range(rank)]
    return d.emit_with_axes("Unsqueeze", x, [d.spell_axis(axis, rank) for axis in axes], x.shaped(shape))


def expand(d: ModelDraft, x: Tensor) -> Tensor:
    sizes = tuple(d.dice.randint(1, 3) if size == 1 else d.dice.choice((size, 1)) for size in x.shape)
    target = d.choose("rank", (), (1,), (2,)) + sizes if d.chance(0.8) else sizes[1:]
    return d.emit("Expand", [x, ints(target or (1,))], x.shaped(np.broadcast_shapes(x.shape, target or (1,))))


def tile(d: ModelDraft, x: Tensor) -> Tensor:
    repeats = [d.dice.choice((1, 1, 1, 2, 3)) for _ in x.shape]
    return d.emit("Tile", [x, ints(repeats)], x.shaped([a * b for a, b in zip(x.shape, repeats, strict=True)]))


def slice_(d: ModelDraft, x: Tensor) -> Tensor:
    axes = d.dice.sample(range(x.rank), min(d.choose("count", 1, 2, x.rank), x.rank))
    result, rows = x, []
    for axis in axes:
        size, step = x.shape[axis], d.choose("steps", 1, 2, 3, -1, -2)
        first, last = sorted((d.dice.randrange(size), d.dice.randrange(size)))
        if d.chance(0.3):
            first, last = 0, size - 1
        result = result.resized(axis, (last - first) // abs(step) + 1)
        if step > 0:
            end = d.dice.choice((size, size + 5, _TO_THE_END)) if last == size - 1 else d.spell_axis(last + 1, size)
        else:
            end = -_TO_THE_END if first == 0 else d.spell_axis(first - 1, size)
        rows.append((d.spell_axis(first if step > 0 else last, size), end, d.spell_axis(axis, x.rank), step))
    starts, ends, spelt, steps = map(ints, zip(*rows, strict=True))
    return d.emit("Slice", [x, starts, ends, spelt, None if set(steps) == {1} and d.chance(0.5) else steps], result)


def cut_points(d: ModelDraft, size: int) -> list[int]:
    """The ends of two or three parts of an axis, with 0 first."""
    if size < 2:
        raise Unfit
    return [0, *sorted(d.dice.sample(range(1, size), min(d.dice.randint(1, 2), size - 1))), size]


def split(d: ModelDraft, x: Tensor) -> Tensor:
    axis = d.dice.randrange(x.rank)
    size = x.shape[axis]
    sizes = [end - start for start, end in itertools.pairwise(cut_points(d, size))]
    attributes: dict[str, object] = {"axis": d.spell_axis(axis, x.rank)}
    operands: list[Tensor | Array] = [x]
    if (size % 2 == 0 or d.has("num_outputs")) and d.flag("halves"):
        sizes = [size - size // 2, size // 2]
        attributes["num_outputs"] = 2 if d.has("num_outputs") else None
    elif d.has("split"):
        attributes["split"] = sizes
    else:
        operands.append(ints(sizes))
    return follow_one(d, d.emit_many("Split", operands, [x.resized(axis, n) for n in sizes], **attributes))


def follow_one(d: ModelDraft, parts: list[Tensor]) -> Tensor:
    followed = parts.pop(d.dice.randrange(len(parts)))
    d.side_outputs.extend(parts)
    return followed


def concat(d: ModelDraft, x: Tensor) -> Tensor:
    axis = d.choose("axis", min(1, x.rank - 1), *range(x.rank))
    earlier = [t for t in d.trail if t.dtype == x.dtype and t.shape == x.shape and not t.final] or [x]
    parts = [x]
    for _ in range(d.choose("others", 1, 0, 2)):
        new = x.resized(axis, d.size()).shape
        parts.append(d.dice.choice(earlier) if d.chance(0.3) else operand(d, new, x.dtype, constant=0.3))
    d.dice.shuffle(parts)
    result = x.resized(axis, sum(part.shape[axis] for part in parts))
    for part in parts:
        result = result.mixed(part)
    return d.emit("Concat", parts, result, axis=d.spell_axis(axis, x.rank))


def _indices(d: ModelDraft, shape: Shape, size: int) -> Array:
    return d.values(shape, d.choose("index type", I64, I32), -size if d.flag("negative") else 0, size - 1)


def gather(d: ModelDraft, x: Tensor) -> Tensor:
    axis = d.dice.randrange(x.rank)
    shape: Shape = d.choose("indices", (), (1,), (3,), (2, 2))
    result = x.shaped(x.shape[:axis] + shape + x.shape[axis + 1 :])
    return d.emit("Gather", [x, _indices(d, shape, x.shape[axis])], result, axis=d.spell_axis(axis, x.rank))


def gather_elements(d: ModelDraft, x: Tensor) -> Tensor:
    axis = d.dice.randrange(x.rank)
    result = x.resized(axis, d.dice.randint(1, 4))
    return d.emit(d.op, [x, _indices(d, result.shape, x.shape[axis])], result, axis=d.spell_axis(axis, x.rank))


def gather_nd(d: ModelDraft, x: Tensor) -> Tensor:
    depth, count = d.dice.randint(1, x.rank), d.dice.randint(1, 4)
    indices = ints([d.dice.randrange(size) for _ in range(count) for size in x.shape[:depth]]).reshape(count, depth)
    return d.emit("GatherND", [x, indices], x.shaped((count, *x.shape[depth:])))


def scatter(d: ModelDraft, x: Tensor) -> Tensor:
    """ScatterND and ScatterElements. No index repeats, as the order of updates is not defined."""
    axis = 0 if d.op == "ScatterND" else d.dice.randrange(x.rank)
    rows = ints(d.dice.sample(range(x.shape[axis]), d.dice.randint(1, x.shape[axis])))
    updates = operand(d, x.resized(axis, len(rows)).shape, x.dtype)
    reductions = ("add", "max", "min") if d.opset >= 18 else ("add",)
    reduction = d.choose("reduction", None, *(reductions if d.has("reduction") and x.dtype.itemsize > 2 else ()))
    result = x.mixed(updates)
    if reduction == "add":
        result = result.computed(-2 * result.peak, 2 * result.peak)
    if d.op == "ScatterND":
        return d.emit(d.op, [x, rows[:, None], updates], result, reduction=reduction)
    indices = np.broadcast_to(rows.reshape([-1 if at == axis else 1 for at in range(x.rank)]), updates.shape)
    return d.emit(d.op, [x, indices.copy(), updates], result, axis=d.spell_axis(axis, x.rank), reduction=reduction)


def depth_to_space(d: ModelDraft, x: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    block = max(size for size in (1, 2, 3) if channels % size**2 == 0)
    result = x.shaped([batch, channels // block**2, height * block, width * block])
    return d.emit(d.op, [x], result, blocksize=block, mode=d.dice.choice((None, "DCR", "CRD")))


def space_to_depth(d: ModelDraft, x: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    block = max(size for size in (1, 2, 3) if height % size == width % size == 0)
    return d.emit(d.op, [x], x.shaped([batch, channels * block**2, height // block, width // block]), blocksize=block)


def triangle(d: ModelDraft, x: Tensor) -> Tensor:
    diagonal = d.choose("k", None, 0, 1, -1, 5)
    operands = [x, None if diagonal is None else ints(diagonal)]
    return d.emit("Trilu", operands, x.including(0), upper=d.choose("upper", None, 0))
