"""Compiling a graph for a target, and running the result."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sdkdiff._core.outcome import Array, Sample
from sdkdiff._emulator.calibration import Calibration, ChannelMeans, calibrate
from sdkdiff._emulator.graph import Graph
from sdkdiff._emulator.layers import Layer
from sdkdiff._emulator.lowering import Lowering, codes_of
from sdkdiff._emulator.partition import partition
from sdkdiff._emulator.placement import place
from sdkdiff._emulator.program import Program, Step
from sdkdiff._emulator.target import Target
from sdkdiff._emulator.widths import assign_widths

BIAS_RATE = 0.05
"""The share of a channel's mean error that one pass of bias calibration adds to its bias."""


class Network:
    """A compiled graph. It can run any sample whose shapes are those of one in `calibration` or `inputs`."""

    def __init__(self, graph: Graph, target: Target, calibration: Sequence[Sample], inputs: Sequence[Sample]) -> None:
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
        lowering = Lowering(stages, graph, target, seen)
        _calibrate_biases(lowering, seen, frames, scheme.bias_passes)
        self.output_bits = {layer: kernel.grid.bits for layer, kernel in lowering.kernels.items()}
        self._program = lowering.program(target.errata)

    def run(self, sample: Sample) -> dict[str, Array]:
        values = self._program.run(sample)
        return {name: values[name] if name in values else self.graph.constants[name] for name in self.graph.outputs}


def _host_program(graph: Graph, frame: Sample) -> Program:
    computed = [name for name in graph.outputs if graph.producer(name) and name not in graph.constants]
    types = {name: values.dtype for name, values in frame.items()}
    return Program([Step.on_host(graph.host.session(computed, types))] if computed else [], keep=graph.outputs)


def _calibrate_biases(lowering: Lowering, seen: Calibration, frames: Sequence[Sample], passes: int) -> None:
    """Move each 8-bit layer's bias towards the float network's channel means. Errata belong to inference alone.

    A MatMul is left out: it has no bias of its own, and its channels need not be axis 1.
    """
    kernels = {
        codes_of(layer.outputs[0]): (kernel, wanted)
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
