"""The error of each layer: what has built up on the way to it, and how much of that is its own."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import run_unjudged
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Outcome
from sdkdiff._diagnose.exposure import exposed_case, inner_tensors
from sdkdiff._diagnose.patterns import Pattern, find_pattern
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.error_size import error_size
from sdkdiff._verdict.subgraphs import Subgraphs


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
    if not toolchain.profile.takes_any_model:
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
        error = _relative_error([sample[name] for sample in outcome.outputs], subgraphs.values(name))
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
    return error_size(actual, expected).rms
