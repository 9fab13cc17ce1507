"""What a run says about itself: placement, facts and precisions. No erratum shows in it."""

from collections.abc import Iterable
from typing import Any

from sdkdiff._core.numerics import Precision
from sdkdiff._emulator.engine import Network


def placement(network: Network) -> dict[str, tuple[str, str]]:
    """Nodes that were folded into constants run nowhere, and have no entry."""
    target = network.target
    found: dict[str, tuple[str, str]] = {}
    for layer in network.layers:
        for node in layer.nodes:
            merged = "" if node is layer.head else f"merged into {layer.head.label}"
            found.setdefault(
                node.label, (target.host, layer.on_host) if layer.on_host else (target.accelerator, merged)
            )
    return {label: place for label, place in found.items() if label in network.graph.written_as}


def offloaded_nodes(network: Network) -> list[dict[str, Any]]:
    """In the form of `job.nodes`, as far as advisories read it."""
    return [
        {"op_type": node.op, "inputs": node.inputs, "outputs": node.outputs, "attributes": node.attributes}
        for layer in network.layers
        if not layer.on_host
        for node in layer.nodes
    ]


def facts(network: Network) -> list[str]:
    graph, target = network.graph, network.target
    offloaded = [layer for layer in network.layers if not layer.on_host]
    read = {name for layer in offloaded for name in layer.inputs if name not in graph.constants}
    written = {name for layer in offloaded for name in layer.outputs}
    from_user = {name for name in read if not graph.producer(name)}
    host, accelerator = target.host, target.accelerator
    article = "an" if accelerator == "NPU" else "a"
    holds = {
        f"{host}-side input conversion": target.host_converts_inputs and bool(from_user),
        f"{host} node feeds {article} {accelerator} subgraph": bool(read - written - from_user),
        f"{host}-side output conversion": target.host_converts_outputs and not written.isdisjoint(graph.outputs),
    }
    return [fact for fact, true in holds.items() if true]


def precision_of(weight_bits: int, bits: int) -> Precision:
    """Wide weights do not make a narrow result any finer."""
    if bits < 16:
        return Precision.INT8
    return Precision.INT16 if weight_bits >= 16 else Precision.W8A16


def node_precisions(network: Network, labels: Iterable[str], usual: Precision) -> dict[str, str]:
    """Of the nodes in `labels`, those not computed at the `usual` precision."""
    found = dict.fromkeys(labels, Precision.FLOAT32)
    for layer, bits in network.output_bits.items():
        found.update(dict.fromkeys((node.label for node in layer.nodes), precision_of(layer.weight_bits, bits)))
    return {label: precision.value for label, precision in found.items() if precision is not usual}
