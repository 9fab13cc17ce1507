"""Operators that only move data, as other such operators."""

import itertools

from onnx import numpy_helper

from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import (
    MOST_PARTS,
    integers,
    joined,
    padded,
    reshaped,
    setting,
    size_of,
    sliced,
    swapped,
    transposed,
    unsqueezed,
    with_one_free_size,
)


@rewrite("split-as-slices", "Split")
def split_as_slices(site: Site) -> list[str]:
    """Split becomes a Slice for each output."""
    node, x, count = site.node, site.node.input[0], len(site.node.output)
    axis = attribute(node, "axis", 0) % len(site.shape(x))
    sizes, total = setting(site, node, "split", 1), site.shape(x)[axis]
    if sizes is None and total is None:
        return _equal_slices_of_a_dynamic_axis(site, axis)
    lengths = [-(-known(total) // count)] * count if sizes is None else sizes.tolist()
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [sliced(site, x, [start], [end], [axis]) for start, end in bounds]


@rewrite("tile-as-concat", "Tile")
def tile_as_concat(site: Site) -> str:
    """Tile becomes a Concat of copies on each axis."""
    x, repeats = site.node.input[0], site.constant(site.node.input[1]).tolist()
    require(all(0 < count <= MOST_PARTS for count in repeats))
    for axis, count in enumerate(repeats):
        x = x if count == 1 else site.add("Concat", *[x] * count, like=x, axis=axis)
    return x


@rewrite("expand-as-tile", "Expand")
def expand_as_tile(site: Site) -> str:
    """Expand becomes Tile."""
    x, wanted = site.node.input[0], site.constant(site.node.input[1]).tolist()
    shape = site.shape(x)
    added = max(len(wanted) - len(shape), 0)
    wanted = [1] * (len(shape) - len(wanted)) + wanted
    repeats = [
        count if count > 1 and known(size) == 1 else 1 for count, size in zip(wanted, (1,) * added + shape, strict=True)
    ]
    x = unsqueezed(site, x, range(added))
    return site.add("Tile", x, integers(repeats), like=x) if max(repeats, default=1) > 1 else x


@rewrite("expand-as-product", "Expand")
def expand_as_product(site: Site) -> str:
    """Expand becomes a Mul by ones, whose shape may be computed."""
    x, shape = site.node.input
    require(site.dtype(x).kind == "f" and site.graph.opset >= 9)
    return site.add(
        "Mul", x, site.add("ConstantOfShape", shape, value=numpy_helper.from_array(site.typed([1], like=x)))
    )


@rewrite("concat-in-pairs", "Concat")
def concat_in_pairs(site: Site) -> str:
    """A Concat of many tensors becomes a chain that adds one at a time, and one of a single tensor goes."""
    result, *others = site.node.input
    require(len(others) != 1)
    for other in others:
        result = site.again(site.node, result, other)
    return result


@rewrite("concat-as-sum", "Concat", price=Price.ARITHMETIC)
def concat_as_sum(site: Site) -> str:
    """Concat becomes the sum of its parts, each padded to its place."""
    rank = len(site.shape(site.node.output[0]))
    require(site.dtype(site.node.output[0]).kind == "f" and len(site.node.input) > 1)
    axis = attribute(site.node, "axis") % rank
    ends, parts = [0, *itertools.accumulate(known(site.shape(name)[axis]) for name in site.node.input)], []
    for name, (start, end) in zip(site.node.input, itertools.pairwise(ends), strict=True):
        pads = [0] * 2 * rank
        pads[axis], pads[axis + rank] = start, ends[-1] - end
        parts.append(padded(site, name, pads))
    return joined(site, "Add", parts)


@rewrite("transpose-as-reshape", "Transpose")
def transpose_as_reshape(site: Site) -> str:
    """A Transpose that moves only axes of size 1 becomes a Reshape, and one that moves none goes."""
    x, order = site.node.input[0], _order(site)
    if order == sorted(order):
        return x
    shape = site.shape(x)
    moved = [axis for axis in order if shape[axis] != 1]
    require(moved == sorted(moved) and shape.count(None) <= 1 and 0 not in shape)
    return reshaped(site, x, [shape[axis] or -1 for axis in order])


@rewrite("transpose-in-swaps", "Transpose")
def transpose_in_swaps(site: Site) -> str:
    """A Transpose becomes several that each swap two axes, and always name them."""
    x, order = site.node.input[0], _order(site)
    now = sorted(order)
    for at, wanted in enumerate(order):
        if (other := now.index(wanted)) != at:
            now[at], now[other] = now[other], now[at]
            x = swapped(site, x, len(order), at, other)
    require(len(site.nodes) > bool(attribute(site.node, "perm")))
    return x


@rewrite("transpose-fewer-axes", "Transpose")
def transpose_fewer_axes(site: Site) -> str:
    """A Transpose takes axes that stay side by side as one, and leaves out those of size 1."""
    x, order, shape = site.node.input[0], _order(site), site.shape(site.node.input[0])
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    require(1 < len(runs) < len(shape))
    merged = reshaped(site, x, with_one_free_size([size_of([shape[axis] for axis in run]) for run in sorted(runs)]))
    moved = transposed(site, merged, [sorted(runs).index(run) for run in runs])
    return reshaped(site, moved, with_one_free_size([shape[axis] for axis in order]))


@rewrite("depth-to-space-as-transpose", "DepthToSpace", "SpaceToDepth")
def depth_to_space_as_transpose(site: Site) -> str:
    """DepthToSpace and SpaceToDepth become a Transpose between two Reshapes."""
    node, x, block = site.node, site.node.input[0], attribute(site.node, "blocksize")
    channels, height, width = map(known, site.shape(x)[1:])
    if node.op_type == "SpaceToDepth":
        require(attribute(node, "mode", "DCR") == "DCR")
        parts, order = [channels, height // block, block, width // block, block], [0, 3, 5, 1, 2, 4]
        result = [channels * block**2, height // block, width // block]
    else:
        depth = channels // block**2
        parts, order = [block, block, depth, height, width], [0, 3, 4, 1, 5, 2]
        if attribute(node, "mode") == "CRD":
            parts, order = [depth, block, block, height, width], [0, 1, 4, 2, 5, 3]
        result = [depth, height * block, width * block]
    return reshaped(site, transposed(site, reshaped(site, x, [-1, *parts]), order), [-1, *result])


def _order(site: Site) -> list[int]:
    return list(attribute(site.node, "perm") or reversed(range(len(site.shape(site.node.input[0])))))


def _equal_slices_of_a_dynamic_axis(site: Site, axis: int) -> list[str]:
    require(site.graph.opset >= 10)
    x, count = site.node.input[0], len(site.node.output)
    total = site.add("Gather", site.add("Shape", x), integers([axis]))
    length = site.add("Div", site.add("Add", total, integers([count - 1])), integers([count]))
    bounds = [site.store(integers([0])), *(site.add("Mul", length, integers([at])) for at in range(1, count)), total]
    return [site.add("Slice", x, start, end, integers([axis]), like=x) for start, end in itertools.pairwise(bounds)]
