"""Layers for which the host's own operator does the work exactly: lookup tables, and moving codes about."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import round_half_up
from sdkdiff._emulator.kernels.site import Kernel, LayerSite
from sdkdiff._emulator.kernels.windows import sweeps, taps, windows
from sdkdiff._emulator.program import ProgramStep

_INTERPOLATING_OPS = ("GridSample", "Resize", "Upsample")


def lookup(site: LayerSite) -> Kernel:
    """A table with the function's rounded value at every code of the input."""
    (source,) = site.inputs
    grid = site.output_grid()
    (values,) = _on_host(site)(source.dequantise(np.arange(source.low, source.high + 1), np.dtype(np.float32)))
    table = grid.quantise(values.ravel(), site.layer.limits)
    return Kernel(lambda codes: [table.take(np.asarray(codes - source.low, np.intp), mode="clip")], grid)


def move(site: LayerSite) -> Kernel:
    (source,) = site.inputs
    mover = _mover(site)
    grid = site.given_grid
    if grid is None or grid == source or len(site.layer.outputs) > 1 or site.layer.head.op == "ArgMax":
        if site.layer.head.op in _INTERPOLATING_OPS:
            return Kernel(lambda codes: [round_half_up(mover(codes)[0]).astype(np.float32)], source)
        return Kernel(mover, source)
    rescale = site.weighted_sum([(source, 1.0)], grid)
    return Kernel(lambda codes: [rescale(mover(codes)[0])], grid)


def _mover(site: LayerSite) -> Callable[[Array], Sequence[Array]]:
    node = site.layer.head
    if node.op in ("Cast", "Dropout", "Identity"):
        return lambda codes: [codes]
    if node.op == "MaxPool":

        def max_pool(codes: Array) -> list[Array]:
            both = sweeps(node, node.attributes["kernel_shape"], codes.shape[2:])
            return [np.array(functools.reduce(np.maximum, taps(windows(codes, *both, fill=site.inputs[0].low))))]

        return max_pool
    return _on_host(site)


def _on_host(site: LayerSite) -> Callable[[Array], Sequence[Array]]:
    """The layer's own nodes, taking float32 whatever their input's type."""
    layer = site.layer
    session = site.graph.host.session(layer.core_outputs, {layer.inputs[0]: np.dtype(np.float32)})
    return ProgramStep.on_host(session).compute
