"""Operator tables: the words in which a profile says what its accelerator takes, and checking a node against them.

An entry is a list of forms, any of which will do. A form maps features to the values that it allows:

    MaxPool = [{ kernel = ["2x2", "3x3"], stride = ["1x1", "2x2"] }]

A feature may describe a node in several ways, the most exact first: a 1x5 kernel is also `1xN`.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sdkdiff._emulator.graph import Graph, Node

Value = str | int | bool
Form = Mapping[str, Sequence[Value]]
OperatorTable = Mapping[str, Sequence[Form]]
Feature = Callable[[Node, Graph], Sequence[Value]]

_AXIS_DEFAULTS = {"ArgMax": 0, "Gather": 0, "Split": 0}


def table_key(node: Node, graph: Graph) -> str:
    return "DepthwiseConv" if is_depthwise(node, graph) else node.op


def is_depthwise(node: Node, graph: Graph) -> bool:
    if node.op != "Conv" or node.inputs[1] not in graph.constants:
        return False
    channels, per_group = graph.shape(node.inputs[1])[:2]
    return per_group == 1 < channels == node.attributes.get("group", 1)


def objection(table: OperatorTable, key: str, node: Node, graph: Graph, bits: int) -> str:
    """Why the table does not take this node, or nothing."""
    if not table.get(key):
        return f"{key} is not in the operator table"
    misses = []
    for form in table[key]:
        found = {name: [bits] if name == "bits" else FEATURES[name](node, graph) for name in form}
        missed = [name for name, allowed in form.items() if not set(found[name]).intersection(allowed)]
        if not missed:
            return ""
        misses.append([f"{name} = {str(found[name][0]).lower()}" for name in missed])
    nearest = min(misses, key=len)
    return f"the operator table has no {key} with {' and '.join(nearest)}"


def _size(sizes: Sequence[float]) -> str:
    return "x".join(f"{size:g}" for size in sizes)


def _kernel_shape(node: Node, graph: Graph) -> Sequence[int]:
    return node.attributes.get("kernel_shape") or graph.shape(node.inputs[1])[2:]


def _kernel(node: Node, graph: Graph) -> list[Value]:
    height, width = _kernel_shape(node, graph)
    lines: list[Value] = [name for name, side in (("1xN", height), ("Nx1", width)) if side == 1]
    return [_size((height, width)), *lines, *(f"up to {limit}" for limit in range(max(height, width), 16))]


def _stride(node: Node, graph: Graph) -> list[Value]:
    strides = list(node.attributes.get("strides", (1, 1)))
    return [_size(strides), "the kernel's size"] if strides == list(_kernel_shape(node, graph)) else [_size(strides)]


def _input_shape(node: Node, graph: Graph) -> tuple[int, ...]:
    return graph.shape(graph.variables(node)[0])


def _axes(node: Node, graph: Graph) -> list[int]:
    rank = len(_input_shape(node, graph))
    if node.op == "Slice":
        axes = graph.argument(node, 3, "axes", range(len(graph.argument(node, 1, "starts"))))
    elif node.op.startswith("Reduce"):
        axes = graph.argument(node, 1, "axes", range(rank))
    elif node.op == "Softmax" and graph.opset < 13:
        axes = range(node.attributes.get("axis", 1) % rank, rank)
    else:
        axes = [node.attributes.get("axis", _AXIS_DEFAULTS.get(node.op, -1))]
    return [int(axis) % max(rank, 1) for axis in axes]


def _axis(node: Node, graph: Graph) -> list[Value]:
    """Counted from the front and from the back."""
    axes = _axes(node, graph)
    if len(axes) != 1:
        return ["several"] if 0 in axes else ["several", "not the batch"]
    (axis,) = axes
    numbers: list[Value] = [axis, axis - len(_input_shape(node, graph))]
    return [*numbers, "one, not the batch", "not the batch"] if axis > 0 else numbers


def _shapes(node: Node, graph: Graph) -> list[Value]:
    """How the operands of an element-wise operator are broadcast."""
    full = graph.shape(node.outputs[0])
    shapes = [(1,) * (len(full) - len(shape)) + shape for shape in map(graph.shape, node.inputs)]
    smaller = [shape for shape in shapes if shape != full]
    if not smaller:
        return ["equal"]
    found: list[Value] = []
    if len(smaller) == 1 and math.prod(smaller[0]) in (1, *smaller[0][1:2]):
        found.append("per channel")
    if len(smaller) == 1 and math.prod(smaller[0]) in (1, *smaller[0]):
        found.append("vector")
    if all(shape[-1] == full[-1] for shape in smaller):
        found.append("broadcast above width")
    return [*found, "broadcast"]


def _order(node: Node, graph: Graph) -> list[Value]:
    order = list(node.attributes.get("perm", reversed(range(len(_input_shape(node, graph))))))
    return ["batch first" if order[:1] == [0] else "batch moved"]


def _factor(node: Node, graph: Graph) -> list[Value]:
    factors = [new / old for old, new in zip(_input_shape(node, graph), graph.shape(node.outputs[0]), strict=True)]
    spatial = len(factors) == 4 and factors[:2] == [1, 1]
    doubling = spatial and factors[2] == factors[3] >= 1 and math.frexp(factors[2])[0] == 0.5
    if doubling:
        return [_size(factors), "equal powers of two", "height and width"]
    return [_size(factors), "height and width"] if spatial else [_size(factors)]


def _padded(node: Node, graph: Graph) -> list[Value]:
    same = _input_shape(node, graph)[:-2] == graph.shape(node.outputs[0])[:-2]
    return ["height and width" if same else "batch or channels"]


def _clip_range(node: Node, graph: Graph) -> list[Value]:
    low, high = graph.argument(node, 1, "min", -math.inf), graph.argument(node, 2, "max", math.inf)
    return ["around zero" if np.all(low <= 0) and np.all(high > 0) else "away from zero"]


def _attribute(name: str, default: Value) -> Feature:
    return lambda node, graph: [node.attributes.get(name, default)]


FEATURES: dict[str, Feature] = {
    "allowzero": _attribute("allowzero", 0),
    "alpha": _attribute("alpha", 1),
    "antialias": _attribute("antialias", 0),
    "at_edge": lambda node, graph: [graph.producer(node.inputs[0]) is None or node.outputs[0] in graph.outputs],
    "axis": _axis,
    "batch": lambda node, graph: [math.prod(_input_shape(node, graph)[:-3])],
    "beta": _attribute("beta", 1),
    "block": _attribute("blocksize", 1),
    "constant_side": lambda node, graph: [len(graph.variables(node)) < len(node.inputs)],
    "dilation": lambda node, graph: [_size(node.attributes.get("dilations", (1, 1)))],
    "factor": _factor,
    "keepdims": _attribute("keepdims", 1),
    "kernel": _kernel,
    "mode": lambda node, graph: [node.attributes.get("mode", "default")],
    "order": _order,
    "padded": _padded,
    "planes": lambda node, graph: [math.prod(_input_shape(node, graph)[:-2])],
    "range": _clip_range,
    "rank": lambda node, graph: [len(_input_shape(node, graph))],
    "real_dims": lambda node, graph: [max(1, sum(size > 1 for size in _input_shape(node, graph)))],
    "rows": lambda node, graph: [math.prod(_input_shape(node, graph)[:-1])],
    "shapes": _shapes,
    "sorted": _attribute("sorted", 1),
    "step": lambda node, graph: [1 if np.all(np.equal(graph.argument(node, 4, "steps", 1), 1)) else "other than 1"],
    "stride": _stride,
    "transA": _attribute("transA", 0),
}
