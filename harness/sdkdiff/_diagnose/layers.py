"""The error of each layer: what has built up on the way to it, and how much of that is its own.

Inner tensors are made into outputs, to see what a toolchain computes on the way.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import run_unjudged
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array, Outcome
from sdkdiff._diagnose.patterns import Pattern, find_pattern
from sdkdiff._graph.cut import describe
from sdkdiff._graph.model import AnyModel
from sdkdiff._graph.topology import branch_by_branch
from sdkdiff._graph.value_types import special_values
from sdkdiff._toolchains.forms import why_only_whole
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.error_size import error_size
from sdkdiff._verdict.operators import FUSED_ACTIVATIONS
from sdkdiff._verdict.subgraphs import Subgraphs

_MOST_BYTES_EXPOSED = 512 * 2**20
_TENSORS_SIZED = 16
"""A sample that is enough to estimate the size of all."""


@dataclass(frozen=True)
class LayerError:
    node: str
    operator: str
    tensor: str
    core: str
    """Empty when the toolchain does not say."""
    accumulated: float
    """The RMS error against the reference, as a share of the reference's RMS. Infinite for a wrong shape or new NaN."""
    own: float | None = None
    """The same, against the reference run on the very inputs that the toolchain gave this layer."""
    own_ratio: float | None = None
    """Its own error as a multiple of what rounding can explain: above 1 is suspect."""
    pattern: Pattern | None = None
    """Of its own error, where that is suspect."""
    positions: tuple[int, ...] = ()
    """The nodes between this tensor and the ones known before it: more than one where layers were merged."""

    @property
    def suspect(self) -> bool:
        return (self.own_ratio or 0) > 1


@dataclass(frozen=True)
class LayerDifference:
    node: str
    operator: str
    tensor: str
    difference: float
    """The RMS of B - A over the RMS of A."""


def layer_errors(checker: Checker, toolchain: Toolchain, case: Case) -> list[LayerError]:
    """The accumulated errors, from one run with the inner tensors as outputs. Empty if that cannot be run.

    Exposing a tensor stops fusion across it, so a fault of a fused pair may not show.
    """
    if why_only_whole(toolchain, case):
        return []
    subgraphs = Subgraphs(case, checker.reference)
    exposed = exposed_case(subgraphs, toolchain.numerics.precision)
    return _accumulated_errors(subgraphs, run_unjudged(checker, toolchain, exposed)) if exposed else []


def own_errors(oracle: Oracle, subgraphs: Subgraphs, outcome: Outcome) -> list[LayerError]:
    """Both errors of the inner tensors that `outcome` holds, branch by branch. It takes no further run."""
    layers = _accumulated_errors(subgraphs, outcome)
    try:
        return _with_own_errors(oracle, subgraphs, outcome, layers) if layers else layers
    except CaseError:
        return layers  # Wrong values can be more than the reference will take, such as an index out of range.


def _accumulated_errors(subgraphs: Subgraphs, outcome: Outcome) -> list[LayerError]:
    index = subgraphs.index
    if not outcome.outputs:
        return []
    names = [name for name in inner_tensors(subgraphs.case.model) if all(name in sample for sample in outcome.outputs)]
    subgraphs.fetch(names)
    known = {*names, *index.constants}
    layers = []
    for name in names:
        node = index.producer[name]
        label, operator = index.labels[node], index.nodes[node].op_type
        core = outcome.placement[label].core if label in outcome.placement else ""
        error = _relative_error(
            *_real(subgraphs, name, [sample[name] for sample in outcome.outputs], subgraphs.values(name))
        )
        behind = (*index.ancestors(index.reads[node], stop_at=known), node)
        layers.append(LayerError(label, operator, name, core, error, positions=behind))
    return layers


