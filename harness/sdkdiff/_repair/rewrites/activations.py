"""Activations in terms of simpler operators. ONNX's own definitions use Where and CastLike, which few NPUs take."""

import math

from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Site, require, rewrite
from sdkdiff._repair.rewrites._operators import clipped, joined, setting, times

_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875
_GELU_CUBIC = 0.044715


@rewrite("selu-as-elu", "Selu", "Celu")
def selu_as_elu(site: Site) -> str:
    """Selu and Celu become Elu and Mul."""
    x, alpha, factor = _as_elu(site)
    return times(site, site.add("Elu", x, alpha=alpha), factor)


@rewrite("elu-as-exp", "Selu", "Celu", "Elu")
def elu_as_exp(site: Site) -> str:
    """Elu, Selu and Celu become Relu, Exp and arithmetic."""
    x, alpha, factor = _as_elu(site)
    require(alpha * factor)
    below = site.add("Sub", site.add("Exp", site.add("Min", x, _scalar(site, 0))), site.typed(1))
    # Divs, because Qualcomm's compiler fails on a Mul by a constant after most other arithmetic.
    total = site.add("Add", _over(site, site.add("Relu", x), alpha), below)
    return _over(site, total, 1 / (alpha * factor))


@rewrite("leaky-as-relu", "LeakyRelu", "PRelu")
def leaky_as_relu(site: Site) -> str:
    """LeakyRelu and PRelu become two Relus."""
    node, x = site.node, site.node.input[0]
    slope = node.input[1] if node.op_type == "PRelu" else site.typed(attribute(node, "alpha", 0.01))
    return site.add("Sub", site.add("Relu", x), site.add("Mul", site.add("Relu", times(site, x, -1)), slope))


@rewrite("clip-as-min-max", "Clip", "Relu")
def clip_as_min_max(site: Site) -> str:
    """Clip and Relu become Max and Min."""
    node, x = site.node, site.node.input[0]
    low = 0 if node.op_type == "Relu" else setting(site, node, "min", 1)
    for operator, bound in (("Max", low), ("Min", setting(site, node, "max", 2))):
        x = x if bound is None else site.add(operator, x, _scalar(site, float(bound)))
    return x


@rewrite("hard-sigmoid-as-clip", "HardSigmoid", "HardSwish")
def hard_sigmoid_as_clip(site: Site) -> str:
    """HardSigmoid and HardSwish become Clip and arithmetic."""
    node, x = site.node, site.node.input[0]
    alpha = 1 / 6 if node.op_type == "HardSwish" else attribute(node, "alpha", 0.2)
    line = site.add("Add", times(site, x, alpha), site.typed(attribute(node, "beta", 0.5)))
    gate = clipped(site, line, site.typed(0), site.typed(1))
    return site.add("Mul", x, gate) if node.op_type == "HardSwish" else gate


@rewrite("sigmoid-as-tanh", "Sigmoid", "Tanh")
def sigmoid_as_tanh(site: Site) -> str:
    """Sigmoid and Tanh become each other, with a scale and a shift."""
    other, factor, shift = ("Tanh", 0.5, 0.5) if site.node.op_type == "Sigmoid" else ("Sigmoid", 2, -1)
    curve = site.add(other, times(site, site.node.input[0], factor))
    return site.add("Add", times(site, curve, factor), site.typed(shift))


@rewrite("expand-gelu", "Gelu")
def expand_gelu(site: Site) -> str:
    """Gelu becomes Erf or Tanh and arithmetic."""
    return gelu(site, site.node.input[0], by_tanh=attribute(site.node, "approximate", "none") == "tanh")


def gelu(site: Site, x: str, *, by_tanh: bool) -> str:
    if by_tanh:
        cubic = times(site, site.add("Mul", site.add("Mul", x, x), x), _GELU_CUBIC)
        curve = site.add("Tanh", times(site, site.add("Add", x, cubic), math.sqrt(2 / math.pi)))
    else:
        curve = site.add("Erf", times(site, x, math.sqrt(0.5)))
    # Not in the order that exporters write, which optimisers would fuse again.
    return site.add("Mul", x, site.add("Add", times(site, curve, 0.5), site.typed(0.5)))


@rewrite("sum-as-adds", "Sum", "Mean")
def sum_as_adds(site: Site) -> str:
    """Sum and Mean become Adds."""
    total = joined(site, "Add", site.node.input)
    return times(site, total, 1 / len(site.node.input) if site.node.op_type == "Mean" else 1)


def _as_elu(site: Site) -> tuple[str, float, float]:
    """The Elu's input and alpha, and the factor after it."""
    node, x = site.node, site.node.input[0]
    if node.op_type == "Selu":
        return x, attribute(node, "alpha", _SELU_ALPHA), attribute(node, "gamma", _SELU_GAMMA)
    alpha = attribute(node, "alpha", 1.0)
    if node.op_type == "Elu":
        return x, alpha, 1
    require(alpha > 0)
    return times(site, x, 1 / alpha), 1.0, alpha


def _over(site: Site, x: str, divisor: float) -> str:
    return x if divisor == 1 else site.add("Div", x, site.typed(divisor))


def _scalar(site: Site, value: float) -> Operand:
    require(site.graph.opset >= 8)  # Before it, Min and Max do not broadcast.
    return site.typed(value)
