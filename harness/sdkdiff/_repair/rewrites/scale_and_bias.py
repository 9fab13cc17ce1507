"""Moving a scale or a bias into a layer, or out of it."""

import numpy as np

from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Site, require, rewrite
from sdkdiff._repair.rewrites._layers import LAYERS, WeightedLayer
from sdkdiff._repair.rewrites._operators import reshaped

_INVERSES = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul"}


@rewrite("fold-scale-or-bias", *_INVERSES)
def fold_scale_or_bias(site: Site) -> str:
    """Arithmetic with a constant for each channel goes into the layer before it."""
    operator, (x, other) = site.node.op_type, _constant_last(site)
    layer, values = WeightedLayer.of(site, site.absorb(x, *LAYERS)), site.floats(other)
    rank = len(site.shape(x))
    require(values.ndim <= rank and (operator in ("Mul", "Div") or layer.node.op_type != "MatMul"))
    sizes = (1,) * (rank - values.ndim) + values.shape
    require(values.size == 1 or values.size == sizes[layer.channel_axis(site)] == layer.outputs)
    values = values.ravel()
    if operator in ("Add", "Sub"):
        return layer.folded(site, np.ones(1), values if operator == "Add" else -values)
    require(operator == "Mul" or values.all())
    return layer.folded(site, values if operator == "Mul" else 1 / values, np.zeros(1))


@rewrite("inverse-arithmetic", *_INVERSES)
def inverse_arithmetic(site: Site) -> str:
    """Mul by a constant becomes Div and Add becomes Sub, or the reverse."""
    operator, (x, other) = site.node.op_type, _constant_last(site)
    values = site.floats(other)
    require(operator in ("Add", "Sub") or (values.all() and np.isfinite(values).all()))
    inverse = site.typed(-values if operator in ("Add", "Sub") else 1 / values)
    # A subnormal number has lost digits.
    require(operator in ("Add", "Sub") or (np.abs(inverse) >= np.finfo(inverse.dtype).tiny).all())
    return site.add(_INVERSES[operator], x, inverse)


@rewrite("fold-gemm-factors", "Gemm")
def fold_gemm_factors(site: Site) -> str:
    """Gemm's alpha and beta go into its weights and bias."""
    require((attribute(site.node, "alpha", 1), attribute(site.node, "beta", 1)) != (1, 1))
    return WeightedLayer.of(site, site.node).folded(site, np.ones(1), np.zeros(1))


@rewrite("unfold-bias", "Conv", "ConvTranspose")
def unfold_bias(site: Site) -> str:
    """A convolution's bias becomes an Add."""
    bias = operand(site.node, 2)
    require(bias)
    shape = [-1] + [1] * (len(site.shape(site.node.input[1])) - 2)
    product = site.again(site.node, *site.node.input[:2])
    site.encodings.pop(product, None)  # Without the bias it has another range.
    if bias in site.graph.index.constants and not site.graph.is_quantised_constant(bias):
        return site.add("Add", product, site.store(site.constant(bias).reshape(shape), like=bias))
    return site.add("Add", product, reshaped(site, bias, shape))


@rewrite("unfold-scale", *LAYERS)
def unfold_scale(site: Site) -> str:
    """Each output channel's weights are brought to one range, and a Mul after the layer undoes that."""
    layer = WeightedLayer.of(site, site.node)
    weights = np.moveaxis(site.floats(site.node.input[1]), layer.output_axis, 0)
    ranges = np.abs(weights).reshape(layer.outputs, -1).max(axis=1)
    # Powers of two change no rounding.
    factors = 2.0 ** np.ceil(np.log2(np.where(ranges > 0, ranges, 1)))
    require((factors != 1).any())
    scaled = layer.folded(site, 1 / factors, np.zeros(1))
    site.encodings.pop(scaled, None)
    trailing = len(layer.weight_shape) - 2
    return site.add("Mul", scaled, site.typed(factors.reshape(-1, *[1] * trailing)))


def _constant_last(site: Site) -> tuple[str, str]:
    first, second = site.node.input
    commutes = site.node.op_type in ("Add", "Mul")
    return (second, first) if commutes and first in site.graph.index.constants else (first, second)
