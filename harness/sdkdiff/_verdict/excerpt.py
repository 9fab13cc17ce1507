"""Outputs of many millions of values, such as attention maps, are first judged by an excerpt.

The excerpt is some evenly spread positions along the output's longest axis. It stands for the whole only if one quick
look at every value shows the other positions to be no different, and only if it passes. All else is judged in full.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._core.mapped import let_go
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS, Model
from sdkdiff._verdict.operators import read_instead
from sdkdiff._verdict.parts import joining_node
from sdkdiff._verdict.precisions import coarsest_of
from sdkdiff._verdict.statistics import SMALLEST_NORMAL, Target
from sdkdiff._verdict.verdict import Finding

_LARGE_OUTPUT = 1 << 22
"""In values of one sample. Judging so many in full takes longer than most networks take to compute them."""
_VALUES_KEPT, _FEWEST_POSITIONS = 1 << 19, 32
_BLOCK = 1 << 16
_WHOLE = "#whole"

_BY_CHANCE = 3.0
"""Times the worst error in the excerpt. Errors have long tails, and there are many more positions outside it."""
_BESIDE_ITS_VALUE = 4.0
"""The budget, too, gives a single value some times the margin of the whole."""
_OTHER_RMS = 1.5
"""Well under the doubling that makes B worse than A, since one of them may have been judged in full."""


@dataclass(frozen=True)
class Excerpt:
    case: Case
    """Its model gives only the excerpt of each large output."""
    positions: Mapping[str, tuple[int, Array]]
    """By output, the axis and the indices along it."""
    expected: Sequence[Sample]
    whole: Sequence[Sample]
    """The right values of the excerpt, and of the whole."""

    @classmethod
    def of(cls, case: Case, expected: Sequence[Sample]) -> "Excerpt | None":
        """None if no output is large. One that has parts is left whole, since each part needs its place."""
        index, positions = case.model.index, {}
        for name, first in expected[0].items() if expected and case.has_onnx else ():
            if first.size < _LARGE_OUTPUT or first.dtype != np.float32 or name not in index.producer:
                continue
            axis = int(np.argmax(first.shape))
            count = max(_VALUES_KEPT * first.shape[axis] // first.size, _FEWEST_POSITIONS)
            is_regular = all(name in sample and sample[name].shape == first.shape for sample in expected)
            if is_regular and 2 * count < first.shape[axis] and not joining_node(index, name):
                positions[name] = axis, np.linspace(0, first.shape[axis] - 1, count).round().astype(np.int64)
        if not positions:
            return None
        short = dataclasses.replace(case, model=_with_excerpts(case.onnx, positions), expected=())
        return cls(short, positions, _cut(expected, positions), expected)

    @property
    def note(self) -> str:
        names = ", ".join(self.positions)
        return f"the average errors of {names} come from an even sample of their values, and the largest from all"

    def of_nodes(self, numerics: Numerics) -> Numerics:
        """Taking an excerpt rounds nothing, so it is done at the precision of the node before."""
        index = self.case.model.index
        writers = {name: index.labels[index.producer[name + _WHOLE]] for name in self.positions}
        own = {name: numerics.precision_of(writer) for name, writer in writers.items()}
        return dataclasses.replace(numerics, node_precisions={**own, **numerics.node_precisions})

    def cut_from(self, actual: Sequence[Sample]) -> Sequence[Sample] | None:
        """None if an output has the wrong type or shape."""
        pairs = [
            (got.get(name), want[name])
            for got, want in zip(actual, self.whole, strict=False)
            for name in self.positions
        ]
        fits = all(got is not None and _form(got) == _form(want) for got, want in pairs)
        return _cut(actual, self.positions) if fits and len(actual) == len(self.whole) else None

    def largest_error(self, actual: Sequence[Sample], findings: Sequence[Finding], numerics: Numerics) -> float | None:
        """Of all values. None if a position is further off than chance makes it, and than the budget has room for."""
        largest = 0.0
        for finding in (finding for finding in findings if finding.output in self.positions):
            name, (axis, kept) = finding.output, self.positions[finding.output]
            median = Target([sample[name] for sample in self.expected]).median
            pairs = zip(actual, self.whole, strict=True)
            errors = np.stack([_errors_along(axis, got[name], want[name], median) for got, want in pairs], axis=1)
            noise, signal, worst, relative = errors
            leeway = max(_BY_CHANCE, 1 / (finding.ratio or 1))
            limits = ((noise, leeway**2), (worst, leeway), (relative, leeway * _BESIDE_ITS_VALUE))
            if not np.isfinite(errors).all() or any(own.max() > most * own[:, kept].max() for own, most in limits):
                return None
            # The error of float32 is held to the budget alone, and never to A's.
            whole, excerpt = noise.sum() * signal[:, kept].sum(), noise[:, kept].sum() * signal.sum()
            is_other = max(whole, excerpt) > _OTHER_RMS**2 * min(whole, excerpt)
            if is_other and coarsest_of(numerics) is not Precision.FLOAT32:
                return None
            largest = max(largest, float(worst.max()))
        return largest


def _form(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape


def _cut(samples: Sequence[Sample], positions: Mapping[str, tuple[int, Array]]) -> list[Sample]:
    excerpts: list[Sample] = []
    for sample in samples:
        excerpts.append({**sample, **{name: sample[name].take(at, axis) for name, (axis, at) in positions.items()}})
        let_go(sample.values())
    return excerpts


def _errors_along(axis: int, got: Array, want: Array, median: float) -> Array:
    """By position: the error's and the signal's sums of squares, the largest error, and that beside its own value."""
    shape = (-1, want.shape[axis], math.prod(want.shape[axis + 1 :]))
    ours, right, found = got.reshape(shape), want.reshape(shape), np.zeros((4, shape[1]))
    rows, planes = max(_BLOCK // shape[2], 1), max(_BLOCK // (shape[1] * shape[2]), 1)
    with np.errstate(all="ignore"):
        for plane in range(0, len(right), planes):
            for row in range(0, shape[1], rows):
                block, own = np.s_[plane : plane + planes, row : row + rows], found[:, row : row + rows]
                error, size = np.abs(ours[block] - right[block]), np.abs(right[block])
                relative = error / (size + np.float32(median + SMALLEST_NORMAL))
                own[:2] += [np.einsum("abc,abc->b", each, each) for each in (error, size)]
                own[2:] = np.maximum(own[2:], [each.max(axis=(0, 2)) for each in (error, relative)])
    let_go([got, want])
    return found


def _with_excerpts(model: Model, positions: Mapping[str, tuple[int, Array]]) -> Model:
    """The node that wrote each such output keeps its label, and so its precision."""
    proto = model.copy()
    graph = proto.graph
    for name, (axis, kept) in positions.items():
        whole, indices, writer = name + _WHOLE, f"{name}#positions", model.index.producer[name]
        node = graph.node[writer]
        node.name = model.index.labels[writer]
        node.output[list(node.output).index(name)] = whole
        for reader in model.index.consumers.get(name, ()):
            read_instead(graph.node[reader], name, whole)
        graph.initializer.append(numpy_helper.from_array(kept, indices))
        graph.node.append(helper.make_node("Gather", [whole, indices], [name], axis=axis))
        next(value for value in graph.output if value.name == name).CopyFrom(ValueInfoProto(name=name))
    del graph.value_info[:]
    proto.ir_version = max(proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)
    return Model.from_proto(proto)
