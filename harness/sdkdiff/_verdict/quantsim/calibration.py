"""One pass over a network in plain float: the type and size of every tensor, and the ranges that calibration sees."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from sdkdiff._core.mapped import let_go
from sdkdiff._core.numerics import Numerics, RangeRule
from sdkdiff._core.outcome import Array, Sample, array_shapes
from sdkdiff._graph.edit import SHAPE
from sdkdiff._verdict.operators import COUNTING
from sdkdiff._verdict.quantsim.network import FLOAT_TYPES, Network

Range = tuple[float, float]

_BYTES_AT_ONCE = 256 << 20
"""Of one sample's activations. More are fetched in batches, each of which costs a run."""
_LARGE_TENSOR_BYTES = 256 << 10

_CODES: dict[int, int] = {
    TensorProto.INT8: 2**8,
    TensorProto.UINT8: 2**8,
    TensorProto.INT16: 2**16,
    TensorProto.UINT16: 2**16,
}


class FloatPass:
    def __init__(
        self, network: Network, inputs: Sequence[Sample], calibration: Sequence[Sample], numerics: Numerics
    ) -> None:
        """If `calibration` is `inputs`, each sample is run once for both."""
        self._network = network
        # numpy cannot hold every ONNX type, so tensors known to be anything but float are not asked for.
        inner = [name for name in network.index.producer if network.types.get(name, FLOAT_TYPES[0]) in FLOAT_TYPES]
        batches = _large_tensors(network, inputs[0])
        shapes = {name: name + SHAPE for batch in batches for name in batch}
        fetched = [shapes.get(name, name) for name in (*network.outputs, *inner)]
        session = network.session(network.with_shapes_of(shapes), fetched)
        floats, types = {*network.constants, *session.float_tensors, *shapes}, network.float_types
        self.dtypes: dict[str, np.dtype[np.generic]] = {}
        """Of the float tensors only."""
        self.shapes: list[dict[str, tuple[int, ...]]] = []
        """For each input sample."""
        self.constants = dict(network.constants)
        """With those that nodes compute from others, or from shapes that are the same in every sample."""
        self.outputs: list[Sample] = []
        self.counts = {name: 0.0 for node in network.index.nodes if node.op_type in COUNTING for name in node.output}
        """By the result of each node that only ever counts, the largest whole number that it reads or writes."""
        calibrator = _Calibrator(numerics, len(calibration), floats & network.activations - shapes.keys())
        for sample in inputs:
            tensors = {**network.constants, **sample, **session.run(sample)}
            for name, own in shapes.items():  # Tensors so large are no counts, so their values can stay unknown.
                tensors[name] = np.broadcast_to(np.array(np.nan, types[name]), tensors.pop(own))
            self.outputs.append({name: tensors[name] for name in network.outputs})
            self.shapes.append(array_shapes(tensors))
            if len(self.outputs) == 1:
                self.dtypes = {name: array.dtype for name, array in tensors.items() if name in floats}
                self.constants = {name: tensors[name] for name in self.dtypes if name not in network.activations}
            for name in self.constants.keys() - network.constants.keys():
                if not np.array_equal(self.constants[name], tensors[name]):
                    del self.constants[name]
            self._note_counts(tensors)
            if calibration is inputs and calibrator.wants_more:
                calibrator.take_in(tensors)
        while calibrator.wants_more:
            sample = calibration[calibrator.frames_seen]
            calibrator.take_in({**sample, **session.run(sample)})
        self.ranges = calibrator.ranges()
        """Of each float activation, if any is quantised."""
        del session, tensors
        for batch in batches if self.ranges else ():
            self.ranges.update(self._ranges_of(batch, calibration, numerics))
        let_go(network.constants.values())

    def _ranges_of(self, tensors: Sequence[str], samples: Sequence[Sample], numerics: Numerics) -> dict[str, Range]:
        network, calibrator = self._network, _Calibrator(numerics, len(samples), set(tensors))
        nodes = (network.index.nodes[at] for at in network.index.ancestors(tensors))
        session = network.session(network.assemble(nodes, {}), tensors)
        while calibrator.wants_more:
            calibrator.take_in(session.run(samples[calibrator.frames_seen]))
        return calibrator.ranges()

    def _note_counts(self, tensors: Sample) -> None:
        index = self._network.index
        for name in list(self.counts):
            arrays = [tensors[each] for each in (name, *index.reads[index.producer[name]]) if each in self.dtypes]
            if arrays and all(map(_is_whole, arrays)):
                self.counts[name] = max(self.counts[name], *(float(np.abs(each).max(initial=0)) for each in arrays))
            else:
                del self.counts[name]

    def terms(self, tensor: str) -> float:
        """About how many terms are summed for each element of `tensor`."""
        index, shapes = self._network.index, self.shapes[0]
        node = index.nodes[index.producer[tensor]]
        first, second = (shapes.get(name, ()) for name in [*node.input, "", ""][:2])
        if node.op_type == "Conv":
            return math.prod(second[1:])
        if node.op_type in ("MatMul", "Gemm", "Softmax", "LayerNormalization", "CumSum"):
            return max(first[-2:], default=1)
        if node.op_type.endswith("Normalization") and node.op_type != "BatchNormalization":
            return math.prod(first[2:])
        return math.prod(first) / max(math.prod(shapes[tensor]), 1)

    def coded_range(self, node: NodeProto) -> float:
        """The width of the range that the codes of a QuantizeLinear or DequantizeLinear stand for. Else 0."""
        side = {"QuantizeLinear": node.output, "DequantizeLinear": node.input}.get(node.op_type)
        if not side or node.input[1] not in self.constants:
            return 0.0
        codes = self._network.types.get(side[0], TensorProto.UINT8)
        return _CODES.get(codes, 0) * float(np.abs(self.constants[node.input[1]]).max(initial=0))


