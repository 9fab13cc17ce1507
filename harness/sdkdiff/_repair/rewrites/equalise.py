"""Cross-layer equalisation (Nagel et al., 2019), for quantisers with one scale for all of a layer's weights."""

from collections.abc import Callable

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._repair.rewrite import Site, require, rewrite
from sdkdiff._repair.rewrites._layers import LAYERS, WeightedLayer

_COMMUTE_WITH_A_SCALE = ("Relu", "LeakyRelu", "MaxPool", "AveragePool")


@rewrite("equalise-weights", *LAYERS)
def equalise_weights(site: Site) -> str:
    """Each channel is scaled down in one layer and up in the next, so that their weights have the same range."""
    return rescale_channels(site, lambda sizes: sizes)


def rescale_channels(site: Site, measure: Callable[[Array], Array]) -> str:
    """`measure` takes the sizes of the first layer's weights, and gives those to balance against the second's."""
    second, between = WeightedLayer.of(site, site.node), []
    source = site.absorb(site.node.input[0], *LAYERS, *_COMMUTE_WITH_A_SCALE)
    while source.op_type in _COMMUTE_WITH_A_SCALE:
        between.append(source)
        source = site.absorb(source.input[0], *LAYERS, *_COMMUTE_WITH_A_SCALE)
    first = WeightedLayer.of(site, source)
    require(first.channel_axis(site) == second.channel_axis(site))
    require(first.node.op_type == "Conv" or not any(node.op_type.endswith("Pool") for node in between))
    written = np.moveaxis(site.floats(source.input[1]), first.output_axis, 0).reshape(first.outputs, -1)
    weights = np.moveaxis(site.floats(site.node.input[1]), second.output_axis, 0)
    by_group = weights.reshape(second.groups, second.outputs // second.groups, second.inputs, -1)
    before, after = measure(np.abs(written).max(axis=1)), np.abs(by_group).max(axis=(1, 3)).ravel()
    used = (before > 0) & (after > 0)
    # Powers of two change no rounding.
    factors = 2.0 ** np.round(np.log2(np.divide(before, after, np.ones_like(before), where=used)) / 2)
    require(np.ptp(factors) > 0)
    x = first.folded(site, 1 / factors, np.zeros(1))
    for node in reversed(between):
        x = site.again(node, x)
    scaled = (by_group * factors.reshape(second.groups, 1, -1, 1)).reshape(weights.shape)
    stored = site.store(site.typed(np.moveaxis(scaled, 0, second.output_axis)), like=site.node.input[1])
    return site.again(site.node, x, stored, second.bias)
