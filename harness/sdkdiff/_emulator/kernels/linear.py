"""Convolutions and matrix products."""

from collections.abc import Sequence

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import carrier
from sdkdiff._emulator.graph import Node
from sdkdiff._emulator.kernels.site import Kernel, Site
from sdkdiff._emulator.kernels.weights import Weights
from sdkdiff._emulator.kernels.windows import Sweep, sweeps, windows

_PATCH_ELEMENTS = 1 << 20


def convolution(site: Site) -> Kernel:
    node = site.layer.head
    weights = Weights(site)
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


def dense(site: Site) -> Kernel:
    weights = Weights(site)
    transposed = site.layer.head.attributes.get("transA")

    def compute(codes: Array) -> list[Array]:
        return [weights.requantise((codes.T if transposed else codes) @ weights.codes.T)]

    return Kernel(compute, weights.grid, weights.adjust_bias)


def matrix_product(site: Site) -> Kernel:
    first, second = site.inputs
    grid = site.output_grid()

    def compute(left: Array, right: Array) -> list[Array]:
        bound = left.shape[-1] * first.bound * second.bound
        requantise = site.requantiser(first.step * second.step, bound, grid)
        return [requantise(np.matmul(left, right, dtype=carrier(bound)))]

    return Kernel(compute, grid)
