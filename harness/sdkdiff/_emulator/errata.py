"""The mechanisms that a profile's errata can name. Each fires on structure, options and placement alone."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.features import OperatorTable
from sdkdiff._emulator.kernels.site import Kernel, LayerSite
from sdkdiff._emulator.kernels.windows import Sweep, sweeps
from sdkdiff._emulator.layers import LayerKind

BYTE_WIDE_HOST_WRITES = "byte-wide-host-writes"
SOFTMAX_OF_ONE_ROW = "softmax-of-one-row"

_SLICE_DEPTH = 32


class Hang(Exception):
    """The accelerator would never answer. The run ends at once as a timeout, since waiting would show nothing more."""


def element_written_by_host(element: np.dtype[Any], errata: Collection[str]) -> np.dtype[Any]:
    """With the erratum, the host's converter stores and addresses one byte per element, whatever the buffer holds."""
    return np.dtype(f"{element.kind}1") if BYTE_WIDE_HOST_WRITES in errata else element


def operators_with_errata(table: OperatorTable, errata: Collection[str]) -> OperatorTable:
    return {**table, "Softmax": [{}]} if SOFTMAX_OF_ONE_ROW in errata and table.get("Softmax") else table


def with_errata(kernel: Kernel, site: LayerSite, errata: Collection[str]) -> Kernel:
    for name, mechanism in _IN_KERNELS.items():
        if name in errata:
            kernel = mechanism(kernel, site)
    return kernel


def _drop_last_slice(kernel: Kernel, site: LayerSite) -> Kernel:
    """Outputs are written in slices of 32, and the count of slices is rounded down, to no fewer than one."""
    if site.layer.kind is not LayerKind.DENSE:
        return kernel

    def compute(codes: Array) -> Sequence[Array]:
        (result,) = kernel.compute(codes)
        zero = site.layer.quantised_to.zero_point if site.layer.quantised_to else 0
        result[..., max(1, result.shape[-1] // _SLICE_DEPTH) * _SLICE_DEPTH :] = zero
        return [result]

    return dataclasses.replace(kernel, compute=compute)


def _read_as_signed(kernel: Kernel, site: LayerSite) -> Kernel:
    """The upper half of the input's stored codes wraps round to negative numbers."""
    if site.layer.kind not in (LayerKind.CONV, LayerKind.DENSE) or site.inputs[0].signed:
        return kernel
    grid = site.inputs[0]
    count = grid.high - grid.low + 1

    def compute(codes: Array) -> Sequence[Array]:
        return kernel.compute(np.where(codes + grid.zero_point >= count // 2, codes - count, codes))

    return dataclasses.replace(kernel, compute=compute)


def _softmax_of_one_row(kernel: Kernel, site: LayerSite) -> Kernel:
    """The whole tensor sums to one, whatever the axis."""
    if site.layer.kind is not LayerKind.SOFTMAX:
        return kernel

    def compute(codes: Array) -> Sequence[Array]:
        axis = site.layer.head.attributes.get("axis", 1 if site.graph.opset < 13 else -1)
        along_the_axis = np.swapaxes(codes.reshape(-1, *[1] * (codes.ndim - 1)), 0, axis)
        return [kernel.compute(along_the_axis)[0].reshape(codes.shape)]

    return dataclasses.replace(kernel, compute=compute)


def _shift_pool_input(kernel: Kernel, site: LayerSite) -> Kernel:
    """The input is laid out with the end's padding at the start of each axis, so it shifts by the difference."""
    node = site.layer.head
    if node.op != "MaxPool":
        return kernel

    def compute(codes: Array) -> Sequence[Array]:
        both = sweeps(node, node.attributes["kernel_shape"], codes.shape[2:])
        return kernel.compute(_shifted(codes, both, site.inputs[0].low))

    return dataclasses.replace(kernel, compute=compute)


def _shifted(codes: Array, both: Sequence[Sweep], fill: float) -> Array:
    for axis, sweep in enumerate(both, 2):
        shift, positions = sweep.after - sweep.before, np.arange(codes.shape[axis])
        outside = (positions < shift) | (positions >= len(positions) + shift)
        codes = np.roll(codes, shift, axis)
        np.moveaxis(codes, axis, 0)[outside] = fill
    return codes


def _hang_without_padding(kernel: Kernel, site: LayerSite) -> Kernel:
    layer, graph = site.layer, site.graph
    if layer.kind is not LayerKind.CONV or layer.head.op != "Conv" or layer.bits < 16:
        return kernel
    both = sweeps(layer.head, graph.shape(layer.head.inputs[1])[2:], graph.shape(layer.inputs[0])[2:])
    if any(sweep.before or sweep.after for sweep in both) or all(sweep.kernel == 1 for sweep in both):
        return kernel

    def compute(codes: Array) -> Sequence[Array]:
        raise Hang("the DSP never answered (emulated, so the time limit was not waited for)")

    return dataclasses.replace(kernel, compute=compute)


_IN_KERNELS: dict[str, Callable[[Kernel, LayerSite], Kernel]] = {
    "dropped-last-slice": _drop_last_slice,
    "unsigned-read-as-signed": _read_as_signed,
    SOFTMAX_OF_ONE_ROW: _softmax_of_one_row,
    "pool-input-shifted": _shift_pool_input,
    "unpadded-wide-conv-hangs": _hang_without_padding,
}
MECHANISMS = (BYTE_WIDE_HOST_WRITES, *_IN_KERNELS)
