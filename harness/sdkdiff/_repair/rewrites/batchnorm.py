"""BatchNormalization at inference is a scale and a shift for each channel."""

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Site, require, rewrite
from sdkdiff._repair.rewrites._layers import LAYERS, WeightedLayer


@rewrite("fold-batchnorm", "BatchNormalization")
def fold_batchnorm(site: Site) -> str:
    """BatchNormalization goes into the weights of the layer before it."""
    layer = WeightedLayer.of(site, site.absorb(site.node.input[0], *LAYERS))
    require(layer.channel_axis(site) == 1)
    return layer.folded(site, *_scale_and_shift(site))


@rewrite("batchnorm-as-conv", "BatchNormalization")
def batchnorm_as_conv(site: Site) -> str:
    """BatchNormalization becomes a depthwise 1x1 Conv."""
    x, (scale, shift) = site.node.input[0], _scale_and_shift(site)
    kernel = [1] * (len(site.shape(x)) - 2)
    require(kernel)
    weights = site.typed(scale.reshape(-1, 1, *kernel))
    return site.add("Conv", x, weights, site.typed(shift), group=scale.size, kernel_shape=kernel)


@rewrite("batchnorm-as-mul-add", "BatchNormalization")
def batchnorm_as_mul_add(site: Site) -> str:
    """BatchNormalization becomes Mul and Add."""
    x = site.node.input[0]
    shape = [-1] + [1] * (len(site.shape(x)) - 2)
    scale, shift = (site.typed(values.reshape(shape)) for values in _scale_and_shift(site))
    return site.add("Add", site.add("Mul", x, scale), shift)


def _scale_and_shift(site: Site) -> tuple[Array, Array]:
    require(not attribute(site.node, "training_mode") and attribute(site.node, "spatial", 1))
    gamma, beta, mean, variance = map(site.floats, site.node.input[1:])
    spread = variance + attribute(site.node, "epsilon", 1e-5)
    require((spread > 0).all())
    scale = gamma / np.sqrt(spread)
    return scale, beta - mean * scale
