"""Nodes that pick elements at fixed places, as other ways to pick them."""

import math

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import (
    MOST_PARTS,
    concatenated,
    reshaped,
    setting,
    sliced,
    squeezed,
    swapped,
    with_one_free_size,
)
from sdkdiff._repair.rewrites._response import response
from sdkdiff._repair.rewrites._windows import pad_widths

_PICK_BY_AXIS = ("Slice", "Gather", "Pad", "Tile")
_DATA_SLOTS = {
    **dict.fromkeys(("DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Slice"), (0,)),
    **dict.fromkeys(("SpaceToDepth", "Split", "Tile", "Transpose", "Trilu"), (0,)),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), (0, 2)),
}
_MOST_PLACES = 1 << 20
"""Each costs 8 bytes of the model."""


@rewrite("pick-by-slices", *_PICK_BY_AXIS)
def pick_by_slices(site: Site) -> str:
    """Slice, Gather, Tile, or a Pad that crops or mirrors, becomes plain Slices of one axis each, and Concat."""
    x = site.node.input[0]
    for axis, picks in _picks(site).items():
        runs = np.split(picks.ravel(), np.flatnonzero(np.diff(picks.ravel()) != 1) + 1)
        require(len(runs) <= 2 * MOST_PARTS and picks.ndim <= 1)
        x = concatenated(site, [sliced(site, x, [int(run[0])], [int(run[-1]) + 1], [axis]) for run in runs], axis)
        x = x if picks.ndim else squeezed(site, x, [axis])
    return x


@rewrite("pick-by-gather", *_PICK_BY_AXIS)
def pick_by_gather(site: Site) -> str:
    """The same nodes become a Gather on each axis, by a plain list of places."""
    node, x = site.node, site.node.input[0]
    for axis, picks in _picks(site).items():
        require(node.op_type != "Gather" or picks.ndim != 1 or (site.constant(node.input[1]) < 0).any())
        x = site.add("Gather", x, picks.ravel(), like=x, axis=axis)
        x = x if picks.ndim == 1 else reshaped(site, x, with_one_free_size(site.shape(node.output[0])))
    return x


@rewrite("pick-by-matmul", *_PICK_BY_AXIS, price=Price.ARITHMETIC)
def pick_by_matmul(site: Site) -> str:
    """The same nodes become a MatMul on each axis, by a matrix of zeros and ones."""
    x, shape = site.node.input[0], site.shape(site.node.input[0])
    rank = len(shape)
    for axis, picks in _picks(site).items():
        require(known(shape[axis]) * picks.size <= _MOST_PLACES)
        matrix = site.typed(np.arange(known(shape[axis]))[:, None] == picks.ravel())
        x = swapped(site, site.add("MatMul", swapped(site, x, rank, axis, rank - 1), matrix), rank, axis, rank - 1)
        x = x if picks.ndim == 1 else reshaped(site, x, with_one_free_size(site.shape(site.node.output[0])))
    return x


@rewrite("move-by-gather", *_DATA_SLOTS, price=Price.ARITHMETIC)
def move_by_gather(site: Site) -> list[str]:
    """A node that moves elements to fixed places becomes one Gather from its flattened inputs."""
    node, dtype = site.node, site.dtype(site.node.input[0])
    require(attribute(node, "reduction", "none") == "none" and not attribute(node, "value"))
    operands, sources, count = {}, [], 0
    for slot, name in enumerate(node.input):
        if name and slot in _DATA_SLOTS[node.op_type]:
            # Elements are numbered from 1, so that a 0 in the answer is a zero that the node filled in.
            shape = site.fixed_shape(name)
            require(0 < count + math.prod(shape) <= _MOST_PLACES)
            operands[slot] = np.arange(count + 1, count + math.prod(shape) + 1, dtype=np.float32).reshape(shape)
            sources.append(reshaped(site, name, [-1]))
            count += math.prod(shape)
        elif name:
            operands[slot] = site.constant(name)
    answers = [answer.astype(np.int64) for answer in response(site, operands)]
    require(all(0 < answer.size <= _MOST_PLACES for answer in answers))
    if not all(answer.all() for answer in answers):
        sources.append(site.store(np.zeros(1, dtype)))
    flat = concatenated(site, sources, 0)
    picked = [site.add("Gather", flat, (answer.ravel() - 1) % (count + 1), axis=0) for answer in answers]
    return [reshaped(site, values, answer.shape) for values, answer in zip(picked, answers, strict=True)]


def _picks(site: Site) -> dict[int, Array]:
    """For each axis that changes, the old place of each new element."""
    node, shape = site.node, site.shape(site.node.input[0])

    def places(axis: int) -> Array:
        return np.arange(known(shape[axis]), dtype=np.int64)

    picks: dict[int, Array] = {}
    if node.op_type == "Gather":
        axis = attribute(node, "axis", 0) % len(shape)
        picks[axis] = np.asarray(site.constant(node.input[1]).astype(np.int64) % known(shape[axis]))
    elif node.op_type == "Tile":
        picks = {
            axis: np.tile(places(axis), count) for axis, count in enumerate(site.constant(node.input[1])) if count != 1
        }
    elif node.op_type == "Slice":
        starts, ends, axes, steps = (
            setting(site, node, name, slot) for slot, name in enumerate(("starts", "ends", "axes", "steps"), 1)
        )
        for at, (start, end) in enumerate(zip(known(starts).tolist(), known(ends).tolist(), strict=True)):
            axis = at if axes is None else int(axes[at]) % len(shape)
            # ONNX moves a start that is before the first element onto it, even going backwards. numpy does not.
            start = max(start, -known(shape[axis]))
            picks[axis] = places(axis)[start : end : 1 if steps is None else int(steps[at])]
    else:
        mode = attribute(node, "mode", "constant")
        for axis, (before, after) in enumerate(zip(*pad_widths(site, node), strict=True)):
            if before or after:
                kept = places(axis)[max(-before, 0) : after if after < 0 else None]
                require(kept.size and (mode != "constant" or max(before, after) <= 0))
                picks[axis] = np.pad(kept, (max(before, 0), max(after, 0)), mode)
    require(all(each.size for each in picks.values()))
    return picks
