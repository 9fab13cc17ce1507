"""Averages, Softmax and layer normalisation."""

import math
from collections.abc import Sequence

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid, round_half_up
from sdkdiff._emulator.graph import Node
from sdkdiff._emulator.kernels.site import Kernel, LayerSite
from sdkdiff._emulator.kernels.windows import sweeps, taps, windows

_PROBABILITY_BITS = 29
_NORMALISED_BITS = 20


def average(site: LayerSite) -> Kernel:
    node, (source,) = site.layer.head, site.inputs
    grid = site.output_grid()

    def compute(codes: Array) -> list[Array]:
        sums, counts = _window_sums(codes, node) if node.op == "AveragePool" else _axis_sums(codes, site)
        counts = np.maximum(counts, 1)
        return [site.requantiser(source.step / counts, source.bound * float(counts.max()), grid)(sums)]

    return Kernel(compute, grid)


def _window_sums(codes: Array, node: Node) -> tuple[Array, Array]:
    both = sweeps(node, node.attributes["kernel_shape"], codes.shape[2:])
    sums = np.zeros((*codes.shape[:2], both[0].count, both[1].count))
    for tap in taps(windows(codes, *both)):
        sums += tap
    with_padding = node.attributes.get("count_include_pad")
    rows, columns = (
        sweep.taps_within(-sweep.before, size + sweep.after) if with_padding else sweep.taps_within(0, size)
        for sweep, size in zip(both, codes.shape[2:], strict=True)
    )
    return sums, np.outer(rows, columns)


def _axis_sums(codes: Array, site: LayerSite) -> tuple[Array, Array]:
    node = site.layer.head
    axes: Sequence[int] = range(2, codes.ndim)
    if node.op == "ReduceMean":
        axes = [int(axis) for axis in site.graph.argument(node, 1, "axes", ())]
        axes = axes if axes or node.attributes.get("noop_with_empty_axes") else range(codes.ndim)
    sums = codes.sum(axis=tuple(axes), dtype=np.float64, keepdims=bool(node.attributes.get("keepdims", 1)))
    return sums, np.array(math.prod(codes.shape[axis] for axis in axes))


def softmax(site: LayerSite) -> Kernel:
    """Exponentials from a table, by distance from the largest code, and one integer division each."""
    node, (source,) = site.layer.head, site.inputs
    grid = site.output_grid()
    one = 1 << _PROBABILITY_BITS
    table = round_half_up(np.exp(np.arange(source.high - source.low + 1) * -source.step) * one).astype(np.int64)
    requantise = site.requantiser(1 / one, one, grid)
    # Before opset 13, all axes from the given one on are taken together.
    flattens = site.graph.opset < 13

    def compute(codes: Array) -> list[Array]:
        axis = node.attributes.get("axis", 1 if flattens else -1) % codes.ndim
        axes = tuple(range(axis, codes.ndim)) if flattens else axis
        powers = table.take((codes.max(axes, keepdims=True) - codes).astype(np.intp), mode="clip")
        return [requantise((powers * one // powers.sum(axes, keepdims=True)).astype(np.float64))]

    return Kernel(compute, grid)


def normalise(site: LayerSite) -> Kernel:
    """Integer sums, one reciprocal square root per row, and a result with 20 fractional bits before gain and offset."""
    layer, graph, (source,) = site.layer, site.graph, site.inputs
    node = layer.head
    gain, offset = layer.gain, layer.offset
    if layer.pattern:
        adding = next(member for member in layer.nodes if member.op == "Add")
        axis, epsilon = -1, next(graph.constants[name].item() for name in adding.inputs if name in graph.constants)
    else:
        axis, epsilon = node.attributes.get("axis", -1), node.attributes.get("epsilon", 1e-5)
        gain, offset = gain * graph.constants[node.inputs[1]], offset + gain * graph.argument(node, 2, "", 0.0)
    grid = site.output_grid()
    one = 1 << _NORMALISED_BITS

    def compute(codes: Array) -> list[Array]:
        axes = tuple(range(axis % codes.ndim, codes.ndim))
        count = math.prod(codes.shape[axis:])
        centred = codes.astype(np.float64) * count - codes.sum(axes, np.float64, keepdims=True)
        variance = np.square(centred).mean(axes, keepdims=True) + epsilon * (count / source.step) ** 2
        bound = math.isqrt(count) + 1
        # Handed over with its binary point in place, so that the multipliers keep their precision.
        rescale = site.weighted_sum([(Grid(1.0, -bound, bound, signed=True), gain)], grid, offset)
        return [rescale(round_half_up(centred * one / np.sqrt(np.maximum(variance, 1e-30))) / one)]

    return Kernel(compute, grid)
