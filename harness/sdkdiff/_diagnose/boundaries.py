"""Telling a fault on a partition boundary from a fault in a node.

Cutting a layer out puts it on a boundary. So a fault in converting inputs or outputs follows the cut, and shows in
whichever layer is cut out, even one that is right where it stands.
"""

from collections.abc import Sequence

from sdkdiff._check.prober import Prober
from sdkdiff._diagnose.layers import LayerError
from sdkdiff._diagnose.location import Border, Fault, faults_in_place
from sdkdiff._diagnose.patterns import pattern_in
from sdkdiff._graph import topology

_CONTROLS = 3
"""Of different operators, so that no one faulty kernel fails them all."""
_MANY_LAYERS = 6
"""Fewer could all be wrong because each of two kernels is."""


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
