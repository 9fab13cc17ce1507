"""From placed stages to a program: host sessions, kernels, and the conversions on the borders between them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import NO_LIMITS, Grid
from sdkdiff._emulator.border import BorderBuffer
from sdkdiff._emulator.calibration import Calibration, Statistics
from sdkdiff._emulator.errata import element_written_by_host, with_errata
from sdkdiff._emulator.graph import Graph
from sdkdiff._emulator.kernels.build import build_kernel
from sdkdiff._emulator.kernels.site import Kernel, Site
from sdkdiff._emulator.kinds import Kind
from sdkdiff._emulator.layers import Layer, quantising_grid
from sdkdiff._emulator.program import Program, Step
from sdkdiff._emulator.target import Target


def codes_of(name: str) -> str:
    """The program's name for a tensor as the accelerator holds it."""
    return f"\0{name}"


@dataclass(frozen=True)
class _Inbound:
    """A tensor on its way into a subgraph."""

    name: str
    grid: Grid
    margin: int
    by_host: bool

    def step(self, errata: Collection[str]) -> Step:
        def convert(values: Array) -> list[Array]:
            codes = self.grid.quantise(values)
            if not self.by_host:
                return [codes]
            buffer = BorderBuffer(codes.shape, self.grid, self.margin)
            buffer.write(codes, element_written_by_host(buffer, errata))
            return [buffer.read()]

        return Step([self.name], [codes_of(self.name)], convert)


@dataclass(frozen=True)
class _Offloaded:
    site: Site
    kernel: Kernel

    def step(self, errata: Collection[str]) -> Step:
        reads, writes = ([*map(codes_of, names)] for names in (self.site.layer.inputs, self.site.layer.outputs))
        return Step(reads, writes, with_errata(self.kernel, self.site, errata).compute)


class Lowering:
    def __init__(self, stages: Sequence[Sequence[Layer]], graph: Graph, target: Target, seen: Calibration) -> None:
        self._graph = graph
        self._target = target
        self._statistics = seen.statistics
        self._parts: list[Step | _Inbound | _Offloaded] = []
        self._grids: dict[str, Grid] = {}
        self._on_host = {name: tensor.dtype for name, tensor in graph.types.items() if not graph.producer(name)}
        self._readers: dict[str, list[Layer]] = defaultdict(list)
        self.kernels: dict[Layer, Kernel] = {}
        for stage in stages:
            for layer in stage:
                for name in layer.reads:
                    self._readers[name].append(layer)
        for stage in stages:
            if stage[0].on_host:
                self._add_host_stage(stage)
            else:
                for layer in stage:
                    self._add_layer(layer)

    def program(self, errata: Collection[str]) -> Program:
        steps = [part if isinstance(part, Step) else part.step(errata) for part in self._parts]
        return Program(steps, keep=set(self._graph.outputs))

    def _add_host_stage(self, stage: Sequence[Layer]) -> None:
        graph, members = self._graph, set(stage)
        wanted = [
            name
            for layer in stage
            for name in layer.outputs
            if name in graph.outputs or (name in graph.types and not members.issuperset(self._readers[name]))
        ]
        # What numpy cannot hold is computed again by the stage that reads it, which then needs its inputs.
        for layer in stage:
            hidden = not graph.types.keys() >= set(layer.outputs)
            names = [*layer.reads, *layer.outputs] if hidden else []
            wanted += [name for name in names if name in graph.types and name not in self._on_host]
        if wanted:
            self._parts.append(Step.on_host(graph.host.session(wanted, self._on_host)))
            self._on_host.update({name: graph.dtype(name) for name in wanted if name in graph.types})

    def _add_layer(self, layer: Layer) -> None:
        for name in layer.inputs:
            if name not in self._grids:
                self._add_inbound(name)
        grids = [self._grids[name] for name in layer.inputs]
        seen = self._statistics.get(layer.outputs[0], Statistics())
        site = Site(layer, self._graph, self._target.scheme, grids, seen)
        kernel = self.kernels[layer] = build_kernel(site)
        self._parts.append(_Offloaded(site, kernel))
        for name in layer.outputs:
            self._grids[name] = kernel.grid
            if name in self._graph.outputs or any(reader.on_host for reader in self._readers[name]):
                self._add_outbound(name, kernel.grid)

    def _add_inbound(self, name: str) -> None:
        graph = self._graph
        readers = [layer for layer in self._readers[name] if not layer.on_host]
        grid = self._grids[name] = self._inbound_grid(name, max(layer.bits for layer in readers))
        if name in graph.constants:
            codes = grid.quantise(graph.constants[name])
            self._parts.append(Step([], [codes_of(name)], lambda: [codes]))
            return
        kernels = [graph.shape(layer.head.inputs[1])[2:] for layer in readers if layer.kind is Kind.CONV]
        margin = max((size // 2 for kernel in kernels for size in kernel), default=0)
        by_host = graph.producer(name) is not None or self._target.host_converts_inputs
        self._parts.append(_Inbound(name, grid, margin, by_host))

    def _inbound_grid(self, name: str, bits: int) -> Grid:
        graph, scheme = self._graph, self._target.scheme
        if graph.dtype(name).kind in "iu":
            return Grid.for_type(graph.dtype(name))
        if len(scheme.overrides.get(name, ())) == 1:
            return scheme.overrides[name][0]
        if scheme.prequantised and name in graph.dequantised:
            return quantising_grid(graph.dequantised[name], graph)
        if name in graph.constants:
            seen = Statistics()
            seen.add(graph.constants[name])
        else:
            seen = self._statistics[name]
        return scheme.activation_grid(seen, scheme.widths.get(name, bits), NO_LIMITS)

    def _add_outbound(self, name: str, grid: Grid) -> None:
        dtype = self._on_host[name] = self._graph.dtype(name)
        by_host = name not in self._graph.outputs or self._target.host_converts_outputs

        def convert(codes: Array) -> list[Array]:
            if dtype == np.int64:
                return [codes]
            if by_host:
                buffer = BorderBuffer(codes.shape, grid, margin=0)
                buffer.write(codes)
                codes = buffer.read()
            return [grid.dequantise(codes, dtype)]

        self._parts.append(Step([codes_of(name)], [name], convert))
