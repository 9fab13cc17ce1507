"""The groups of nodes that exporters write for one operator, as that operator. Each is found from its last node."""

import math

import numpy as np
import onnx

from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import setting

_FIRST_OPSET_WITH_LAYERNORM, _FIRST_OPSET_WITH_GELU = 17, 20


@rewrite("contract-hard-swish", "Div")
def contract_hard_swish(site: Site) -> str:
    """x * Clip(x + 3, 0, 6) / 6 becomes x * HardSigmoid(x)."""
    require(_is(site, site.node.input[1], 6))
    product = site.absorb(site.node.input[0], "Mul")
    clip, x = _take(site, product, "Clip")
    require([setting(site, clip, name, slot) for slot, name in enumerate(("min", "max"), 1)] == [0, 6])
    require(_beside(site, site.absorb(clip.input[0], "Add"), 3) == x)
    return site.add("Mul", x, site.add("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@rewrite("contract-gelu", "Mul")
def contract_gelu(site: Site) -> str:
    """x * (Erf(x / sqrt 2) + 1) * 0.5 becomes Gelu."""
    require(site.graph.opset >= _FIRST_OPSET_WITH_GELU)
    gate, x = _take(site, site.absorb(_beside(site, site.node, 0.5), "Mul"), "Add")
    quotient = site.absorb(site.absorb(_beside(site, gate, 1), "Erf").input[0], "Div")
    require(quotient.input[0] == x and _is(site, quotient.input[1], math.sqrt(2)))
    return site.add("Gelu", x)


@rewrite("contract-layernorm", "Div")
def contract_layernorm(site: Site) -> str:
    """(x - mean) / Sqrt(variance + epsilon) over the last axis becomes LayerNormalization."""
    require(site.graph.opset >= _FIRST_OPSET_WITH_LAYERNORM)
    centred, graph = site.node.input[0], site.graph
    variance, epsilon = _take(site, site.absorb(site.absorb(site.node.input[1], "Sqrt").input[0], "Add"), "ReduceMean")
    square = site.absorb(variance.input[0], "Pow")
    require(square.input[0] == centred and _is(site, square.input[1], 2) and site.constant(epsilon).shape in ((), (1,)))
    difference = known(graph.producer(centred))
    require(difference.op_type == "Sub" and len(graph.index.consumers[centred]) == 2)
    site.absorbed.append(graph.index.producer[centred])
    x, mean = difference.input[0], site.absorb(difference.input[1], "ReduceMean")
    shape = site.shape(x)
    for node in (mean, variance):
        axes = known(setting(site, node, "axes", 1)).tolist()
        require(axes in ([-1], [len(shape) - 1]) and attribute(node, "keepdims", 1))
    require(mean.input[0] == x)
    ones = site.typed(np.ones(known(shape[-1])))
    return site.add("LayerNormalization", x, ones, epsilon=float(site.constant(epsilon).item()))


def _is(site: Site, tensor: str, number: float) -> bool:
    values = site.graph.constant(tensor)
    return values is not None and values.shape in ((), (1,)) and values.item() == values.dtype.type(number)


def _beside(site: Site, node: onnx.NodeProto, number: float) -> str:
    """The other operand of a node that has this constant, in either order."""
    first, second = node.input
    require(_is(site, first, number) or _is(site, second, number))
    return first if _is(site, second, number) else second


def _take(site: Site, node: onnx.NodeProto, operator: str) -> tuple[onnx.NodeProto, str]:
    """Absorbs the `operator` that gives one of a node's two operands. Returns it, and the other operand."""
    first, second = node.input
    if (source := site.graph.producer(second)) and source.op_type == operator:
        first, second = second, first
    return site.absorb(first, operator), second