def _with_own_errors(
    oracle: Oracle, subgraphs: Subgraphs, outcome: Outcome, layers: list[LayerError]
) -> list[LayerError]:
    actual = {layer.tensor: [sample[layer.tensor] for sample in outcome.outputs] for layer in layers}
    given, misshapen = {}, set()
    for name, arrays in actual.items():
        right = subgraphs.values(name)
        if all(_fits(*pair) for pair in zip(arrays, right, strict=True)):
            given[name] = [got.reshape(want.shape).astype(want.dtype) for got, want in zip(arrays, right, strict=True)]
        else:
            given[name] = right
            misshapen.add(name)
    apart = subgraphs.each_on(given)
    ratios = oracle.output_ratios(apart, outcome)
    expected = oracle.reference.outputs(apart)

    def completed(layer: LayerError) -> LayerError:
        reads = (name for node in layer.positions for name in subgraphs.index.reads[node])
        if misshapen and not misshapen.isdisjoint(reads):
            return layer
        got, right = _real(subgraphs, layer.tensor, actual[layer.tensor], [sample[layer.tensor] for sample in expected])
        ratio = ratios[layer.tensor]
        pattern = find_pattern(list(zip(got, right, strict=True))) if ratio > 1 else None
        own = _relative_error(got, right)
        return dataclasses.replace(layer, own=own, own_ratio=ratio, pattern=pattern)

    return [completed(layer) for layer in layers]


def _real(subgraphs: Subgraphs, tensor: str, *sides: Sequence[Array]) -> list[list[Array]]:
    return [[subgraphs.case.model.real_values(tensor, array) for array in side] for side in sides]


def _fits(actual: Array, expected: Array) -> bool:
    return bool(actual.shape == (1,) * (actual.ndim - expected.ndim) + expected.shape)


def _relative_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    pairs = list(zip(actual, expected, strict=True))
    if not all(_fits(*pair) for pair in pairs):
        return math.inf
    return error_size(actual, expected).rms


def inner_tensors(model: AnyModel) -> list[str]:
    """The plain tensors that nodes write and something reads, branch by branch."""
    index, outputs, special = model.index, model.output_names, special_values(model)
    written = (name for node in branch_by_branch(index) for name in index.nodes[node].output)
    return [name for name in written if (name in index.consumers or name in outputs) and name not in special]


def exposed_case(subgraphs: Subgraphs, precision: Precision) -> Case | None:
    """The case with its inner tensors as outputs. None if there are none, or the reference cannot give them."""
    model = subgraphs.case.model
    try:
        tensors = exposable(subgraphs, inner_tensors(model), precision)
        return subgraphs.subgraph(branch_by_branch(model.index), tensors) if tensors else None
    except CaseError:
        return None


def exposable(subgraphs: Subgraphs, tensors: Sequence[str], precision: Precision) -> list[str]:
    """Every one of `tensors`, or every so many if all would not fit in memory. Raises CaseError."""
    model = subgraphs.case.model
    tensors = [name for name in tensors if not (precision.is_fixed_point and _is_clipped_next(model, name))]
    if not tensors:
        return []
    sized = tensors[:: max(1, len(tensors) // _TENSORS_SIZED)] if len(tensors) > 4 * _TENSORS_SIZED else tensors
    subgraphs.fetch(sized)
    size = sum(array.nbytes for name in sized for array in subgraphs.all_values(name)) / len(sized)
    kept = {*tensors[:: max(1, math.ceil(size * len(tensors) / _MOST_BYTES_EXPOSED))], *model.output_names}
    return [name for name in tensors if name in kept]


def with_exposed(case: Case, tensors: Sequence[str], subgraphs: Subgraphs) -> Case:
    """With `tensors` as further outputs and nothing else changed, so that B compiles it as nearly as may be alike."""
    added = [name for name in dict.fromkeys(tensors) if name not in case.model.output_names]
    subgraphs.fetch(added)
    proto = case.model.copy()
    dynamic = any(dim.dim_value <= 0 for value in case.model.index.inputs for dim in value.type.tensor_type.shape.dim)
    for name in added:
        proto.graph.output.append(describe(name, subgraphs.all_values(name)))
        # Sizes that the model leaves open stay open: fixed, they would let the optimiser fold what it cannot.
        for dim in proto.graph.output[-1].type.tensor_type.shape.dim if dynamic else ():
            dim.Clear()
    return Case(case.name, case.model.edited(proto), case.inputs, case.calibration, encodings=case.encodings)


def _is_clipped_next(model: AnyModel, tensor: str) -> bool:
    """Quantisers give such a tensor the range of the Relu or Clip that reads it, so on its own it would look wrong."""
    readers = [model.index.nodes[node].op_type for node in model.index.consumers.get(tensor, ())]
    return len(readers) == 1 and readers[0] in FUSED_ACTIVATIONS and tensor not in model.output_names
