"""Resize and GridSample with fixed geometry are fixed linear maps. The reference says which, so no mode is recoded."""

import math

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import reshaped, swapped
from sdkdiff._repair.rewrites._response import response

_LARGEST_MATRIX = 1 << 22
"""16 MB of float32. Beyond it the host is the better workaround."""
_RESIZES = ("Resize", "Upsample")


@rewrite("resize-as-gather", *_RESIZES)
def resize_as_gather(site: Site) -> str:
    """A nearest-neighbour Resize becomes a Gather on each axis."""
    require(attribute(site.node, "mode", "nearest") == "nearest")
    x = site.node.input[0]
    for axis, matrix in _resize_matrices(site).items():
        x = site.add("Gather", x, matrix.argmax(axis=0).astype(np.int64), like=x, axis=axis)
    return x


@rewrite("resize-as-shuffle", *_RESIZES)
def resize_as_shuffle(site: Site) -> str:
    """A Resize that repeats each pixel becomes Concat and DepthToSpace, at any size of the picture."""
    node, x = site.node, site.node.input[0]
    given = {at: site.constant(name) for at, name in enumerate(node.input) if at and name}
    scales = next((values for values in reversed(given.values()) if values.size), np.zeros(0))
    require(scales.dtype.kind == "f" and scales.tolist() in ([1, 1, 2, 2], [1, 1, 3, 3], [1, 1, 4, 4]))
    # The other modes place a pixel by the picture's size.
    require(attribute(node, "coordinate_transformation_mode", "half_pixel") in ("half_pixel", "asymmetric"))
    block, pixels = int(scales[-1]), np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    require(np.array_equal(response(site, {**given, 0: pixels})[0], pixels.repeat(block, 2).repeat(block, 3)))
    return site.add("DepthToSpace", site.add("Concat", *[x] * block**2, like=x, axis=1), blocksize=block)


@rewrite("resize-as-matmul", *_RESIZES, price=Price.ARITHMETIC)
def resize_as_matmul(site: Site) -> str:
    """Resize becomes a MatMul on each axis."""
    x, matrices = site.node.input[0], _resize_matrices(site)
    last = len(site.shape(x)) - 1
    for axis, matrix in matrices.items():
        product = site.add("MatMul", swapped(site, x, last + 1, axis, last), site.typed(matrix))
        x = swapped(site, product, last + 1, axis, last)
    return x


@rewrite("gridsample-as-matmul", "GridSample", price=Price.ARITHMETIC)
def gridsample_as_matmul(site: Site) -> str:
    """GridSample with a constant grid becomes a MatMul."""
    x, grid = site.node.input[0], site.constant(site.node.input[1])
    plane, batch = [known(size) for size in site.shape(x)[2:]], len(grid)
    pixels, points = math.prod(plane), math.prod(grid.shape[1:-1])
    require(batch * pixels * max(pixels, points) <= _LARGEST_MATRIX)
    impulses = np.broadcast_to(np.eye(pixels, dtype=np.float32).reshape(pixels, *plane), (batch, pixels, *plane))
    matrix = response(site, {0: impulses, 1: grid.astype(np.float32)})[0].reshape(batch, pixels, points)
    product = site.add(
        "MatMul", reshaped(site, x, [batch, -1, pixels]), site.typed(matrix[0] if batch == 1 else matrix)
    )
    return reshaped(site, product, [batch, -1, *grid.shape[1:-1]])


def _resize_matrices(site: Site) -> dict[int, Array]:
    """For each axis that changes, the weight of each old position in each new one."""
    node, shape = site.node, site.shape(site.node.input[0])
    require(attribute(node, "coordinate_transformation_mode") != "tf_crop_and_resize")
    require(attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch")
    given = {at: site.constant(name) for at, name in enumerate(node.input) if at and name}
    slot = max((at for at, values in given.items() if values.size), default=0)
    require(slot)
    is_scales, matrices = given[slot].dtype.kind == "f", {}
    for axis, target in zip(attribute(node, "axes") or range(len(shape)), given[slot], strict=True):
        if target != (1 if is_scales else shape[axis]):
            # Row k is 1 at position k, and only the rows' own axis is resized.
            size = known(shape[axis])
            require(size * size <= _LARGEST_MATRIX)
            wanted = np.array([1, 1 if is_scales else size, 1, target], given[slot].dtype)
            impulses = np.eye(size, dtype=np.float32)[None, :, None]
            (rows,) = response(site, {**given, 0: impulses, slot: wanted}, without=("axes",))
            matrices[axis % len(shape)] = rows[0, :, 0]
    return matrices
