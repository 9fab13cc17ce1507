"""The parts of an output that differ in meaning and scale, such as a detector's boxes and its scores.

Boxes in pixels are a hundred times as large as scores, so the whole is at 46 dB when every score is zero. Parts are
found from the graph, as the inputs of a Concat, and from the sizes of the right values along an axis.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample, array_shapes
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.weights import to_array
from sdkdiff._verdict.operators import WITH_WEIGHTS
from sdkdiff._verdict.reference import Reference

_KEEPING_ORDER = frozenset(
    {"Cast", "DequantizeLinear", "Dropout", "Flatten", "Identity", "QuantizeLinear", "Reshape", "Squeeze", "Unsqueeze"}
    | {"CAST", "DEQUANTIZE", "EXPAND_DIMS", "QUANTIZE", "RESHAPE", "SQUEEZE"}
)
_JOINING, _TRANSPOSING = ("Concat", "CONCATENATION"), ("Transpose", "TRANSPOSE")

_FEWEST_VALUES = 16
"""Smaller inputs of a Concat count as one part: a few numbers can all be near zero by chance."""

_MOST_PARTS = 32
"""A Concat of more inputs gathers the steps of a loop, which are alike."""

_SCALE_GAP = 16.0
"""Under one 8-bit scale the smaller values then have 4 bits. A layer's channels are seldom so far from all others."""

_LEAST_SHARE = 1 / 8
"""Of an axis. One score beside four coordinates and a class is a sixth; a layer's few dead channels are less."""

_FEWEST_VALUES_FOR_A_SCALE = 8
_LONGEST_AXIS = 4096
"""A longer one counts positions, and not kinds of value."""


class Squashed(Enum):
    """Values that an activation keeps within a unit range, so that their scale is known without looking at them."""

    SCORES = auto()
    """Each is held to a threshold, as those of a Sigmoid are."""
    SHARES = auto()
    """Their proportions matter, as those of a Softmax or of a waveform's Tanh do."""


