"""Element-wise layers, and Concat, which also brings several tensors onto one grid."""

import dataclasses
import functools

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import carrier
from sdkdiff._emulator.kernels.site import Kernel, LayerSite
from sdkdiff._emulator.layers import quantising_grid


def affine(site: LayerSite) -> Kernel:
    layer, (source,) = site.layer, site.inputs
    only_relu = all(node.op == "Relu" for node in layer.nodes) and layer.bits == source.bits
    if only_relu and not site.given_grid:
        return Kernel(lambda codes: [np.maximum(codes, 0)], source)
    grid = site.output_grid()
    rescale = site.weighted_sum([(source, layer.gain)], grid, layer.offset)
    return Kernel(lambda codes: [rescale(codes)], grid)


def slope(site: LayerSite) -> Kernel:
    (source,) = site.inputs
    grid = site.output_grid()
    gain = np.asarray(site.graph.argument(site.layer.head, 1, "alpha", 0.01), np.float64)
    combine = site.weighted_sum([(source, 1.0), (source, gain)], grid)
    return Kernel(lambda codes: [combine(np.maximum(codes, 0), np.minimum(codes, 0))], grid)


def total(site: LayerSite) -> Kernel:
    grid = site.output_grid()
    signs = [1.0, -1.0] if site.layer.head.op == "Sub" else [1.0] * len(site.inputs)
    combine = site.weighted_sum(list(zip(site.inputs, signs, strict=True)), grid)
    return Kernel(lambda *terms: [combine(*terms)], grid)


def product(site: LayerSite) -> Kernel:
    first, second = site.inputs
    grid = site.output_grid()
    bound = first.bound * second.bound
    requantise = site.requantiser(first.step * second.step, bound, grid)
    return Kernel(lambda left, right: [requantise(np.multiply(left, right, dtype=carrier(bound)))], grid)


def joined(site: LayerSite) -> Kernel:
    """Concat, Max and Min."""
    node = site.layer.head
    grid = site.output_grid()
    rescales = [site.weighted_sum([(source, 1.0)], grid) for source in site.inputs]

    def compute(*parts: Array) -> list[Array]:
        aligned = [rescale(part) for rescale, part in zip(rescales, parts, strict=True)]
        if node.op == "Concat":
            return [np.concatenate(aligned, node.attributes["axis"])]
        return [functools.reduce(np.maximum if node.op == "Max" else np.minimum, aligned)]

    return Kernel(compute, grid)


def dequantise(site: LayerSite) -> Kernel:
    grid = quantising_grid(site.layer.head, site.graph)
    zero_point = grid.zero_point
    return Kernel(lambda stored: [stored - zero_point], grid)


def storing(kernel: Kernel) -> Kernel:
    """For a layer that ends in a QuantizeLinear, whose output is the stored integers themselves."""
    zero_point = kernel.grid.zero_point
    grid = dataclasses.replace(
        kernel.grid, step=1.0, low=kernel.grid.low + zero_point, high=kernel.grid.high + zero_point
    )
    return Kernel(lambda *codes: [kernel.compute(*codes)[0] + zero_point], grid)
