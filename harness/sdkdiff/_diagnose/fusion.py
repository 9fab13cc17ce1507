"""Nodes that fail when they are cut out, but that the real session never runs.

Cutting a node out, or exposing its output, stops B from fusing it. B then runs a kernel that the model does not use,
such as Sqrt where it would have run LayerNormalization, and that kernel's error is no part of the case's failure.
"""

import contextlib
import math
from collections.abc import Sequence

from sdkdiff._check.discrepancy import comparable, discrepancy_in, errors_agree
from sdkdiff._check.prober import Prober
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Outcome, Sample
from sdkdiff._diagnose.exposure import with_exposed
from sdkdiff._graph import topology
from sdkdiff._graph.cut import region_of
from sdkdiff._graph.index import GraphIndex
from sdkdiff._verdict.error_size import relative_error

_CONTEXT = 12
"""The nodes kept around a group: enough for the nine of a LayerNormalization, from any one of them."""
_NEGLIGIBLE = 0.1
_MOST_OF_THE_ERROR = 0.8
"""Both are shares of an error, by which exposing a tensor moved the outputs. An error that only exposure makes gives 1.
A real fault of PP-OCR at 8 bits gave 0.5, since exposure moves the quantiser's ranges too."""

_InContext = tuple[Sequence[int], set[int]]


def exposure_explains(prober: Prober, exposed: Outcome, groups: int) -> bool:
    """Whether the run with every tensor exposed fails as the real one does, so that its suspects need no more checks.

    Where it has only a part of the real error, that vouches for a single suspect but not for each of several.
    """
    case, real, reference = prober.subgraphs.case, prober.failed.outcome, prober.oracle.reference
    names = case.model.output_names
    if distance(exposed.outputs, real.outputs, names) <= _NEGLIGIBLE * distance(
        real.outputs, reference.outputs(case), names
    ):
        return True
    output = prober.failed.verdict.output
    return groups == 1 and errors_agree(*(discrepancy_in(reference, case, run, output) for run in (exposed, real)))


def fused_away(prober: Prober, groups: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    """Two runs of the groups among their neighbours: with the groups' outputs exposed, and without.

    A group is fused away if most of the error that it passes on when exposed is not there otherwise. Groups that share
    a neighbour wait for the next two runs.
    """
    fused, waiting = [], [(group, _context(prober.subgraphs.index, group, groups)) for group in groups]
    while waiting and prober.may_run():
        batch: list[_InContext] = []
        for group, context in waiting:
            if all(context.isdisjoint(other) for _, other in batch):
                batch.append((group, context))
        with contextlib.suppress(CaseError):
            fused += _fused_among(prober, batch)
        waiting = [item for item in waiting if item not in batch]
    return fused


def _fused_among(prober: Prober, batch: Sequence[_InContext]) -> list[Sequence[int]]:
    oracle, subgraphs = prober.oracle, prober.subgraphs
    plain = subgraphs.apart([sorted(context) for _, context in batch])
    outputs = [region_of(subgraphs.index, context).outputs for _, context in batch]
    tensors = [name for group, _ in batch for name in region_of(subgraphs.index, group).outputs]
    if set(tensors) <= set(plain.model.output_names):
        return []
    opened = prober.settled(with_exposed(plain, tensors, subgraphs))
    exposed, real = oracle.run(oracle.b, opened), oracle.run(oracle.b, plain)
    if exposed.failure or real.failure:
        return []
    # A quantiser rounds an exposed tensor otherwise, so there only an error beyond the budget tells anything.
    ratios = oracle.output_ratios(opened, exposed) if real.numerics.precision.is_quantised else {}
    return [
        group
        for (group, _), names in zip(batch, outputs, strict=True)
        if any(ratios.get(name, math.inf) > 1 for name in names)
        and distance(exposed.outputs, real.outputs, names)
        > _MOST_OF_THE_ERROR * distance(exposed.outputs, opened.expected, names)
    ]


def distance(actual: Sequence[Sample], expected: Sequence[Sample], names: Sequence[str]) -> float:
    """The largest RMS of the difference over the RMS of `expected` among the tensors. 0 if none can be subtracted."""
    errors = (relative_error(actual, expected, name) for name in names if comparable(actual, expected, name))
    return max(errors, default=0.0)


def _context(index: GraphIndex, group: Sequence[int], groups: Sequence[Sequence[int]]) -> set[int]:
    """The group and its neighbours. Other suspects would drown its error, so they stay out unless they touch it."""
    touching = {
        other for node in group for other in (*topology.producers(index, node), *topology.consumers(index, node))
    }
    apart = {node for other in groups if touching.isdisjoint(other) for node in other}.union(group)
    others = [node for node in topology.branch_by_branch(index) if node not in apart]
    return {*group, *topology.nearest_first(index, group, others)[:_CONTEXT]}