def _large_tensors(network: Network, sample: Sample) -> list[list[str]]:
    """In batches that can be held at once. Empty if all the activations can."""
    if sum(array.nbytes for array in (*sample.values(), *network.constants.values())) <= _LARGE_TENSOR_BYTES:
        return []
    types = network.float_types
    inner = network.activations.intersection(types).difference(network.outputs)
    names = [name for name in network.index.producer if name in inner]
    if not names:
        return []
    shapes = network.session(network.with_shapes_of(names), [name + SHAPE for name in names]).run(sample)
    sizes = {name: types[name].itemsize * int(shapes[name + SHAPE].prod()) for name in names}
    if sum(sizes.values()) <= _BYTES_AT_ONCE:
        return []
    large = [name for name in names if sizes[name] > _LARGE_TENSOR_BYTES]
    batches = defaultdict(list)
    for name, end in zip(large, itertools.accumulate(sizes[name] for name in large), strict=True):
        batches[end // _BYTES_AT_ONCE].append(name)
    return list(batches.values())


class _Calibrator:
    """Each tensor's range by the ideal form of the declared rule. It always includes zero."""

    def __init__(self, numerics: Numerics, samples: int, tensors: Collection[str]) -> None:
        precisions = (numerics.precision, *numerics.node_precisions.values())
        is_needed = any(precision.activations.is_quantised for precision in precisions)
        self._frames = min(numerics.calibration_frames or samples, samples) if is_needed else 0
        self._share = 1 - numerics.percentile / 100 if RangeRule.PERCENTILE in numerics.ranges else 0.0
        self._averaged = RangeRule.MEAN_OF_EXTREMES in numerics.ranges
        self._tensors = tensors
        self._tails: dict[str, list[_Tails]] = defaultdict(list)
        self.frames_seen = 0

    @property
    def wants_more(self) -> bool:
        return self.frames_seen < self._frames

    def take_in(self, tensors: Sample) -> None:
        self.frames_seen += 1
        pooled_frames = 1 if self._averaged else self._frames
        for name in filter(self._tensors.__contains__, tensors):
            self._tails[name].append(_Tails(tensors[name], self._share * pooled_frames))

    def ranges(self) -> dict[str, Range]:
        return {name: _range(seen, self._share, averaged=self._averaged) for name, seen in self._tails.items()}


def _is_whole(array: Array) -> bool:
    """The first value settles it for nearly every tensor."""
    return not array.size or (float(array.flat[0]).is_integer() and np.array_equal(array, np.rint(array)))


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
