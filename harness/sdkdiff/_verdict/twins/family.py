"""All the twins of one model at one declared precision."""

from collections.abc import Mapping, Sequence

import numpy as np

from sdkdiff._cases.case import Encoding
from sdkdiff._core.numerics import Numerics
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.operators import FIXED_RANGES
from sdkdiff._verdict.twins.float_noise import FloatNoise
from sdkdiff._verdict.twins.graph import Rounding, TwinGraph
from sdkdiff._verdict.twins.network import Network, RunFailed
from sdkdiff._verdict.twins.schemes import Grid, Scheme
from sdkdiff._verdict.twins.survey import Survey
from sdkdiff._verdict.twins.weights import Weights

_LARGEST_STEP = 1e36


class Family:
    def __init__(
        self,
        network: Network,
        survey: Survey,
        calibration: Sequence[Sample],
        numerics: Numerics,
        encodings: Mapping[str, Encoding],
    ) -> None:
        self._index = network.index
        self._numerics = numerics
        self._encodings = encodings
        self._graph = graph = TwinGraph(network, survey, numerics, encodings)
        self._ranges = survey.ranges(calibration, numerics) if graph.roundings else {}
        self._shapes = survey.shapes
        self._float_noise = FloatNoise(graph.disturbances)
        self._weights = Weights(network.index, survey.constants, numerics, encodings)
        self._session = network.session(network.assemble(graph.nodes, graph.inputs), list(graph.outputs.values()))

    @property
    def quantised(self) -> bool:
        return bool(self._graph.roundings)

    def run(self, scheme: Scheme, samples: Sequence[Sample]) -> list[Sample]:
        """`samples` are those that were surveyed. Each call draws new float noise."""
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

    def step(self, output: str, scheme: Scheme) -> float:
        """The step of an output's grid, or 0 if it is on none."""
        rounding = self._graph.grid_of.get(self._graph.outputs[output])
        return self._grid(rounding, scheme).step if rounding else 0.0

    def _feed(self, scheme: Scheme) -> dict[str, Array]:
        feed = dict(self._graph.inputs)
        for rounding in self._graph.roundings:
            grid = self._grid(rounding, scheme)
            feed[rounding.step] = np.array(min(grid.step, _LARGEST_STEP), np.float32)
            feed[rounding.zero] = np.array(min(max(grid.zero, 0), 2**rounding.bits - 1), feed[rounding.zero].dtype)
        for layer in self._graph.layers:
            input_step = float(feed[layer.first_input.step]) if layer.first_input else 0.0
            for slot, values in self._weights.rounded(layer.node, scheme, layer.bits, input_step).items():
                feed[layer.slots[slot]] = np.asarray(values, feed[layer.slots[slot]].dtype)
        return feed

    def _grid(self, rounding: Rounding, scheme: Scheme) -> Grid:
        encoding = self._encodings.get(rounding.tensor)
        if encoding and encoding.scales and encoding.bits <= rounding.bits:
            return scheme.encoded_grid(encoding)
        low, high = self._ranges[rounding.tensor]
        if scheme.fixed_ranges and rounding.tensor in self._index.producer:
            node = self._index.nodes[self._index.producer[rounding.tensor]]
            if node.op_type == "AveragePool" and scheme.ladder is None:
                # TFLite's and onnxruntime's quantisers keep the input's grid, however small the averages are.
                low, high = self._ranges.get(node.input[0], (low, high))
            low, high = FIXED_RANGES.get(node.op_type, (low, high))
        if high == low:
            high = 1.0  # Calibration saw only zeros, and quantisers fall back on a range of about one.
        scheme = scheme.for_tensor(rounding.tensor, is_input=rounding.tensor not in self._index.producer)
        return scheme.grid(low, max(high, low + self._numerics.min_range), rounding.bits)
