"""The mechanisms that a profile's errata can name. Each fires on structure, options and placement alone."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.border import BorderBuffer
from sdkdiff._emulator.kernels.site import Kernel, Site
from sdkdiff._emulator.kinds import Kind

BYTE_WIDE_HOST_WRITES = "byte-wide-host-writes"
DROPPED_LAST_SLICE = "dropped-last-slice"
UNSIGNED_READ_AS_SIGNED = "unsigned-read-as-signed"
MECHANISMS = (BYTE_WIDE_HOST_WRITES, DROPPED_LAST_SLICE, UNSIGNED_READ_AS_SIGNED)

_SLICE_DEPTH = 32


def element_written_by_host(buffer: BorderBuffer, errata: Collection[str]) -> np.dtype[Any]:
    """With the erratum, the host's converter stores and addresses one byte per element, whatever the buffer holds."""
    return np.dtype(f"{buffer.element.kind}1") if BYTE_WIDE_HOST_WRITES in errata else buffer.element


def with_errata(kernel: Kernel, site: Site, errata: Collection[str]) -> Kernel:
    kind = site.layer.kind
    if DROPPED_LAST_SLICE in errata and kind is Kind.DENSE:
        kernel = _drop_last_slice(kernel, site)
    if UNSIGNED_READ_AS_SIGNED in errata and kind in (Kind.CONV, Kind.DENSE) and not site.inputs[0].signed:
        kernel = _read_as_signed(kernel, site)
    return kernel


def _drop_last_slice(kernel: Kernel, site: Site) -> Kernel:
    """Outputs are written in slices of 32, and the count of slices is rounded down, to no fewer than one."""

    def compute(codes: Array) -> Sequence[Array]:
        (result,) = kernel.compute(codes)
        zero = site.layer.quantised_to.zero_point if site.layer.quantised_to else 0
        result[..., max(1, result.shape[-1] // _SLICE_DEPTH) * _SLICE_DEPTH :] = zero
        return [result]

    return dataclasses.replace(kernel, compute=compute)


def _read_as_signed(kernel: Kernel, site: Site) -> Kernel:
    """The upper half of the input's stored codes wraps round to negative numbers."""
    grid = site.inputs[0]
    count = grid.high - grid.low + 1

    def compute(codes: Array) -> Sequence[Array]:
        return kernel.compute(np.where(codes + grid.zero_point >= count // 2, codes - count, codes))

    return dataclasses.replace(kernel, compute=compute)