_SQUASHING = {
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "LOGISTIC"), Squashed.SCORES),
    **dict.fromkeys(("Softmax", "SOFTMAX", "Tanh", "TANH"), Squashed.SHARES),
}


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    """Such as `output0[:, 4:22]`. That of a whole tensor is the tensor's."""
    squashed: Squashed | None
    masks: Sequence[Array] = ()
    """For each sample, where it lies. Empty for a whole tensor."""

    def of(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Its values in each sample's tensor."""
        if not self.masks:
            return arrays
        return [array.reshape(mask.shape)[mask] for array, mask in zip(arrays, self.masks, strict=True)]


Parts = Mapping[str, Sequence[Part]]
"""By the name of a tensor."""


def find_parts(case: Case, right: Sequence[Sample], reference: Reference) -> Parts:
    """Of each tensor in `right`, which has their values for each of the case's inputs."""
    index = case.model.index
    tensors = {name: [sample[name] for sample in right if name in sample] for sample in right for name in sample}
    joined = [name for name, arrays in tensors.items() if len(arrays) == len(right) and joining_node(index, name)]
    shapes = _shapes(case, [each for name in joined for each in _trail(index, name)], right, reference)
    real = {name: [case.model.real_values(name, array) for array in arrays] for name, arrays in tensors.items()}
    return {name: _parts(index, name, arrays, shapes if name in joined else []) for name, arrays in real.items()}


def joining_node(index: GraphIndex, tensor: str) -> onnx.NodeProto | None:
    """The Concat whose values the tensor holds, in whatever shape and order."""
    node = _mover(index, tensor)
    return node if node is None or node.op_type in _JOINING else joining_node(index, node.input[0])


def _mover(index: GraphIndex, tensor: str) -> onnx.NodeProto | None:
    if tensor not in index.producer or tensor in index.constants:
        return None
    node = index.nodes[index.producer[tensor]]
    if node.op_type == "TRANSPOSE" and node.input[1] not in index.initializers:
        return None
    return node if node.op_type in _KEEPING_ORDER or node.op_type in (*_JOINING, *_TRANSPOSING) else None


def _trail(index: GraphIndex, tensor: str) -> Iterator[str]:
    """The tensor, and those on the way back to what was joined in it."""
    yield tensor
    if joining_node(index, tensor) and (node := _mover(index, tensor)):
        for name in node.input if node.op_type in _JOINING else node.input[:1]:
            yield from _trail(index, name)


_Shapes = Mapping[str, tuple[int, ...]]


def _shapes(case: Case, tensors: Sequence[str], right: Sequence[Sample], reference: Reference) -> list[_Shapes]:
    """For each sample, from one run of the reference for each kind of sample. Empty if it cannot give them."""
    if not tensors or len(right) != len(case.inputs):
        return []
    index = case.model.index
    samples = [{**inputs, **outputs} for inputs, outputs in zip(case.inputs, right, strict=True)]
    kinds = [tuple(array.shape for array in sample.values()) for sample in samples]
    examples = dict(zip(kinds, case.inputs, strict=True))
    try:
        runs = reference.activations(case.model, [it for it in tensors if it in index.producer], [*examples.values()])
    except CaseError:
        return []
    stored = {name: tuple(tensor.dims) for name, tensor in index.initializers.items()}
    known = {
        kind: {**stored, **array_shapes({**examples[kind], **run})} for kind, run in zip(examples, runs, strict=True)
    }
    return [known[kind] for kind in kinds]


def _parts(index: GraphIndex, tensor: str, arrays: Sequence[Array], shapes: Sequence[_Shapes]) -> list[Part]:
    whole = Part(tensor, _squashing(index, tensor, arrays))
    if arrays[0].dtype.kind not in "fiu":
        return [whole]
    by_graph = _by_graph(index, tensor, arrays, shapes)
    loud = None if whole.squashed else _loud_values(arrays)
    if not by_graph and not loud:
        return [whole]
    parts = []
    for source, masks in by_graph or [(tensor, [np.ones(array.shape, bool) for array in arrays])]:
        is_one_scale = not loud or _squashing(index, source, Part("", None, masks).of(arrays))
        split = [masks] if is_one_scale or not loud else _split(masks, loud)
        for own in split:
            name = _name(tensor, source, own, is_quiet=own is not split[0])
            parts.append(Part(name, _squashing(index, source, Part("", None, own).of(arrays)), own))
    return parts if len(parts) > 1 else [whole]


def _split(masks: Sequence[Array], loud: Sequence[Array]) -> list[Sequence[Array]]:
    halves = ([mask & (own == side) for mask, own in zip(masks, loud, strict=True)] for side in (True, False))
    return [half for half in halves if any(mask.any() for mask in half)]


def _by_graph(
    index: GraphIndex, tensor: str, arrays: Sequence[Array], shapes: Sequence[_Shapes]
) -> list[tuple[str, list[Array]]]:
    """The tensors that were joined, each with where its values lie."""
    if [own.get(tensor) for own in shapes] != [array.shape for array in arrays]:
        return []  # Stored outputs may have other shapes than the reference's.
    sources = [name for name in dict.fromkeys(_trail(index, tensor)) if not joining_node(index, name)]
    numbers = {}
    for number, name in enumerate(sources):
        is_small = sum(math.prod(own[name]) for own in shapes) < _FEWEST_VALUES or len(sources) > _MOST_PARTS
        numbers[name] = number if not is_small else -1 if _direct_squashing(index, name) else -2
    traced = {id(own): _traced(index, tensor, own, numbers) for own in {id(own): own for own in shapes}.values()}
    found = []
    for number, name in {number: name for name, number in numbers.items()}.items():
        masks = {kind: origins == number for kind, origins in traced.items()}
        if any(mask.any() for mask in masks.values()):
            found.append((name, [masks[id(own)] for own in shapes]))
    return found


def _traced(index: GraphIndex, tensor: str, shapes: _Shapes, numbers: Mapping[str, int]) -> Array:
    """For each value of the tensor, the number of its source."""
    if tensor in numbers:
        return np.full(shapes[tensor], numbers[tensor], np.int8)
    node = index.nodes[index.producer[tensor]]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type in _JOINING:
        inputs = [_traced(index, name, shapes, numbers) for name in node.input]
        return np.concatenate([each for each in inputs if each.size] or inputs[:1], attributes.get("axis", 1))
    origins = _traced(index, node.input[0], shapes, numbers)
    order = to_array(index.initializers[node.input[1]]) if node.op_type == "TRANSPOSE" else attributes.get("perm")
    return origins.transpose(order) if node.op_type in _TRANSPOSING else origins.reshape(shapes[tensor])


def _loud_values(arrays: Sequence[Array]) -> list[Array] | None:
    """For each sample, the values that are far larger than a good share of the others along some axis."""
    first = arrays[0]
    if first.dtype.kind != "f" or any(array.ndim != first.ndim or not array.size for array in arrays):
        return None
    most = min(sum(array.size for array in arrays) // _FEWEST_VALUES_FOR_A_SCALE, _LONGEST_AXIS)
    for axis in np.argsort(first.shape, kind="stable").tolist():
        size, others = first.shape[axis], tuple(other for other in range(first.ndim) if other != axis)
        if not 1 < size <= most or any(array.shape[axis] != size for array in arrays):
            continue
        peaks = np.max([np.maximum(each.max(others), -each.min(others)) for each in arrays], axis=0).astype(float)
        ordered = np.sort(peaks)[::-1]
        gaps = np.flatnonzero(ordered[:-1] > _SCALE_GAP * ordered[1:])
        if not gaps.size or not np.isfinite(peaks).all():
            continue
        is_loud = peaks >= ordered[gaps[0]]
        alive = np.count_nonzero(first.compress(~is_loud, axis)) / first.size
        if alive >= _LEAST_SHARE:
            return [np.broadcast_to(np.expand_dims(is_loud, others), array.shape) for array in arrays]
    return None


def _direct_squashing(index: GraphIndex, tensor: str) -> Squashed | None:
    while (node := _mover(index, tensor)) and node.op_type not in _JOINING:
        tensor = node.input[0]
    return _SQUASHING.get(index.nodes[index.producer[tensor]].op_type) if tensor in index.producer else None


def _squashing(index: GraphIndex, tensor: str, arrays: Sequence[Array]) -> Squashed | None:
    """That of the node which writes it or, if its values are from 0 to 1, of one since the last layer with weights."""
    if direct := _direct_squashing(index, tensor):
        return direct
    if arrays[0].dtype.kind != "f" or not all(0 <= each.min(initial=0) <= each.max(initial=0) <= 1 for each in arrays):
        return None
    reached = [tensor]
    for name in reached:
        if name in index.producer and name not in index.constants:
            node = index.nodes[index.producer[name]]
            if node.op_type in _SQUASHING:
                return _SQUASHING[node.op_type]
            if node.op_type == "Gather" or node.op_type not in WITH_WEIGHTS:
                reached += [each for each in node.input if each not in reached]
    return None


def _name(tensor: str, source: str, masks: Sequence[Array], *, is_quiet: bool) -> str:
    """As a slice, where one slice fits every sample."""
    slices = {_as_slice(mask) for mask in {id(mask): mask for mask in masks}.values()}
    if len(slices) == 1 and (text := slices.pop()):
        return f"{tensor}[{text}]"
    size = "small values" if is_quiet else "values" if source != tensor else "large values"
    return f"{tensor} ({size}{f' from {source}' if source != tensor else ''})"


def _as_slice(mask: Array) -> str:
    ranges, count = [], 1
    for axis, size in enumerate(mask.shape):
        used = np.flatnonzero(np.atleast_1d(mask.any(tuple(other for other in range(mask.ndim) if other != axis))))
        start, stop = (used[0], used[-1] + 1) if used.size else (0, 0)
        ranges.append(":" if stop - start == size else f"{start}:{stop}")
        count *= stop - start
    return ", ".join(ranges).rstrip(":, ") if count == np.count_nonzero(mask) else ""
