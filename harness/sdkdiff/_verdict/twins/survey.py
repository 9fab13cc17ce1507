"""One pass over a network in plain float: the type and size of every tensor, and the ranges that calibration sees."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx

from sdkdiff._core.numerics import Numerics, RangeRule
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.twins.network import FLOAT_TYPES, Network

Range = tuple[float, float]


class Survey:
    def __init__(self, network: Network, inputs: Sequence[Sample]) -> None:
        self._network = network
        model = network.assemble(network.index.nodes, {})
        self._session = network.session(model, [*network.outputs, *_possibly_float(network, model)])
        self.dtypes: dict[str, np.dtype[np.generic]] = {}
        """Of the float tensors only."""
        self.shapes: list[dict[str, tuple[int, ...]]] = []
        """For each input sample."""
        self.constants = dict(network.constants)
        """With those that nodes compute from others, or from shapes that are the same in every sample."""
        self.outputs: list[Sample] = []
        for sample in inputs:
            tensors = {**network.constants, **sample, **self._session.run(sample)}
            self.outputs.append({name: tensors[name] for name in network.outputs})
            self.shapes.append({name: array.shape for name, array in tensors.items()})
            if len(self.outputs) == 1:
                self.dtypes = {name: array.dtype for name, array in tensors.items() if array.dtype.kind == "f"}
                self.constants = {name: tensors[name] for name in self.dtypes if name not in network.signal}
            for name in self.constants.keys() - network.constants.keys():
                if not np.array_equal(self.constants[name], tensors[name]):
                    del self.constants[name]

    def ranges(self, calibration: Sequence[Sample], numerics: Numerics) -> dict[str, Range]:
        """Each float tensor's range by the ideal form of the declared rule. It always includes zero."""
        frames = calibration[: numerics.calibration_frames or None]
        share = 1 - numerics.percentile / 100 if RangeRule.PERCENTILE in numerics.ranges else 0.0
        averaged = RangeRule.MEAN_OF_EXTREMES in numerics.ranges
        pooled_frames = 1 if averaged else len(frames)
        tails: dict[str, list[_Tails]] = defaultdict(list)
        for sample in frames:
            for name, array in {**sample, **self._session.run(sample)}.items():
                if name in self.dtypes and name in self._network.signal:
                    tails[name].append(_Tails(array, share * pooled_frames))
        return {name: _range(seen, share, averaged=averaged) for name, seen in tails.items()}


class _Tails:
    """The least and the greatest finite values of one frame: `share` of them at each end, and two more."""

    def __init__(self, array: Array, share: float) -> None:
        values = array.ravel()
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        if not math.isfinite(high - low):
            values = values[np.isfinite(values)]
            low, high = float(values.min(initial=0)), float(values.max(initial=0))
        self.count = values.size
        self.lowest, self.highest = [low], [high]
        if share and values.size:
            kept, ordered = math.ceil(share * values.size) + 2, np.sort(values)
            self.lowest, self.highest = ordered[:kept].tolist(), ordered[-kept:].tolist()


def _range(frames: Sequence[_Tails], share: float, *, averaged: bool) -> Range:
    groups = [[frame] for frame in frames] if averaged else [frames]
    low = high = 0.0
    for group in groups:
        dropped = share * sum(frame.count for frame in group)
        low += _at(sorted(value for frame in group for value in frame.lowest), dropped)
        high += _at(sorted((value for frame in group for value in frame.highest), reverse=True), dropped)
    return min(low / len(groups), 0.0), max(high / len(groups), 0.0)


def _at(values: Sequence[float], position: float) -> float:
    before = min(int(position), len(values) - 1)
    after = min(before + 1, len(values) - 1)
    return values[before] + (values[after] - values[before]) * (position - before)


def _possibly_float(network: Network, model: onnx.ModelProto) -> list[str]:
    """numpy cannot hold every ONNX type, so tensors known to be anything but float are not asked for."""
    known = onnx.shape_inference.infer_shapes(model).graph.value_info
    other = {
        value.name
        for value in known
        if value.type.WhichOneof("value") and value.type.tensor_type.elem_type not in FLOAT_TYPES
    }
    return [name for name in network.index.producer if name not in other]
