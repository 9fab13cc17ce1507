"""Compiling a graph for a target, and running the result."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdkdiff._core.outcome import Array, Sample
from sdkdiff._emulator.arithmetic import NO_LIMITS, Grid
from sdkdiff._emulator.calibration import Calibration, ChannelMeans, Statistics, calibrate
from sdkdiff._emulator.errata import element_written_by_host, with_errata
from sdkdiff._emulator.graph import Graph
from sdkdiff._emulator.kernels import delegated, elementwise, linear, reductions
from sdkdiff._emulator.kernels.site import Kernel, LayerSite
from sdkdiff._emulator.layers import Layer, LayerKind, quantising_grid
from sdkdiff._emulator.placement import assign_widths, partition, place
from sdkdiff._emulator.program import ProgramStep, StepProgram
from sdkdiff._emulator.target import CompileTarget

BIAS_RATE = 0.05
"""The share of a channel's mean error that one pass of bias calibration adds to its bias."""
_BUILDERS: dict[LayerKind | None, Callable[[LayerSite], Kernel]] = {
    LayerKind.CONV: linear.convolution,
    LayerKind.DENSE: linear.dense,
    LayerKind.MATMUL: linear.matrix_product,
    LayerKind.AFFINE: elementwise.affine,
    LayerKind.SLOPE: elementwise.slope,
    LayerKind.SUM: elementwise.total,
    LayerKind.PRODUCT: elementwise.product,
    LayerKind.EXTREME: elementwise.joined,
    LayerKind.CONCAT: elementwise.joined,
    LayerKind.QUANTISE: elementwise.affine,
    LayerKind.DEQUANTISE: elementwise.dequantise,
    LayerKind.AVERAGE: reductions.average,
    LayerKind.SOFTMAX: reductions.softmax,
    LayerKind.NORMALISE: reductions.normalise,
    LayerKind.LOOKUP: delegated.lookup,
    LayerKind.MOVE: delegated.move,
}


class CompiledNetwork:
    """A compiled graph. It can run any sample whose shapes are those of one in `calibration` or `inputs`."""

    def __init__(
        self, graph: Graph, target: CompileTarget, calibration: Sequence[Sample], inputs: Sequence[Sample]
    ) -> None:
        scheme = target.scheme
        frames = calibration[: 1 if scheme.prequantised or target.in_float else target.frames]
        shapes = {tuple(sample[name].shape for name in sorted(sample)) for sample in (*frames, *inputs)}
        self.graph = graph
        self.target = target
        seen = calibrate(
            graph,
            frames,
            fixed_shapes=len(shapes) == 1,
            clipping=scheme.clips_activations,
            means=scheme.bias_passes > 0,
        )
        self.layers = place(graph, target, seen)
        stages = partition(self.layers, target.max_subgraphs)
        offloaded = [layer for layer in self.layers if not layer.on_host]
        self.output_bits: dict[Layer, int] = {}
        """For each layer that is computed in fixed point."""
        if target.in_float or not offloaded:
            self._program = _host_program(graph, frames[0])
            return
        assign_widths(offloaded, graph, target)
        lowering = _Lowering(stages, graph, target, seen)
        _calibrate_biases(lowering, seen, frames, scheme.bias_passes)
        self.output_bits = {layer: kernel.grid.bits for layer, kernel in lowering.kernels.items()}
        self._program = lowering.program(target.errata)

    def run(self, sample: Sample) -> dict[str, Array]:
        values = self._program.run(sample)
        return {name: values[name] if name in values else self.graph.constants[name] for name in self.graph.outputs}


def _host_program(graph: Graph, frame: Sample) -> StepProgram:
    computed = [name for name in graph.outputs if graph.producer(name) and name not in graph.constants]
    types = {name: values.dtype for name, values in frame.items()}
    steps = [ProgramStep.on_host(graph.host.session(computed, types))] if computed else []
    return StepProgram(steps, keep=graph.outputs)


def _calibrate_biases(lowering: "_Lowering", seen: Calibration, frames: Sequence[Sample], passes: int) -> None:
    """Move each 8-bit layer's bias towards the float network's channel means. Errata belong to inference alone.

    A MatMul is left out: it has no bias of its own, and its channels need not be axis 1.
    """
    kernels = {
        _codes_of(layer.outputs[0]): (kernel, wanted)
        for layer, kernel in lowering.kernels.items()
        if passes and kernel.adjust_bias and layer.weight_bits == 8 and layer.head.op != "MatMul"
        if (wanted := seen.statistics[layer.outputs[0]].means.values) is not None
    }
    program = lowering.program(errata=())
    means: dict[str, ChannelMeans] = defaultdict(ChannelMeans)

    def watch(name: str, codes: Array) -> None:
        if name in kernels:
            means[name].add(codes)

    for _ in range(passes if kernels else 0):
        means.clear()
        for frame in frames:
            program.run(frame, watch)
        for name, (kernel, wanted) in kernels.items():
            if kernel.adjust_bias and (found := means[name].values) is not None:
                kernel.adjust_bias(BIAS_RATE * (wanted - found * np.float64(kernel.grid.step)))


