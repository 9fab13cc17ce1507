"""Reductions as other reductions, as pools, as products and as arithmetic on slices."""

import math

import numpy as np

from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import (
    TO_THE_END,
    reduced,
    reshaped,
    setting,
    sliced,
    squeezed,
    swapped,
    times,
    transposed,
    with_one_free_size,
)

_PAIRWISE = {"ReduceSum": "Add", "ReduceMean": "Add", "ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul"}
_COMPOSITE = ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
_OPPOSITE = {"ReduceMax": "ReduceMin", "ReduceMin": "ReduceMax", "ArgMax": "ArgMin", "ArgMin": "ArgMax"}
_LONGEST_RUNNING_SUM = 2048


@rewrite("reduce-keeping-axes", *_PAIRWISE, *_COMPOSITE)
def reduce_keeping_axes(site: Site) -> str:
    """A reduction names its axes from the start and keeps them, and a Squeeze drops them if need be."""
    axes, given = _axes(site), setting(site, site.node, "axes", 1)
    require(not attribute(site.node, "keepdims", 1) or given is None or given.tolist() != axes)
    return _finished(site, reduced(site, site.node.op_type, site.node.input[0], axes))


@rewrite("reduce-by-axis", *_PAIRWISE)
def reduce_by_axis(site: Site) -> str:
    """A reduction over several axes becomes one for each."""
    x, axes = site.node.input[0], _axes(site)
    require(len(axes) > 1 and (site.node.op_type != "ReduceMean" or site.dtype(x).kind == "f"))
    for axis in reversed(axes):
        x = reduced(site, site.node.op_type, x, [axis])
    return _finished(site, x)


