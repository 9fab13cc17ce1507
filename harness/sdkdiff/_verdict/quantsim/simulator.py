"""Runs one model as a correct toolchain of some declared numerics might, under any scheme of quantisation."""

from collections.abc import Mapping, Sequence

import numpy as np

from sdkdiff._cases.case import Encoding
from sdkdiff._core.mapped import let_go
from sdkdiff._core.numerics import Numerics
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.operators import FIXED_RANGES
from sdkdiff._verdict.quantsim.calibration import FloatPass
from sdkdiff._verdict.quantsim.float_noise import FloatNoise
from sdkdiff._verdict.quantsim.graph import FakeQuantGraph, Rounding
from sdkdiff._verdict.quantsim.network import Network, RunFailed
from sdkdiff._verdict.quantsim.schemes import Scheme, TensorQuantiser
from sdkdiff._verdict.quantsim.weights import Weights

_LARGEST_SCALE = 1e36
"""For a mask of -3e38: any code times this is still a float32."""


class Simulator:
    def __init__(
        self,
        network: Network,
        seen: FloatPass,
        numerics: Numerics,
        encodings: Mapping[str, Encoding],
    ) -> None:
        self._index = network.index
        self._numerics = numerics
        self._encodings = encodings
        self._graph = graph = FakeQuantGraph(network, seen, numerics, encodings)
        self._ranges = seen.ranges
        self._shapes = seen.shapes
        self._float_noise = FloatNoise(graph.disturbances)
        self._weights = Weights(network.index, seen.constants, numerics, encodings)
        self._session = network.session(network.assemble(graph.nodes, graph.inputs), list(graph.outputs.values()))

    def run(self, scheme: Scheme, samples: Sequence[Sample]) -> list[Sample]:
        """`samples` are those of the float pass. Each call draws new float noise."""
        feed = self._feed(scheme)
        results = [self._infer(feed, sample, shapes) for sample, shapes in zip(samples, self._shapes, strict=True)]
        return [{name: result[own] for name, own in self._graph.outputs.items()} for result in results]

    def _infer(self, feed: Sample, sample: Sample, shapes: Mapping[str, tuple[int, ...]]) -> Sample:
        try:
            return self._session.run(feed, sample, self._float_noise.draw(shapes))
        except RunFailed:
            if not self._graph.disturbances:
                raise
        # A shape depends on the data, and the noise has changed it. One number per tensor fits any shape.
        return self._session.run(feed, sample, self._float_noise.draw({}))

    def scale(self, output: str, scheme: Scheme) -> float:
        """The size of an output's quantisation step, or 0 if it is not in fixed point."""
        rounding = self._graph.rounding_of.get(self._graph.outputs[output])
        return self._quantiser(rounding, scheme).scale if rounding and rounding.zero_point else 0.0

    def _feed(self, scheme: Scheme) -> dict[str, Array]:
        feed = dict(self._graph.inputs)
        for rounding in self._graph.roundings:
            quantiser = self._quantiser(rounding, scheme)
            feed[rounding.scale] = np.array(min(quantiser.scale, _LARGEST_SCALE), np.float32)
            if name := rounding.zero_point:
                feed[name] = np.array(min(max(quantiser.zero_point, 0), 2**rounding.bits - 1), feed[name].dtype)
        for layer in self._graph.layers:
            first = layer.first_input
            input_scale = float(feed[first.scale]) if first and first.zero_point else 0.0
            for slot, values in self._weights.rounded(layer.node, scheme, layer.format, input_scale).items():
                feed[layer.slots[slot]] = np.asarray(values, feed[layer.slots[slot]].dtype)
            let_go(self._graph.inputs[name] for name in layer.slots.values())
        return feed

    def _quantiser(self, rounding: Rounding, scheme: Scheme) -> TensorQuantiser:
        encoding = self._encodings.get(rounding.tensor)
        if encoding and encoding.scales and encoding.bits <= rounding.bits and rounding.zero_point:
            return scheme.encoded(encoding)
        low, high = self._ranges[rounding.tensor]
        if scheme.fixed_ranges and rounding.tensor in self._index.producer:
            node = self._index.nodes[self._index.producer[rounding.tensor]]
            if node.op_type == "AveragePool" and scheme.ladder is None:
                # TFLite's and onnxruntime's quantisers keep the input's scale, however small the averages are.
                low, high = self._ranges.get(node.input[0], (low, high))
            low, high = FIXED_RANGES.get(node.op_type, (low, high))
        if high == low:
            high = 1.0  # Calibration saw only zeros, and quantisers fall back on a range of about one.
        high = max(high, low + self._numerics.min_range)
        return scheme.for_range(low, high, rounding.bits, floating=not rounding.zero_point)
