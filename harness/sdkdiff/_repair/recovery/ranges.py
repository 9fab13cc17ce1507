"""Rewrites that suit a model's ranges, as its calibration samples show them, to one scale for each tensor."""

import weakref

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.rewrite import Rewrite, Site, require
from sdkdiff._repair.rewrites._layers import LAYERS, WeightedLayer
from sdkdiff._repair.rewrites.equalise import rescale_channels
from sdkdiff._verdict.operators import signal_tensors

_MOST_SAMPLES = 8
_UNLIKE = 4.0
"""Ranges that are so far apart leave the smaller one six bits of eight."""

_peaks: weakref.WeakKeyDictionary[ModelFacts, dict[tuple[str, int], Array]] = weakref.WeakKeyDictionary()


def equalise_activations(site: Site) -> str:
    """Between two layers, loud channels are scaled down and quiet ones up. The weights take half of the difference."""

    def peaks(_: Array) -> Array:
        found = _peaks_at(site)
        require(found.max() > _UNLIKE * np.median(found))
        # Calibration may have missed what moves a channel, so a silent one is not made much louder than the others.
        return np.asarray(np.maximum(found, np.median(found) / _UNLIKE))

    return rescale_channels(site, peaks)


def balance_concat(site: Site) -> str:
    """The quiet inputs of a Concat are scaled up to the loudest, and the layer after it scales them down again."""
    layer, concat = WeightedLayer.of(site, site.node), site.absorb(site.node.input[0], "Concat")
    axis, rank = layer.channel_axis(site), len(site.shape(concat.output[0]))
    sizes = [site.shape(name)[axis] or 0 for name in concat.input]
    require(layer.groups == 1 and attribute(concat, "axis", 1) % rank == axis and all(sizes))
    peaks = np.array([each.max() for each in np.split(_peaks_at(site), np.cumsum(sizes)[:-1])])
    ratios = np.divide(peaks.max(), peaks, np.ones_like(peaks), where=peaks > 0)
    factors = np.where(ratios >= _UNLIKE, 2.0 ** np.floor(np.log2(ratios)), 1.0)
    require(factors.max() > 1)
    inputs = [
        site.add("Mul", name, site.typed(factor)) if factor > 1 else name
        for name, factor in zip(concat.input, factors, strict=True)
    ]
    weights = site.floats(site.node.input[1]) / layer.along(np.repeat(factors, sizes), 1 - layer.output_axis)
    stored = site.store(site.typed(weights), like=site.node.input[1])
    return site.again(site.node, site.again(concat, *inputs), stored, layer.bias)


def _peaks_at(site: Site) -> Array:
    """The largest size in each channel of the layer's input. Those of all layers are measured at once."""
    graph, case = site.graph, site.graph.case
    if graph not in _peaks:
        signal = signal_tensors(graph.index).intersection(graph.index.producer)
        layers = [node for node in graph.index.nodes if node.op_type in LAYERS and node.input[0] in signal]
        wanted = {(node.input[0], -1 if node.op_type == "MatMul" else 1) for node in layers}
        found = _peaks.setdefault(graph, {})
        for sample in (case.calibration or case.inputs)[:_MOST_SAMPLES]:
            (values,) = graph.reference.activations(case.onnx, sorted({name for name, _ in wanted}), [sample])
            for name, axis in wanted:
                channels = np.moveaxis(np.abs(values[name]), axis, 0).astype(np.float64)
                own = channels.reshape(len(channels), -1).max(axis=1, initial=0)
                found[name, axis] = np.maximum(found.get((name, axis), own), own)
    peaks = _peaks[graph].get((site.node.input[0], -1 if site.node.op_type == "MatMul" else 1), np.array([np.nan]))
    require(np.isfinite(peaks).all())
    return peaks


RANGE_REWRITES = {
    each.name: each
    for each in (
        Rewrite("equalise-activations", tuple(LAYERS), equalise_activations),
        Rewrite("balance-concat", tuple(LAYERS), balance_concat),
    )
}
"""Apart from the library, since they mend no fault of an SDK."""
