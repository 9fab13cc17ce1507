"""Convolutions and matrix products, and their weights."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sdkdiff._core.mapped import let_go
from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid, carrier, round_half_away
from sdkdiff._emulator.features import is_depthwise
from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.kernels.site import Kernel, LayerSite
from sdkdiff._emulator.kernels.windows import Sweep, sweeps, windows
from sdkdiff._emulator.layers import LayerKind, NoKernel
from sdkdiff._emulator.scheme import ChannelGrids, FamilyScheme

_PATCH_ELEMENTS = 1 << 20


def convolution(site: LayerSite) -> Kernel:
    node = site.layer.head
    weights = _WeightMatrix(site)
    kernel = site.graph.shape(node.inputs[1])[2:]
    groups = node.attributes.get("group", 1)
    matrices = weights.codes.reshape(groups, len(weights.codes) // groups, -1)

    def compute(codes: Array) -> list[Array]:
        codes = codes.astype(matrices.dtype, copy=False)
        if node.op == "ConvTranspose":
            codes, (rows, columns) = _spread(codes, node, kernel)
        else:
            rows, columns = sweeps(node, kernel, codes.shape[2:])
        return [weights.requantise(_sums(matrices, windows(codes, rows, columns)))]

    return Kernel(compute, weights.grid, weights.adjust_bias)


def _sums(matrices: Array, view: Array) -> Array:
    """One matrix product per group and band of output rows. Bands keep the copy of the windows small."""
    groups, outputs, terms = matrices.shape
    batch, *_, height, width = view.shape
    sums = np.empty((batch, groups, outputs, height * width), matrices.dtype)
    band = max(1, _PATCH_ELEMENTS // max(1, batch * groups * terms * width))
    for top in range(0, height, band):
        part = sums[..., top * width : (top + band) * width]
        np.matmul(matrices, view[..., top : top + band, :].reshape(batch, groups, terms, part.shape[-1]), out=part)
    return sums.reshape(batch, groups * outputs, height, width)


def _spread(codes: Array, node: Node, kernel: Sequence[int]) -> tuple[Array, list[Sweep]]:
    """A transposed convolution is a plain one over its input with zeros put between the elements."""
    attributes = node.attributes
    strides = attributes.get("strides", (1, 1))
    sizes = [(size - 1) * stride + 1 for size, stride in zip(codes.shape[2:], strides, strict=True)]
    spread = np.zeros((*codes.shape[:2], *sizes), codes.dtype)
    spread[:, :, :: strides[0], :: strides[1]] = codes
    found = []
    for axis, size in enumerate(sizes):
        dilation = attributes.get("dilations", (1, 1))[axis]
        reach = (kernel[axis] - 1) * dilation
        before, after = attributes.get("pads", (0, 0, 0, 0))[axis::2]
        count = size + reach - before - after + attributes.get("output_padding", (0, 0))[axis]
        found.append(Sweep(kernel[axis], 1, dilation, reach - before, reach - after, count))
    return spread, found


def dense(site: LayerSite) -> Kernel:
    weights = _WeightMatrix(site)
    transposed = site.layer.head.attributes.get("transA")

    def compute(codes: Array) -> list[Array]:
        return [weights.requantise((codes.T if transposed else codes) @ weights.codes.T)]

    return Kernel(compute, weights.grid, weights.adjust_bias)


def matrix_product(site: LayerSite) -> Kernel:
    first, second = site.inputs
    grid = site.output_grid()

    def compute(left: Array, right: Array) -> list[Array]:
        bound = left.shape[-1] * first.bound * second.bound
        requantise = site.requantiser(first.step * second.step, bound, grid)
        return [requantise(np.matmul(left, right, dtype=carrier(bound)))]

    return Kernel(compute, grid)


class _WeightMatrix:
    """A layer's weights with one row per output channel, quantised, with its bias and output stage."""

    def __init__(self, site: LayerSite) -> None:
        layer, scheme, source = site.layer, site.scheme, site.inputs[0]
        self._site = site
        rows, self._bias = _folded(site)
        grids = given_grids(layer.head, site.graph, scheme) or self._calibrated_grids(rows)
        codes = grids.quantise(rows)
        let_go([site.graph.constants[layer.head.inputs[1]]])
        self._bound = _largest_sum(codes, source)
        self._step = grids.step * source.step
        self.codes = codes.astype(np.promote_types(codes.dtype, carrier(self._bound)), copy=False)
        self.grid = site.given_grid or scheme.accumulator_grid(self._step, site.seen, layer.bits, layer.limits)
        self.adjust_bias(np.zeros(()))

    @property
    def _largest_bias(self) -> float:
        site = self._site
        return float(2 ** (site.scheme.bias_bits(max(site.inputs[0].bits, site.layer.weight_bits)) - 1) - 1)

    def adjust_bias(self, change: Array) -> None:
        self._bias = self._bias + change
        bias = round_half_away(self._bias / self._step).clip(-self._largest_bias - 1, self._largest_bias)
        shape = (-1, 1, 1) if self._site.layer.kind is LayerKind.CONV else (-1,)
        self.requantise = self._site.requantiser(self._step.reshape(shape), self._bound, self.grid, bias.reshape(shape))

    def _calibrated_grids(self, rows: Array) -> ChannelGrids:
        """The scheme's grids, made coarser where the bias would otherwise overflow."""
        site = self._site
        depthwise = is_depthwise(site.layer.head, site.graph)
        grids = site.scheme.weight_grids(rows, site.layer.weight_bits, depthwise=depthwise)
        needed = np.abs(self._bias) / (self._largest_bias * site.inputs[0].step)
        step = np.maximum(grids.step, needed if len(grids.step) > 1 else needed.max())
        return dataclasses.replace(grids, step=site.scheme.allowed_step(step))