def _codes_of(name: str) -> str:
    """The program's name for a tensor as the accelerator holds it."""
    return f"\0{name}"


@dataclass(frozen=True)
class _Inbound:
    """A tensor on its way into a subgraph."""

    name: str
    grid: Grid
    margin: int
    by_host: bool

    def step(self, errata: Collection[str]) -> ProgramStep:
        def convert(values: Array) -> list[Array]:
            codes = self.grid.quantise(values)
            if not self.by_host:
                return [codes]
            buffer = BorderBuffer(codes.shape, self.grid, self.margin)
            buffer.write(codes, element_written_by_host(buffer.element, errata))
            return [buffer.read()]

        return ProgramStep([self.name], [_codes_of(self.name)], convert)


@dataclass(frozen=True)
class _Offloaded:
    site: LayerSite
    kernel: Kernel

    def step(self, errata: Collection[str]) -> ProgramStep:
        reads, writes = ([*map(_codes_of, names)] for names in (self.site.layer.inputs, self.site.layer.outputs))
        return ProgramStep(reads, writes, with_errata(self.kernel, self.site, errata).compute)


class _Lowering:
    """From placed stages to a program: host sessions, kernels, and the conversions on the borders between them."""

    def __init__(
        self, stages: Sequence[Sequence[Layer]], graph: Graph, target: CompileTarget, seen: Calibration
    ) -> None:
        self._graph = graph
        self._target = target
        self._statistics = seen.statistics
        self._parts: list[ProgramStep | _Inbound | _Offloaded] = []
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

    def program(self, errata: Collection[str]) -> StepProgram:
        steps = [part if isinstance(part, ProgramStep) else part.step(errata) for part in self._parts]
        return StepProgram(steps, keep=set(self._graph.outputs))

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
            self._parts.append(ProgramStep.on_host(graph.host.session(wanted, self._on_host)))
            self._on_host.update({name: graph.dtype(name) for name in wanted if name in graph.types})

    def _add_layer(self, layer: Layer) -> None:
        for name in layer.inputs:
            if name not in self._grids:
                self._add_inbound(name)
        grids = [self._grids[name] for name in layer.inputs]
        seen = self._statistics.get(layer.outputs[0], Statistics())
        site = LayerSite(layer, self._graph, self._target.scheme, grids, seen)
        kernel = self.kernels[layer] = _build_kernel(site)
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
            self._parts.append(ProgramStep([], [_codes_of(name)], lambda: [codes]))
            return
        kernels = [graph.shape(layer.head.inputs[1])[2:] for layer in readers if layer.kind is LayerKind.CONV]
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

        self._parts.append(ProgramStep([_codes_of(name)], [name], convert))


def _build_kernel(site: LayerSite) -> Kernel:
    kernel = _BUILDERS[site.layer.kind](site)
    return elementwise.storing(kernel) if site.layer.quantised_to else kernel


class BorderBuffer:
    """Memory through which the host and a subgraph hand each other a tensor.

    It holds planes of the last two axes, whatever the rank, with a margin that holds the code of zero. Element
    (c, h, w) is at `c * channel_pitch + (margin + h) * line_pitch + margin + w`.
    """

    def __init__(self, shape: tuple[int, ...], grid: Grid, margin: int) -> None:
        *outer, height, width = (1, 1, *shape)
        self._shape = shape
        self._planes = (math.prod(outer), height, width)
        self._zero_point = grid.zero_point
        self._margin = margin
        self.element = np.dtype(f"<{'i' if grid.signed else 'u'}{1 if grid.bits <= 8 else 2}")
        self.line_pitch = width + 2 * margin
        self.channel_pitch = (height + 2 * margin) * self.line_pitch
        self.memory = np.full(self._planes[0] * self.channel_pitch, self._zero_point, self.element)

    def write(self, codes: Array, element: np.dtype[Any] | None = None) -> None:
        """`element` is the type that the writer takes the buffer to hold."""
        self._interior(element or self.element)[...] = (codes + self._zero_point).astype(np.int32).reshape(self._planes)

    def read(self) -> Array:
        return np.subtract(self._interior(self.element), self._zero_point, dtype=np.float32).reshape(self._shape)

    def _interior(self, element: np.dtype[Any]) -> Array:
        channels, height, width = self._planes
        margin = self._margin
        padded = self.memory.view(element)[: self.memory.size].reshape(channels, height + 2 * margin, self.line_pitch)
        return padded[:, margin : margin + height, margin : margin + width]
