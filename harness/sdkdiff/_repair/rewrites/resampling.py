"""Resize and GridSample with fixed geometry are fixed linear maps. The reference says which, so no mode is recoded."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute, make_model
from sdkdiff._graph.model import Model
from sdkdiff._repair.rewrite import NotApplicable, Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import reshaped, transposed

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


@rewrite("resize-as-matmul", *_RESIZES, price=Price.ARITHMETIC)
def resize_as_matmul(site: Site) -> str:
    """Resize becomes a MatMul on each axis."""
    x, matrices = site.node.input[0], _resize_matrices(site)
    last = len(site.shape(x)) - 1
    for axis, matrix in matrices.items():
        swap = [{axis: last, last: axis}.get(at, at) for at in range(last + 1)]
        x = site.add("MatMul", x if axis == last else transposed(site, x, swap), site.typed(matrix))
        x = x if axis == last else transposed(site, x, swap)
    return x


@rewrite("gridsample-as-matmul", "GridSample", price=Price.ARITHMETIC)
def gridsample_as_matmul(site: Site) -> str:
    """GridSample with a constant grid becomes a MatMul."""
    x, grid = site.node.input[0], site.constant(site.node.input[1])
    plane, batch = [known(size) for size in site.shape(x)[2:]], len(grid)
    pixels, points = math.prod(plane), math.prod(grid.shape[1:-1])
    require(batch * pixels * max(pixels, points) <= _LARGEST_MATRIX)
    impulses = np.broadcast_to(np.eye(pixels, dtype=np.float32).reshape(pixels, *plane), (batch, pixels, *plane))
    matrix = _response(site, impulses, {1: grid.astype(np.float32)}).reshape(batch, pixels, points)
    product = site.add(
        "MatMul", reshaped(site, x, [batch, -1, pixels]), site.typed(matrix[0] if batch == 1 else matrix)
    )
    return reshaped(site, product, [batch, -1, *grid.shape[1:-1]])


def _resize_matrices(site: Site) -> dict[int, Array]:
    """For each axis that changes, the weight of each old position in each new one."""
    node = site.node
    require(attribute(node, "coordinate_transformation_mode") != "tf_crop_and_resize" and not attribute(node, "axes"))
    require(attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch")
    shape = site.shape(node.input[0])
    given = {at: site.constant(name) for at, name in enumerate(node.input) if at and name}
    slot = max((at for at, values in given.items() if values.size), default=0)
    require(slot and len(shape) == 4)
    target = given[slot]
    is_scales = target.dtype.kind == "f"
    require(all(target[axis] == (1 if is_scales else shape[axis]) for axis in (0, 1)))
    plane = [known(size) for size in shape[2:]]
    require(max(plane) * math.prod(plane) <= _LARGEST_MATRIX)
    matrices = {}
    for axis, size in enumerate(plane, 2):
        # Channel k is 1 along line k. The other axis is constant, so resizing it changes nothing.
        lines = np.expand_dims(np.eye(size, dtype=np.float32), 4 - axis)
        impulses = np.broadcast_to(lines, (size, *plane))[None]
        wanted = target if is_scales else np.array([1, size, *target[2:]], np.int64)
        matrix = _response(site, impulses, {**given, slot: wanted})[0].take(0, 4 - axis)
        if not np.array_equal(matrix, np.eye(size)):
            matrices[axis] = matrix
    return matrices


def _response(site: Site, x: Array, constants: dict[int, Array]) -> Array:
    node = onnx.NodeProto(op_type=site.node.op_type, output=["y"], attribute=site.node.attribute)
    node.input[:] = ["x", *(f"c{at}" if at in constants else "" for at in range(1, max(constants) + 1))]
    source = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)
    weights = [numpy_helper.from_array(values, f"c{at}") for at, values in constants.items()]
    result = onnx.ValueInfoProto(name="y")
    model = make_model(site.graph.opset, "impulses", node=[node], input=[source], output=[result], initializer=weights)
    try:
        return site.graph.reference.run(Model.from_proto(model), [{"x": np.ascontiguousarray(x)}])[0]["y"]
    except CaseError as error:
        raise NotApplicable from error