def has_given_grids(node: Node, graph: Graph, scheme: FamilyScheme) -> bool:
    name = node.inputs[1]
    return name in scheme.overrides or (scheme.prequantised and name in graph.dequantised)


def given_grids(node: Node, graph: Graph, scheme: FamilyScheme) -> ChannelGrids | None:
    """The weights' grids, if the model or an override fixes them. Raises NoKernel if they cannot be used."""
    if not has_given_grids(node, graph, scheme):
        return None
    name = node.inputs[1]
    axis = _output_axis(node)
    grids = scheme.overrides.get(name) or _dequantising_grids(graph.dequantised[name], graph, axis)
    grouped_apart = node.op == "ConvTranspose" and node.attributes.get("group", 1) > 1
    if len(grids) > 1 and (grouped_apart or len(grids) != graph.shape(name)[axis]):
        raise NoKernel("its weights' scales are not one per output channel")
    if not all(grid.step > 0 for grid in grids):
        raise NoKernel("a scale of its weights is not positive")
    return ChannelGrids.of(grids)


def _dequantising_grids(node: Node, graph: Graph, output_axis: int) -> list[Grid]:
    if not graph.constants.keys() >= set(node.reads) or graph.dtype(node.inputs[0]) not in (np.uint8, np.int8):
        raise NoKernel("its weights are not quantised to 8 bits")
    codes, scales = (graph.constants[name] for name in node.inputs[:2])
    if scales.size > 1 and (scales.ndim > 1 or node.attributes.get("axis", 1) % codes.ndim != output_axis):
        raise NoKernel("its weights' scales are not one per output channel")
    zero_points = np.broadcast_to(np.ravel(graph.argument(node, 2, "", 0)), scales.size)
    pairs = zip(scales.ravel().tolist(), zero_points.tolist(), strict=True)
    return [Grid.for_type(codes.dtype, scale, zero_point) for scale, zero_point in pairs]


def _output_axis(node: Node) -> int:
    return 0 if node.op == "Conv" or node.attributes.get("transB") else 1


def _folded(site: LayerSite) -> tuple[Array, Array]:
    """The rows and the bias in float, with the layer's gain and offset folded in."""
    layer, node = site.layer, site.layer.head
    rows = _rows(node, site.graph.constants[node.inputs[1]])
    bias = np.zeros(len(rows))
    if node.input(2):
        bias += site.graph.constants[node.inputs[2]].ravel() * node.attributes.get("beta", 1.0)
    bias = bias * layer.gain.ravel() + layer.offset.ravel()
    gain = layer.gain.reshape(-1, 1) * node.attributes.get("alpha", 1.0)
    if np.any(gain != 1):
        rows = rows * gain.astype(np.float32)
    return rows, site.scheme.stored_bias(node.input(2), bias)


def _rows(node: Node, weights: Array) -> Array:
    if node.op == "ConvTranspose":
        # The equivalent Conv has the kernel turned round, and inputs and outputs swapped within each group.
        grouped = weights[:, :, ::-1, ::-1].reshape(node.attributes.get("group", 1), -1, *weights.shape[1:])
        return grouped.swapaxes(1, 2).reshape(grouped.shape[0] * grouped.shape[2], -1)
    return weights.T if _output_axis(node) else weights.reshape(len(weights), -1)


def _largest_sum(codes: Array, source: Grid) -> float:
    """No partial sum of a row's products is larger in magnitude, whatever the input and the order."""
    total = codes.sum(axis=1, dtype=np.float64)
    positive = codes.sum(axis=1, dtype=np.float64, where=codes > 0)
    negative = positive - total
    above, below = max(source.high, 0), max(-source.low, 0)
    return float(np.maximum(positive * above + negative * below, positive * below + negative * above).max())
