"""The same operator on tensors of another rank or layout. NPUs are built for four axes, and tested on little else."""

import numpy as np

from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import (
    integers,
    reshaped,
    size_of,
    squeezed,
    swapped,
    unsqueezed,
    with_one_free_size,
)

_UNARY = (
    "Abs",
    "Cast",
    "Ceil",
    "Celu",
    "Clip",
    "Cos",
    "Elu",
    "Erf",
    "Exp",
    "Floor",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Log",
    "Mish",
    "Neg",
    "Not",
    "Reciprocal",
    "Relu",
    "Round",
    "Selu",
    "Sigmoid",
    "Sign",
    "Sin",
    "Softplus",
    "Softsign",
    "Sqrt",
    "Tanh",
)
_BROADCASTING = (
    "Add",
    "And",
    "Div",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Max",
    "Mean",
    "Min",
    "Mod",
    "Mul",
    "Or",
    "Pow",
    "PRelu",
    "Sub",
    "Sum",
    "Where",
    "Xor",
)
_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
_BY_CHANNEL = ("BatchNormalization", "InstanceNormalization", "GlobalAveragePool", "GlobalMaxPool")
_ALONG_ONE_AXIS = ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK", "Concat", "Split", "GatherElements")
_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}
_PLANES = 4
_LARGEST_BROADCAST = 1 << 20


@rewrite("elementwise-in-4d", *_UNARY, *_BROADCASTING)
def elementwise_in_4d(site: Site) -> str:
    """An elementwise node works on four axes: some are added in front, or the first ones are merged."""
    node, shape = site.node, site.shape(site.node.output[0])
    count = 1 if node.op_type in _UNARY else len(node.input)
    data, rank = node.input[:count], len(shape)
    require(any(len(site.shape(name)) != _PLANES for name in data))
    if rank <= _PLANES:
        operands = [unsqueezed(site, name, range(_PLANES - len(site.shape(name)))) for name in data]
        return squeezed(site, site.again(node, *operands, *node.input[count:]), range(_PLANES - rank))
    merged, operands = rank - _PLANES + 1, []
    for name in data:
        own = (1,) * (rank - len(site.shape(name))) + site.shape(name)
        require(own[:merged] in (shape[:merged], (1,) * merged))
        operands.append(reshaped(site, name, with_one_free_size((size_of(own[:merged]), *own[merged:]))))
    return reshaped(site, site.again(node, *operands, *node.input[count:]), with_one_free_size(shape))


@rewrite("explicit-broadcast", *_BROADCASTING, price=Price.ARITHMETIC)
def explicit_broadcast(site: Site) -> str:
    """Every operand gets the result's shape: a constant is stored in it, and any other is expanded."""
    shape = site.shape(site.node.output[0])
    sizes = [size or 1 for size in shape]

    def whole(name: str) -> str:
        if site.shape(name) == shape:
            return name
        if name not in site.graph.index.constants or site.graph.is_quantised_constant(name):
            require(site.graph.opset >= 8)
            return site.add("Expand", name, integers(sizes), like=name)
        require(np.prod(sizes) <= _LARGEST_BROADCAST and list(site.shape(name)) != sizes)
        return site.store(np.broadcast_to(site.constant(name), sizes), like=name)

    operands = [whole(name) for name in site.node.input]
    require(operands != list(site.node.input))
    return site.again(site.node, *operands)


@rewrite("window-in-2d", *_WINDOWED)
def window_in_2d(site: Site) -> str:
    """A convolution or a pool along one axis works on a plane of one row."""
    node, x = site.node, site.node.input[0]
    require(len(site.shape(x)) == 3)
    changes = {name: [neutral, given[-1]] for name, neutral in _NEUTRAL.items() if (given := attribute(node, name))}
    if pads := attribute(node, "pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    operands = [unsqueezed(site, name, [2]) for name in node.input[:2]]
    return squeezed(site, site.again(node, *operands, *node.input[2:], **changes), [2])


@rewrite("channels-in-4d", *_BY_CHANNEL)
def channels_in_4d(site: Site) -> str:
    """A normalisation or a global pool sees all that follows the channels as a plane of one row."""
    node, shape = site.node, site.shape(site.node.input[0])
    require(len(shape) != _PLANES and len(shape) >= 2)
    planes = reshaped(site, node.input[0], with_one_free_size((*shape[:2], 1, size_of(shape[2:]))))
    return reshaped(site, site.again(node, planes, *node.input[1:]), with_one_free_size(site.shape(node.output[0])))


@rewrite("on-rows", "Softmax", "LogSoftmax", "Hardmax", "LayerNormalization")
def on_rows(site: Site) -> str:
    """A Softmax or a LayerNormalization over the last axes works on the rows of a matrix."""
    node, shape = site.node, site.shape(site.node.input[0])
    flattens = node.op_type == "LayerNormalization" or site.graph.opset < 13
    axis = attribute(node, "axis", 1 if site.graph.opset < 13 else -1) % len(shape)
    require((flattens or axis == len(shape) - 1) and (len(shape), axis) != (2, 1))
    row = [known(size) for size in shape[axis:]]
    require(all(len(site.shape(name)) <= len(row) for name in node.input[1:] if name))
    weights = [
        name and site.store(np.broadcast_to(site.constant(name), row).ravel(), like=name) for name in node.input[1:]
    ]
    rows = site.again(node, reshaped(site, node.input[0], [-1, known(size_of(row))]), *weights, axis=1)
    return reshaped(site, rows, with_one_free_size(shape))


@rewrite("along-last-axis", *_ALONG_ONE_AXIS, price=Price.ARITHMETIC)
def along_last_axis(site: Site) -> list[str]:
    """A node works along the last axis, between Transposes. One that does so already takes the second."""
    node, rank = site.node, len(site.shape(site.node.input[0]))
    require(rank > 1 and (site.graph.opset >= 13 or not node.op_type.endswith("max")))
    axis = attribute(node, "axis", 0 if node.op_type in ("Split", "GatherElements") else -1) % rank
    other = rank - 1 if axis != rank - 1 else min(1, rank - 2)
    count = len(node.input) if node.op_type in ("Concat", "GatherElements") else 1
    operands = [swapped(site, name, rank, axis, other) for name in node.input[:count]]
    results = site.again_with_all_outputs(*operands, *node.input[count:], axis=other)
    return [swapped(site, result, rank, axis, other) for result in results]
