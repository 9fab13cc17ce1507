"""Nodes that fail when they are cut out, and yet are not the culprit. A cut misleads in three ways:

- It puts a layer on a partition boundary. So a fault in converting inputs or outputs follows the cut, and shows in
  whichever layer is cut out, even one that is right where it stands.
- It stops B from fusing the node, as exposing its output does. B then runs a kernel that the model does not use, such
  as Sqrt where it would have run LayerNormalization, and that kernel's error is no part of the case's failure.
- It brings along whatever computes the node's weights, so their fault first looks like the node's own.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence

from onnx import numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._check.discrepancy import discrepancy_in, distance, errors_agree
from sdkdiff._check.prober import Probe, Prober
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.search import fewest
from sdkdiff._diagnose.explanation import Border, Fault, faults_in_place
from sdkdiff._diagnose.layers import LayerError, with_exposed
from sdkdiff._diagnose.patterns import pattern_in
from sdkdiff._graph import topology
from sdkdiff._graph.cut import Region, region_of
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.qdq_groups import QUANTISERS

_CONTROLS = 3
"""Of different operators, so that no one faulty kernel fails them all."""
_MANY_LAYERS = 6
"""Fewer could all be wrong because each of two kernels is."""
_CONTEXT = 12
"""The nodes kept around a group: enough for the nine of a LayerNormalization, from any one of them."""
_NEGLIGIBLE = 0.1
_MOST_OF_THE_ERROR = 0.8
"""Both are shares of an error, by which exposing a tensor moved the outputs. An error that only exposure makes gives 1.
A real fault of PP-OCR at 8 bits gave 0.5, since exposure moves the quantiser's ranges too."""

_InContext = tuple[Sequence[int], set[int]]


def control_layers(prober: Prober, layers: Sequence[LayerError]) -> list[tuple[int, ...]]:
    """Offloaded layers that are right where they stand, away from any boundary."""
    placement = prober.failed.outcome.placement
    innocent = innocent_nodes(layers) - {node for layer in layers if layer.suspect for node in layer.positions}
    by_operator: dict[str, tuple[int, ...]] = {}
    for layer in layers:
        offloaded = layer.node not in placement or placement[layer.node].offloaded
        numeric = prober.subgraphs.values(layer.tensor)[0].dtype.kind == "f"
        if offloaded and numeric and all(node in innocent and not _at_entry(prober, node) for node in layer.positions):
            by_operator.setdefault(layer.operator, layer.positions)
    return list(by_operator.values())[:_CONTROLS]


def innocent_nodes(layers: Sequence[LayerError]) -> set[int]:
    return {node for layer in layers if layer.own_ratio is not None and not layer.suspect for node in layer.positions}


def follows_the_cut(prober: Prober, layers: Sequence[LayerError], controls: Sequence[Sequence[int]]) -> bool:
    """The controls fail when cut out; or there are none, as layers of every kind are wrong."""
    if controls:
        return all(probe.fails for probe in prober.probe_all(controls))
    if not all(layer.suspect and prober.probe(layer.positions).fails for layer in layers):
        return False
    return len({layer.operator for layer in layers}) > (1 if len(layers) > _MANY_LAYERS else 2)


def boundary_at_fault(prober: Prober, layers: Sequence[LayerError]) -> tuple[Border, list[Fault]]:
    """Which boundary it is, and the layers where the damage first shows."""
    suspects = [layer.positions for layer in layers if layer.suspect]
    inner = [group for group in suspects if not any(_at_entry(prober, node) for node in group)]
    # A damaged input makes one layer look wrong. Damaged outputs make most of the exposed ones look wrong.
    if len(inner) < min(len(suspects), len(layers) / 4):
        return "input", faults_in_place(layers)
    last = [layer.positions for layer in layers if layer.tensor in prober.subgraphs.case.model.output_names]
    probes = zip(last, prober.probe_all(last), strict=True)
    return "output", [Fault(group, pattern_in(probe.discrepancy)) for group, probe in probes if probe.fails]


def spans_two_cores(prober: Prober, fault: Fault) -> bool:
    """Each of two nodes is right by itself, and nothing can have fused them: only the hand-over is left."""
    places = [prober.failed.outcome.placement.get(prober.subgraphs.index.labels[node]) for node in fault.positions]
    return fault.confirmed and len(places) == len({place.offloaded for place in places if place}) == 2


