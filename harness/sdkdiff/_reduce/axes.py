"""Which axes of a graph's tensors must keep one size, so that they can be shrunk together.

A missing or wrong tie costs nothing but a chance to shrink: the candidate is then invalid, and never reaches B.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import onnx

from sdkdiff._graph.edit import attribute
from sdkdiff._graph.index import tensors_read
from sdkdiff._graph.qdq_groups import QUANTISERS

Axis = tuple[str, int]
"""A tensor's name and one of its axes."""
Shapes = Mapping[str, tuple[int, ...]]

CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "FusedConv": 1, "QLinearConv": 3}
"""By operator, the position of its weights among the inputs."""
_PRODUCTS = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
_PER_CHANNEL = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")
POOLS = ("AveragePool", "LpPool", "MaxPool")


def tied_axes(graph: onnx.GraphProto, shapes: Shapes) -> list[list[Axis]]:
    """Every axis of the tensors in `shapes`, grouped. Axes of size 1 stand alone, since they broadcast."""
    leader = {(name, axis): (name, axis) for name, shape in shapes.items() for axis in range(len(shape))}

    def find(axis: Axis) -> Axis:
        while leader[axis] != axis:
            leader[axis] = axis = leader[leader[axis]]
        return axis

    for tie in (*_symbol_ties(graph), *(tie for node in graph.node for tie in _ties(node, shapes))):
        by_size = defaultdict(list)
        for name, axis in tie:
            if -len(shapes.get(name, ())) <= axis < len(shapes.get(name, ())) and shapes[name][axis] > 1:
                by_size[shapes[name][axis]].append((name, axis % len(shapes[name])))
        for first, *rest in by_size.values():
            for other in rest:
                leader[find(other)] = find(first)
    groups = defaultdict(list)
    for member in leader:
        groups[find(member)].append(member)
    return list(groups.values())


def reshape_ties(before: tuple[int, ...], after: tuple[int, ...]) -> list[tuple[int, int]]:
    """The pairs of axes that a Reshape leaves as they are."""
    return [
        (old, new)
        for old, size in enumerate(before)
        for new in range(len(after))
        if after[new] == size and math.prod(before[:old]) == math.prod(after[:new])
    ]


def _symbol_ties(graph: onnx.GraphProto) -> list[list[Axis]]:
    by_symbol = defaultdict(list)
    for value in graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_param.isidentifier():
                by_symbol[dim.dim_param].append((value.name, axis))
    return list(by_symbol.values())


def _ties(node: onnx.NodeProto, shapes: Shapes) -> Iterator[list[Axis]]:
    """Lists of axes, of which those that have one size now must go on having one."""
    kind, inputs, y = node.op_type, list(node.input), node.output[0]
    x = inputs[0] if inputs else ""
    rank = len(shapes.get(x, ()))
    if kind in CONVOLUTIONS:
        yield from _convolution_ties(node, shapes)
    elif kind == "Gemm":
        flip_a, flip_b = attribute(node, "transA", 0), attribute(node, "transB", 0)
        yield [(x, 1 - flip_a), (inputs[1], flip_b)]
        yield [(x, flip_a), (y, 0), *((name, -2) for name in inputs[2:])]
        yield [(inputs[1], 1 - flip_b), (y, 1), *((name, -1) for name in inputs[2:])]
    elif kind in _PRODUCTS:
        w = inputs[_PRODUCTS[kind]]
        yield [(x, -1), (w, -2 if len(shapes.get(w, ())) > 1 else 0)]
        yield [(x, -2), (y, -2)]
        yield [(w, -1), (y, -1), *((name, -1) for name in inputs[_PRODUCTS[kind] + 1 :])]
        yield from ([(x, -axis), (w, -axis), (y, -axis)] for axis in range(3, len(shapes.get(y, ())) + 1))
    elif kind == "Transpose":
        order = attribute(node, "perm", list(reversed(range(rank))))
        yield from ([(x, old), (y, new)] for new, old in enumerate(order))
    elif kind in ("Flatten", "Reshape", "Squeeze", "Unsqueeze"):
        yield from ([(x, old), (y, new)] for old, new in reshape_ties(shapes.get(x, ()), shapes.get(y, ())))
    elif kind in POOLS or kind in _PER_CHANNEL or kind in QUANTISERS:
        yield from ([(x, axis), (y, axis)] for axis in range(2 if kind in POOLS else rank))
        yield [(x, attribute(node, "axis", 1)), *((name, 0) for name in inputs[1:])]
    elif kind == "Gather":
        along = attribute(node, "axis", 0) % max(rank, 1)
        yield from ([(x, axis), (y, axis)] for axis in (*range(min(along, rank)), *range(along + 1 - rank, 0)))
        yield from ([(inputs[1], axis), (y, along + axis)] for axis in range(len(shapes.get(inputs[1], ()))))
    else:
        operands = [name for name in tensors_read(node) if name in shapes]
        rank = max((len(shapes[name]) for name in operands), default=0)
        operands += [name for name in node.output if len(shapes.get(name, ())) == rank]
        joined = attribute(node, "axis", 0) % max(rank, 1) - rank if kind == "Concat" else None
        yield from ([(name, axis) for name in operands] for axis in range(-rank, 0) if axis != joined)


def _convolution_ties(node: onnx.NodeProto, shapes: Shapes) -> Iterator[list[Axis]]:
    position = CONVOLUTIONS[node.op_type]
    x, w, y = node.input[0], node.input[position], node.output[0]
    fan_in, fan_out = (0, 1) if node.op_type == "ConvTranspose" else (1, 0)
    per_output = [(y, 1), (w, fan_out), *((name, 0) for name in node.input[position + 1 :])]
    yield [(x, 0), (y, 0)]
    if attribute(node, "group", 1) > 1 and shapes.get(w, ())[1:2] == (1,):
        yield [(x, 1), (w, 0), *per_output]
    else:
        yield [(x, 1), (w, fan_in)]
        yield per_output