@rewrite("other-reduction", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", *_COMPOSITE)
def other_reduction(site: Site) -> str:
    """Sum and mean become each other, as do maximum and minimum, and the norms become sums."""
    operator, x, axes = site.node.op_type, site.node.input[0], _axes(site)
    require(site.dtype(x).kind == "f")
    if operator in _OPPOSITE:
        result = times(site, reduced(site, _OPPOSITE[operator], times(site, x, -1), axes), -1)
    elif operator == "ReduceMean":
        result = times(site, reduced(site, "ReduceSum", x, axes), 1 / _count(site))
    elif operator == "ReduceSum":
        result = times(site, reduced(site, "ReduceMean", x, axes), _count(site))
    elif operator == "ReduceLogSumExp":
        peak = reduced(site, "ReduceMax", x, axes)
        total = reduced(site, "ReduceSum", site.add("Exp", site.add("Sub", x, peak)), axes)
        result = site.add("Add", site.add("Log", total), peak)
    elif operator == "ReduceLogSum":
        result = site.add("Log", reduced(site, "ReduceSum", x, axes))
    else:
        result = reduced(
            site, "ReduceSum", site.add("Abs", x) if operator == "ReduceL1" else site.add("Mul", x, x), axes
        )
        result = site.add("Sqrt", result) if operator == "ReduceL2" else result
    return _finished(site, result)


@rewrite("reduce-as-pool", "ReduceMean", "ReduceMax")
def reduce_as_pool(site: Site) -> str:
    """A mean or a maximum becomes a global pool, with the axes that it reduces as the plane."""
    x, axes = site.node.input[0], _axes(site)
    require(site.dtype(x).kind == "f")
    pool = "GlobalMaxPool" if site.node.op_type == "ReduceMax" else "GlobalAveragePool"
    if axes == list(range(2, len(site.shape(x)))):
        return _finished(site, site.add(pool, x))
    return _as_result(site, site.add(pool, reshaped(site, _axes_last(site), [1, -1, 1, _count(site)])))


@rewrite("reduce-as-matmul", "ReduceMean", "ReduceSum", price=Price.ARITHMETIC)
def reduce_as_matmul(site: Site) -> str:
    """A sum or a mean becomes a MatMul by a column."""
    count = _count(site)
    column = site.typed(np.full((count, 1), 1 / count if site.node.op_type == "ReduceMean" else 1))
    return _as_result(site, site.add("MatMul", reshaped(site, _axes_last(site), [-1, count]), column))


@rewrite("reduce-in-halves", *_PAIRWISE, price=Price.ARITHMETIC)
def reduce_in_halves(site: Site) -> str:
    """A reduction becomes arithmetic between the two halves of each axis, until one element is left."""
    x, operator, shape = site.node.input[0], _PAIRWISE[site.node.op_type], site.shape(site.node.input[0])
    require(site.dtype(x).kind == "f" or (site.dtype(x).itemsize >= 4 and site.graph.opset >= 12))
    for axis in _axes(site):
        size, odd = known(shape[axis]), []
        require(size)
        while size > 1:
            odd += [sliced(site, x, [size - 1], [size], [axis])] if size % 2 else []
            size //= 2
            x = site.add(operator, *(sliced(site, x, [start], [start + size], [axis]) for start in (0, size)))
        for rest in odd:
            x = site.add(operator, x, rest)
    return _finished(site, times(site, x, 1 / _count(site)) if site.node.op_type == "ReduceMean" else x)


@rewrite("other-extreme", "ArgMax", "ArgMin")
def other_extreme(site: Site) -> str:
    """ArgMax and ArgMin become each other, of the negated input."""
    x = site.node.input[0]
    require(site.dtype(x).kind == "f")
    result = site.add(_OPPOSITE[site.node.op_type], site.add("Neg", x))
    site.nodes[-1].attribute.extend(site.node.attribute)
    return result


@rewrite("extreme-from-the-end", "ArgMax", "ArgMin")
def extreme_from_the_end(site: Site) -> str:
    """The last of equal extremes is found as the first of the reversed axis."""
    require(attribute(site.node, "select_last_index"))
    backwards = sliced(site, site.node.input[0], [-1], [-TO_THE_END], _axes(site), [-1])
    return site.add(
        "Sub", np.array(_count(site) - 1, np.int64), site.again(site.node, backwards, select_last_index=None)
    )


@rewrite("extreme-of-rows", "ArgMax", "ArgMin")
def extreme_of_rows(site: Site) -> str:
    """ArgMax and ArgMin work on the rows of a matrix, and a Reshape gives their result its axes."""
    return _as_result(
        site, site.again(site.node, reshaped(site, _axes_last(site), [-1, _count(site)]), axis=1, keepdims=0)
    )


@rewrite("cumsum-as-matmul", "CumSum", price=Price.ARITHMETIC)
def cumsum_as_matmul(site: Site) -> str:
    """CumSum becomes a MatMul by a triangle of ones."""
    node, x, shape = site.node, site.node.input[0], site.shape(site.node.input[0])
    axis, last = site.constant(node.input[1]).item() % len(shape), len(shape) - 1
    size = known(shape[axis])
    require(size <= _LONGEST_RUNNING_SUM)
    ones = np.triu(np.ones((size, size), site.dtype(x)), attribute(node, "exclusive", 0))
    sums = site.add("MatMul", swapped(site, x, last + 1, axis, last), ones.T if attribute(node, "reverse") else ones)
    return swapped(site, sums, last + 1, axis, last)


def _axes(site: Site) -> list[int]:
    node, rank = site.node, len(site.shape(site.node.input[0]))
    require(rank)
    if node.op_type.startswith("Arg"):
        return [attribute(node, "axis", 0) % rank]
    given = setting(site, node, "axes", 1)
    if given is None or not given.size:
        require(not attribute(node, "noop_with_empty_axes"))
        return list(range(rank))
    return sorted({axis % rank for axis in given.tolist()})


def _count(site: Site) -> int:
    count = math.prod(known(site.shape(site.node.input[0])[axis]) for axis in _axes(site))
    require(count)
    return count


def _axes_last(site: Site) -> str:
    x, axes = site.node.input[0], _axes(site)
    order = [axis for axis in range(len(site.shape(x))) if axis not in axes] + axes
    return x if order == sorted(order) else transposed(site, x, order)


def _finished(site: Site, with_axes: str) -> str:
    return with_axes if attribute(site.node, "keepdims", 1) else squeezed(site, with_axes, _axes(site))


def _as_result(site: Site, values: str) -> str:
    axes, keeps = _axes(site), attribute(site.node, "keepdims", 1)
    shape = [
        1 if axis in axes else size
        for axis, size in enumerate(site.shape(site.node.input[0]))
        if keeps or axis not in axes
    ]
    return reshaped(site, values, with_one_free_size(shape))
