"""Which nodes B runs on another core than A does, and which of them drag the others along."""

from collections.abc import Mapping, Sequence

from sdkdiff._check.prober import Prober
from sdkdiff._check.settle import moved_nodes
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import NodePlacement
from sdkdiff._diagnose.location import Fault, Location
from sdkdiff._diagnose.patterns import Pattern
from sdkdiff._graph.index import GraphIndex, node_label, subgraphs


def locate_moves(prober: Prober, *, lost_only: bool) -> Location:
    """With `lost_only`, just the nodes that fell back to the host, which takes one run on each side."""
    seen, index = prober.oracle.seen, prober.subgraphs.index
    before, after = seen.a.placement if seen.a else {}, seen.b.placement
    labels = _lost(before, after) if lost_only else moved_nodes(before, after)
    owners = _owners(index)
    moved = {owners[label]: label for label in reversed(labels) if label in owners}
    blamed = sorted((lost_only and _lost_by_themselves(prober, sorted(moved))) or moved)
    faults = tuple(Fault((node,), _pattern(before[moved[node]], after[moved[node]])) for node in blamed)
    others = len(moved) - len(blamed)
    note = f"{others} more fell back with them, though B offloads each of those by itself as well as A does."
    return Location(faults, notes=(note,) * bool(others))


def _lost(before: Mapping[str, NodePlacement], after: Mapping[str, NodePlacement]) -> list[str]:
    return [label for label in moved_nodes(before, after) if not after[label].offloaded]


def _lost_by_themselves(prober: Prober, nodes: Sequence[int]) -> list[int]:
    """A node that an SDK refuses can split a partition, or take the whole of it to the host."""
    oracle = prober.oracle
    if len(nodes) < 2 or not oracle.control:
        return []
    try:
        apart = prober.subgraphs.apart([[node] for node in nodes])
    except CaseError:
        return []
    lost = _lost(oracle.run(oracle.control, apart).placement, oracle.run(oracle.b, apart).placement)
    return [node for node in nodes if prober.subgraphs.index.labels[node] in lost]


def _owners(index: GraphIndex) -> dict[str, int]:
    """By label, each node's position. One inside an If or a Loop has that of the outermost."""
    owners = {}
    for position, node in enumerate(index.nodes):
        pending = [node]
        while pending:
            inner = pending.pop()
            owners[node_label(inner)] = position
            pending.extend(nested for graph in subgraphs(inner) for nested in graph.node)
    return owners


def _pattern(before: NodePlacement, after: NodePlacement) -> Pattern:
    return Pattern("moved", f"moved from {before.core} to {after.core}{': ' * bool(after.reason)}{after.reason}")
