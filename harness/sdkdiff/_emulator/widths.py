"""Mixed precision: how many bits each layer's output and weights get."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from sdkdiff._emulator.graph import Graph
from sdkdiff._emulator.kinds import Kind
from sdkdiff._emulator.layers import Layer
from sdkdiff._emulator.target import Target

_WIDE = 16


def assign_widths(layers: Sequence[Layer], graph: Graph, target: Target) -> None:
    scheme = target.scheme
    chosen = _within_latency([layer for layer in layers if layer.kind and layer.kind.has_weights], graph, target)
    wanted_wide: set[str] = set()
    for layer in reversed(layers):
        wide = layer in chosen or _is_named(layer, target.wide_outputs) or not wanted_wide.isdisjoint(layer.outputs)
        layer.bits = _WIDE if wide else scheme.widths.get(layer.outputs[0], scheme.bits)
        wide_weights = wide or _is_named(layer, target.wide_weights)
        layer.weight_bits = _WIDE if wide_weights else scheme.widths.get(layer.head.input(1), scheme.weight_bits)
        # These cannot change a tensor's width, so their inputs must have it already.
        if wide and layer.kind in (Kind.MOVE, Kind.CONCAT):
            wanted_wide.update(layer.inputs)


def _is_named(layer: Layer, names: Collection[str]) -> bool:
    return any(name in names for node in layer.nodes for name in (node.label, *node.outputs))


def _within_latency(layers: Sequence[Layer], graph: Graph, target: Target) -> set[Layer]:
    """Latency is taken to be the number of products, with those of a 16-bit layer counted twice.

    The first and last layers are tried first, and then those whose weights lose most to one 8-bit scale.
    """
    if target.latency_factor <= 1 or not layers:
        return set()

    def products(layer: Layer) -> float:
        shape = graph.shape(layer.core_outputs[0])
        channels = shape[1 if layer.kind is Kind.CONV else -1]
        return math.prod(shape) / channels * graph.constants[layer.head.inputs[1]].size

    def peak_to_mean(layer: Layer) -> float:
        sizes = np.abs(graph.constants[layer.head.inputs[1]])
        return float(sizes.max() / sizes.mean()) if sizes.any() else 0.0

    spare = (target.latency_factor - 1) * sum(map(products, layers))
    chosen = set()
    for layer in dict.fromkeys([layers[0], layers[-1], *sorted(layers, key=peak_to_mean, reverse=True)]):
        if products(layer) <= spare:
            spare -= products(layer)
            chosen.add(layer)
    return chosen
