"""Operators that only move data, as other such operators."""

import itertools

from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import integers, reshaped, setting, sliced, transposed

_MOST_COPIES = 16
"""Some SDKs take no more inputs to one Concat."""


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
    require(all(0 < count <= _MOST_COPIES for count in repeats))
    for axis, count in enumerate(repeats):
        x = x if count == 1 else site.add("Concat", *[x] * count, like=x, axis=axis)
    return x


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
            x = transposed(site, x, [{at: other, other: at}.get(axis, axis) for axis in range(len(order))])
    require(len(site.nodes) > bool(attribute(site.node, "perm")))
    return x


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
