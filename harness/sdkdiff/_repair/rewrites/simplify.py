"""Doing ahead of time what an SDK's own optimiser would."""

from collections.abc import Callable

import onnx

from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute, is_standard, operand
from sdkdiff._graph.qdq_groups import QUANTISERS
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import integers, reshaped, setting, with_one_free_size

_ONLY_RESHAPE = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_ALONG_AN_AXIS_OF_THE_INPUT = (
    "ArgMax",
    "ArgMin",
    "Concat",
    "Flatten",
    "Gather",
    "GatherElements",
    "Hardmax",
    "LayerNormalization",
    "LogSoftmax",
    "ScatterElements",
    "Softmax",
    "Split",
    "TopK",
)
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
"""The value on every axis that means the same as leaving the attribute out."""


@rewrite("fold-constants")
def fold_constants(site: Site) -> str:
    """Inputs that are computed from constants are stored."""
    return _with_stored(site, lambda name: not site.graph.is_quantised_constant(name))


@rewrite("dequantise-weights", price=Price.FLOAT)
def dequantise_weights(site: Site) -> str:
    """Quantised weights are stored as the floats that they stand for."""
    require(site.node.op_type != "DequantizeLinear")
    return _with_stored(site, site.graph.is_quantised_constant)


@rewrite("fix-reshape", *_ONLY_RESHAPE)
def fix_reshape(site: Site) -> str:
    """A computed shape, or a chain of Reshapes, becomes one Reshape to a constant shape."""
    x, shape = site.node.input[0], site.shape(site.node.output[0])
    sizes = with_one_free_size(shape)
    while (source := site.graph.producer(x)) and source.op_type in _ONLY_RESHAPE and site.graph.only_reader(x):
        x = site.absorb(x, *_ONLY_RESHAPE).input[0]
    given = site.graph.constant(site.node.input[1]) if site.node.op_type == "Reshape" else None
    require(site.absorbed or given is None or given.tolist() != sizes)
    return reshaped(site, x, sizes)


@rewrite("drop-default-attributes")
def drop_default_attributes(site: Site) -> str:
    """Attributes that only spell out their defaults go."""
    node = site.node
    require(is_standard(node) and onnx.defs.has(node.op_type, site.graph.opset) and node.op_type != "Pad")
    neutral = [item.name for item in node.attribute if item.ints and set(item.ints) == {_NEUTRAL.get(item.name)}]
    require(neutral)
    return site.again(node, *node.input, **dict.fromkeys(neutral))


@rewrite("plain-axes")
def plain_axes(site: Site) -> list[str]:
    """An axis that is counted from the end, or left to its default, is given from the start."""
    node = site.node
    require(is_standard(node) and node.op_type in _ALONG_AN_AXIS_OF_THE_INPUT)
    default = onnx.defs.get_schema(node.op_type, site.graph.opset).attributes["axis"].default_value.i
    given = attribute(node, "axis")
    require(given is None or given < 0)
    axis = (default if given is None else given) % len(site.shape(node.input[0]))
    return site.again_with_all_outputs(*node.input, axis=axis)


@rewrite("copy-constants")
def copy_constants(site: Site) -> list[str]:
    """A constant that is read in several places is stored once for each."""
    index, inputs = site.graph.index, list(site.node.input)

    def is_shared(name: str) -> bool:
        return name in index.initializers and (inputs.count(name) > 1 or len(set(index.consumers[name])) > 1)

    require(
        site.node.op_type not in QUANTISERS and any(is_shared(name) and site.dtype(name).kind == "f" for name in inputs)
    )
    return site.again_with_all_outputs(
        *(site.store(site.constant(name), like=name) if is_shared(name) else name for name in inputs)
    )


@rewrite("store-result", "Shape", "Size", "ConstantOfShape", "Range")
def store_result(site: Site) -> str:
    """A shape that is fixed, or a tensor that is made from constants, is stored."""
    node = site.node
    if node.op_type not in ("Shape", "Size"):
        return site.store(site.constant(node.output[0]))
    sizes = site.shape(node.input[0])[attribute(node, "start") : attribute(node, "end")]
    fixed = integers([known(size) for size in sizes])
    return site.store(fixed if node.op_type == "Shape" else fixed.prod())


@rewrite("drop-identity", "Dropout", "Cast", "CastLike")
def drop_identity(site: Site) -> str:
    """Dropout, or a Cast to the same type, goes."""
    node, x = site.node, site.node.input[0]
    require(site.dtype(x) == site.dtype(node.output[0]))
    require(not operand(node, 2) or not site.constant(node.input[2]).any())
    return x


@rewrite("drop-empty-reduction", *(f"Reduce{name}" for name in ("Max", "Mean", "Min", "Prod", "Sum")))
def drop_empty_reduction(site: Site) -> str:
    """A reduction over no axes goes, and one over axes of size 1 becomes a Reshape."""
    node, x = site.node, site.node.input[0]
    axes = setting(site, node, "axes", 1)
    if axes is None or not axes.size:
        require(attribute(node, "noop_with_empty_axes"))
        return x
    require(all(site.shape(x)[axis] == 1 for axis in axes))
    return x if attribute(node, "keepdims", 1) else reshaped(site, x, site.fixed_shape(node.output[0]))


def _with_stored(site: Site, wanted: Callable[[str], bool]) -> str:
    graph = site.graph

    def value(name: str) -> Array | None:
        source = graph.producer(name)
        is_computed = source is not None and source.op_type != "Constant" and name in graph.index.constants
        return graph.constant(name) if is_computed and wanted(name) else None

    inputs: list[Operand] = [
        name if (values := value(name)) is None else site.store(values, like=name) for name in site.node.input
    ]
    require(site.initializers)
    return site.again(site.node, *inputs)
