"""Faults among the nodes that compute constants.

Cutting out a node brings along whatever computes its weights, so their fault first looks like the node's own.
"""

import dataclasses
from collections.abc import Callable, Sequence

from onnx import numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._check.prober import Probe, Prober
from sdkdiff._core.errors import CaseError
from sdkdiff._core.search import fewest
from sdkdiff._diagnose.location import Fault
from sdkdiff._diagnose.patterns import pattern_in
from sdkdiff._graph.cut import Region, region_of
from sdkdiff._graph.model import Model

_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")


def with_constants_examined(prober: Prober, fault: Fault) -> Fault:
    """The fault, moved to the constant nodes if they fail by themselves, or widened to them if it needs them."""
    index = prober.subgraphs.index
    region = region_of(index, fault.positions)
    constant = _computing_constants(prober, region.nodes)
    if not constant or not fault.confirmed:
        return fault
    if alone := fault_in_constants(prober, constant):
        return alone
    # Without the quantisers of its weights a node is another kernel, so their being needed says nothing.
    if all(index.nodes[node].op_type in _QUANTISERS for node in constant):
        return fault

    def with_only(kept: Sequence[int]) -> Probe:
        return _probe(prober, [*kept, *fault.positions], region.outputs)

    if not with_only([]).status.passing:
        return fault
    needed = _fewest_failing(constant, with_only)
    return dataclasses.replace(needed, positions=(*needed.positions, *fault.positions)) if needed else fault


def fault_in_constants(prober: Prober, nodes: Sequence[int]) -> Fault | None:
    """Among `nodes`, the fewest constant ones that fail with their results as outputs."""
    index = prober.subgraphs.index

    def alone(kept: Sequence[int]) -> Probe:
        read = {name for node in kept for name in index.reads[node]}
        return _probe(prober, kept, [name for node in kept for name in index.nodes[node].output if name not in read])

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


def _probe(prober: Prober, nodes: Sequence[int], outputs: Sequence[str]) -> Probe:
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
    return dataclasses.replace(case, model=Model.from_proto(proto))
