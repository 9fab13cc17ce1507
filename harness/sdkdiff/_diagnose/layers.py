"""The error of each layer: what has built up on the way to it, and how much of that is its own."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array, Outcome
from sdkdiff._diagnose.patterns import Pattern, find_pattern
from sdkdiff._graph.model import Model
from sdkdiff._graph.topology import branch_by_branch
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.metrics import measure
from sdkdiff._verdict.pieces import Pieces

_MOST_BYTES_EXPOSED = 512 * 2**20
_TENSORS_SIZED = 16
_NOT_TENSORS = frozenset(
    {"Optional", "SequenceConstruct", "SequenceErase", "SequenceInsert", "SequenceMap", "SplitToSequence", "ZipMap"}
)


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


def layer_errors(checker: Checker, toolchain: Toolchain, case: Case, *, own: bool = False) -> list[LayerError]:
    """From one run with the inner tensors as outputs, branch by branch. Empty if that cannot be run.

    Exposing a tensor stops fusion across it, so a fault of a fused pair may not show. With `own`, each layer's own
    error is worked out too, which takes longer but no further run.
    """
    if not toolchain.profile.takes_any_model:
        return []
    pieces = Pieces(case, checker.reference)
    exposed = exposed_case(pieces, toolchain.numerics.precision)
    return errors_in(checker, pieces, checker.runner.run(toolchain, exposed), own=own) if exposed else []


def inner_tensors(model: Model) -> list[str]:
    """The tensors that nodes write and something reads, branch by branch."""
    index, outputs = model.index, model.output_names
    nodes = [index.nodes[node] for node in branch_by_branch(index) if index.nodes[node].op_type not in _NOT_TENSORS]
    return [name for node in nodes for name in node.output if name in index.consumers or name in outputs]


def exposed_case(pieces: Pieces, precision: Precision) -> Case | None:
    """The case with its inner tensors as outputs: every one, or every so many if all would not fit in memory."""
    tensors = inner_tensors(pieces.case.model)
    if precision in (Precision.INT8, Precision.INT16):
        tensors = [name for name in tensors if not _is_clipped_next(pieces.case.model, name)]
    if not tensors:
        return None
    try:
        sized = tensors[:: max(1, len(tensors) // _TENSORS_SIZED)] if len(tensors) > 4 * _TENSORS_SIZED else tensors
        pieces.slicer.fetch(sized)
        size = sum(array.nbytes for name in sized for array in pieces.slicer.all_values(name)) / len(sized)
        stride = max(1, math.ceil(size * len(tensors) / _MOST_BYTES_EXPOSED))
        kept = {*tensors[::stride], *pieces.case.model.output_names}
        return pieces.slicer.piece(branch_by_branch(pieces.index), [name for name in tensors if name in kept])
    except CaseError:
        return None


def _is_clipped_next(model: Model, tensor: str) -> bool:
    """Quantisers give such a tensor the range of the Relu or Clip that reads it, so on its own it would look wrong."""
    readers = [model.index.nodes[node].op_type for node in model.index.consumers.get(tensor, ())]
    return readers in (["Relu"], ["Clip"]) and tensor not in model.output_names


def errors_in(checker: Checker, pieces: Pieces, outcome: Outcome, *, own: bool = True) -> list[LayerError]:
    """The errors of the inner tensors that `outcome` holds."""
    index = pieces.index
    if not outcome.outputs:
        return []
    names = [name for name in inner_tensors(pieces.case.model) if all(name in sample for sample in outcome.outputs)]
    pieces.slicer.fetch(names)
    actual = {name: [sample[name] for sample in outcome.outputs] for name in names}
    known = {*names, *index.constants}
    layers = []
    for name in names:
        node = index.producer[name]
        label, operator = index.labels[node], index.nodes[node].op_type
        core = outcome.placement[label].core if label in outcome.placement else ""
        error = _relative_error(actual[name], pieces.slicer.values(name))
        behind = (*index.ancestors(index.reads[node], stop_at=known), node)
        layers.append(LayerError(label, operator, name, core, error, positions=behind))
    try:
        return _with_own_errors(checker, pieces, outcome, actual, layers) if own and layers else layers
    except CaseError:
        return layers  # Wrong values can be more than the reference will take, such as an index out of range.


def _with_own_errors(
    checker: Checker, pieces: Pieces, outcome: Outcome, actual: Mapping[str, list[Array]], layers: list[LayerError]
) -> list[LayerError]:
    given, misshapen = {}, set()
    for name, arrays in actual.items():
        right = pieces.slicer.values(name)
        if all(_fits(*pair) for pair in zip(arrays, right, strict=True)):
            given[name] = [got.reshape(want.shape).astype(want.dtype) for got, want in zip(arrays, right, strict=True)]
        else:
            given[name] = right
            misshapen.add(name)
    apart = pieces.each_on(given)
    ratios = checker.judge.output_ratios(apart, outcome)
    expected = checker.reference.outputs(apart)

    def completed(layer: LayerError) -> LayerError:
        reads = (name for node in layer.positions for name in pieces.index.reads[node])
        if misshapen and not misshapen.isdisjoint(reads):
            return layer
        right = [sample[layer.tensor] for sample in expected]
        ratio = ratios[layer.tensor]
        pattern = find_pattern(list(zip(actual[layer.tensor], right, strict=True))) if ratio > 1 else None
        own = _relative_error(actual[layer.tensor], right)
        return dataclasses.replace(layer, own=own, own_ratio=ratio, pattern=pattern)

    return [completed(layer) for layer in layers]


def _fits(actual: Array, expected: Array) -> bool:
    return bool(actual.shape == (1,) * (actual.ndim - expected.ndim) + expected.shape)


def _relative_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    pairs = list(zip(actual, expected, strict=True))
    if not all(_fits(*pair) for pair in pairs):
        return math.inf
    metrics = measure(pairs)
    if metrics is None:
        return 0.0 if all((got == want).all() for got, want in pairs) else math.inf
    return math.inf if math.isnan(metrics.sqnr_db) else float(10 ** (-metrics.sqnr_db / 20))