def _at_entry(prober: Prober, node: int) -> bool:
    """It reads one of the model's inputs, or a tensor from another core."""
    index, placement = prober.subgraphs.index, prober.failed.outcome.placement
    labels = (index.labels[other] for other in (node, *topology.producers(index, node)))
    cores = {placement[label].core for label in labels if label in placement}
    return len(cores) > 1 or any(value.name in index.reads[node] for value in index.inputs)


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


def _context(index: GraphIndex, group: Sequence[int], groups: Sequence[Sequence[int]]) -> set[int]:
    """The group and its neighbours. Other suspects would drown its error, so they stay out unless they touch it."""
    touching = {
        other for node in group for other in (*topology.producers(index, node), *topology.consumers(index, node))
    }
    apart = {node for other in groups if touching.isdisjoint(other) for node in other}.union(group)
    others = [node for node in topology.branch_by_branch(index) if node not in apart]
    return {*group, *topology.nearest_first(index, group, others)[:_CONTEXT]}


def with_constants_examined(prober: Prober, fault: Fault) -> Fault:
    """The fault, moved to the constant nodes if they fail by themselves, or widened to them if it needs them."""
    index = prober.subgraphs.index
    region = region_of(index, fault.positions)
    constant = _computing_constants(prober, region.nodes)
    if not constant or not fault.confirmed:
        return fault
    alone = fault_in_constants(prober, constant)
    # By themselves they make a model with no input, which some SDKs cannot compile, whatever it holds.
    if alone and (alone.pattern == fault.pattern or not prober.failed.outcome.failure):
        return alone
    # Without the quantisers of its weights a node is another kernel, so their being needed says nothing.
    if all(index.nodes[node].op_type in QUANTISERS for node in constant):
        return fault

    def with_only(kept: Sequence[int]) -> Probe:
        return _probe_folded(prober, [*kept, *fault.positions], region.outputs)

    if not with_only([]).status.passing:
        return fault
    needed = _fewest_failing(constant, with_only)
    return dataclasses.replace(needed, positions=(*needed.positions, *fault.positions)) if needed else fault


def fault_in_constants(prober: Prober, nodes: Sequence[int]) -> Fault | None:
    """Among `nodes`, the fewest constant ones that fail with their results as outputs."""
    index = prober.subgraphs.index

    def alone(kept: Sequence[int]) -> Probe:
        read = {name for node in kept for name in index.reads[node]}
        return _probe_folded(
            prober, kept, [name for node in kept for name in index.nodes[node].output if name not in read]
        )

    return _fewest_failing(_computing_constants(prober, nodes), alone)


def _computing_constants(prober: Prober, nodes: Sequence[int]) -> list[int]:
    index = prober.subgraphs.index
    live = set(index.live_nodes)
    return [node for node in nodes if node not in live and index.nodes[node].op_type != "Constant"]


def _fewest_failing(nodes: list[int], probe: Callable[[Sequence[int]], Probe]) -> Fault | None:
    probes: dict[tuple[int, ...], Probe] = {}

    def fails(kept: Sequence[int]) -> bool:
        key = tuple(sorted(kept))
        probes[key] = probes.get(key) or probe(key)
        return probes[key].fails

    if not nodes or not fails(nodes):
        return None
    needed = tuple(sorted(fewest(nodes, fails)))
    return Fault(needed, pattern_in(probes[needed].discrepancy)) if fails(needed) else None


def _probe_folded(prober: Prober, nodes: Sequence[int], outputs: Sequence[str]) -> Probe:
    try:
        return prober.probe_model(prober.settled(_folded_around(prober, nodes, [name for name in outputs if name])))
    except CaseError:
        return Probe(prober.failed.status)


def _folded_around(prober: Prober, nodes: Sequence[int], outputs: Sequence[str]) -> Case:
    """Just `nodes`. The constants that other nodes compute for them become initializers."""
    index, subgraphs = prober.subgraphs.index, prober.subgraphs
    written = {name for node in nodes for name in index.nodes[node].output}
    read = dict.fromkeys(name for node in nodes for name in index.reads[node] if name not in written)
    inputs = tuple(name for name in read if name not in index.constants)
    case = subgraphs.subgraph_of(Region(tuple(sorted(nodes)), inputs, tuple(outputs)))
    folded = [name for name in read if name in index.constants and name in index.producer]
    subgraphs.fetch(folded)
    proto = case.model.copy()
    proto.graph.initializer.extend(numpy_helper.from_array(subgraphs.values(name)[0], name) for name in folded)
    return dataclasses.replace(case, model=case.model.edited(proto))
