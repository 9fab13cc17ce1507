"""Changing how many channels a layer has at once. Accelerators work on them in blocks, and fail at their edges."""

import functools
from collections.abc import Sequence

import numpy as np

from sdkdiff._repair.rewrite import Site, require, rewrite
from sdkdiff._repair.rewrites._layers import LAYERS, WeightedLayer, quantised_like, taken
from sdkdiff._repair.rewrites._operators import padded, sliced

_BLOCK = 32
"""The usual width of a vector unit, and a multiple of the narrower ones."""
_MOST_PARTS = 64
"""More would cost more than running the layer on the host."""


def split(site: Site, *, outputs: int | None = None, inputs: int | None = None) -> str:
    """Into parts of at most so many channels, or into halves for 0."""
    layer = WeightedLayer.of(site, site.node)
    columns = _parts(layer.outputs, outputs, unit=layer.outputs // layer.groups if layer.groups > 1 else 1)
    rows = _parts(layer.inputs, inputs)
    require(len(columns) * len(rows) <= _MOST_PARTS and (inputs is None or layer.groups == 1))
    axis, x = layer.channel_axis(site), site.node.input[0]
    sources = [x] if inputs is None else [_channels(site, x, axis, row) for row in rows]
    results = []
    for column in columns:
        weights = site.node.input[1]
        if layer.groups > 1:
            groups = range(*(at * layer.groups // layer.outputs for at in (column.start, column.stop)))
            source = _channels(site, x, axis, range(groups.start * layer.inputs, groups.stop * layer.inputs))
            terms = [_narrowed(site, layer, source, weights, column, group=len(groups))]
        elif inputs is None:
            terms = [_narrowed(site, layer, x, weights, column)]
        else:
            terms = [_term(site, layer, source, row, column) for source, row in zip(sources, rows, strict=True)]
        total = functools.reduce(lambda left, right: site.add("Add", left, right), terms)
        results.append(total if outputs is None else _as_the_output_is_quantised(site, total))
    return results[0] if outputs is None else site.add("Concat", *results, axis=axis)


for _width, _words in ((_BLOCK, "by-32"), (_BLOCK // 2, "by-16"), (0, "in-two")):
    rewrite(f"split-outputs-{_words}", *LAYERS)(functools.partial(split, outputs=_width))
    rewrite(f"split-inputs-{_words}", *LAYERS)(functools.partial(split, inputs=_width))
rewrite("split-both-by-32", *LAYERS)(functools.partial(split, outputs=_BLOCK, inputs=_BLOCK))


@rewrite("pad-outputs", *LAYERS)
def pad_outputs(site: Site) -> str:
    """The layer computes a multiple of 32 channels, and a Slice drops the extra ones."""
    layer = WeightedLayer.of(site, site.node)
    require(layer.groups == 1 and layer.outputs % _BLOCK)
    # Copies of real channels, unlike zeros, leave every range as it was.
    picks = [at % layer.outputs for at in range(layer.outputs + -layer.outputs % _BLOCK)]
    wide = _as_the_output_is_quantised(site, _narrowed(site, layer, site.node.input[0], site.node.input[1], picks))
    return sliced(site, wide, [0], [layer.outputs], [layer.channel_axis(site)])


@rewrite("pad-inputs", *LAYERS)
def pad_inputs(site: Site) -> str:
    """The input is padded with zeros to a multiple of 32 channels, and the weights likewise."""
    layer, (x, old) = WeightedLayer.of(site, site.node), site.node.input[:2]
    extra, rank = -layer.inputs % _BLOCK, len(site.shape(x))
    require(layer.groups == 1 and extra)
    widths = [(0, extra if axis == 1 - layer.output_axis else 0) for axis in range(len(layer.weight_shape))]
    weights = site.store(np.pad(site.constant(old), widths), like=old)
    pads = [0] * rank + [extra if axis == layer.channel_axis(site) else 0 for axis in range(rank)]
    return site.again(site.node, padded(site, x, pads), weights, layer.bias)


def _parts(count: int, width: int | None, unit: int = 1) -> list[range]:
    if width is None:
        return [range(count)]
    width = (width or (count + 1) // 2) // unit * unit
    require(0 < width < count)
    return [range(start, min(start + width, count)) for start in range(0, count, width)]


def _narrowed(site: Site, layer: WeightedLayer, x: str, weights: str, picks: Sequence[int], **changes: int) -> str:
    weights = taken(site, weights, layer.output_axis, picks, of_outputs=True)
    return site.again(site.node, x, weights, _bias(site, layer, picks), **changes)


def _term(site: Site, layer: WeightedLayer, x: str, row: range, column: range) -> str:
    """A partial sum. A quantised layer has none: they would be rounded one by one."""
    old = site.node.input[1]
    values = np.take(np.take(site.constant(old), column, layer.output_axis), row, 1 - layer.output_axis)
    bias = _bias(site, layer, column) if not row.start else ""
    if not bias and site.node.op_type == "Gemm" and site.graph.opset < 11:
        bias = site.store(site.typed([0]))
    term = site.again(site.node, x, site.store(values, like=old, channels=column), bias)
    site.encodings.pop(term, None)
    return term


def _bias(site: Site, layer: WeightedLayer, picks: Sequence[int]) -> str:
    if not layer.bias or site.shape(layer.bias)[-1:] != (layer.outputs,):
        return layer.bias
    return taken(site, layer.bias, -1, picks, of_outputs=True)


def _channels(site: Site, x: str, axis: int, part: range) -> str:
    result = sliced(site, x, [part.start], [part.stop], [axis])
    return quantised_like(site, result, site.graph.producer(x), "DequantizeLinear")


def _as_the_output_is_quantised(site: Site, tensor: str) -> str:
    return quantised_like(site, tensor, site.graph.only_reader(site.node.output[0]), "QuantizeLinear")
