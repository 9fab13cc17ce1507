"""From the kernels that a runtime reports to the nodes of the user's model."""

import re
import zlib
from typing import Any, Dict, Iterable, List, Optional, Tuple

Node = Dict[str, Any]
Place = Tuple[str, str]

# What onnxruntime's graph rewrites and tf2onnx add to the name of a node, or of its output, when they replace it.
_AFFIXES = re.compile(r"^fused |(_token_\d+|_nchwc|_nhwc|_bn|_quant|_prequant|_kernel_time|/\w+Fusion/?)+$")
_SHORTENED_TO = 40
_BORDER_OPS = ("QuantizeLinear", "DequantizeLinear")


def short_name(tensor: str) -> str:
    """What stands for a name that is too long for an SDK."""
    return "{}_{:08x}".format(tensor[:_SHORTENED_TO], zlib.crc32(tensor.encode("utf-8", "replace")))


def place_nodes(
    nodes: List[Node], kernels: Iterable[Tuple[str, str]], unnamed: Optional[str] = None
) -> Dict[str, Place]:
    """By node label, the core of each node that is not constant. `kernels` are (name, core) pairs.

    A node that no kernel is named after was merged into another and takes its neighbour's core, unless `unnamed` is
    given: the core of a compiled subgraph whose nodes the runtime does not list.
    """
    live = [node for node in nodes if not node["constant"]]
    cores = _named_cores(live, kernels)
    places = {name: (core, "") for name, core in cores.items()}
    if unnamed:
        places.update({node["name"]: (unnamed, "") for node in live if node["name"] not in cores})
    # Q and DQ nodes are copied, moved and dropped freely, so they say little about the operator next to them.
    _inherit([node for node in live if node["op_type"] not in _BORDER_OPS or node["name"] not in cores], places)
    _inherit(live, places)
    return {node["label"]: places[node["name"]] for node in live if node["name"] in places}


def _named_cores(nodes: List[Node], kernels: Iterable[Tuple[str, str]]) -> Dict[str, str]:
    known = {tensor: node["name"] for node in nodes for tensor in node["outputs"]}
    known.update({short_name(tensor): name for tensor, name in known.items() if len(tensor) > _SHORTENED_TO})
    known.update((node["name"], node["name"]) for node in nodes)
    exact, derived = {}, {}
    for name, core in kernels:
        if name in known:
            exact[known[name]] = core
        elif _AFFIXES.sub("", name) in known:
            derived[known[_AFFIXES.sub("", name)]] = core
    return {**derived, **exact}


def _inherit(nodes: List[Node], places: Dict[str, Place]) -> None:
    for ordered, towards, away in ((nodes, "inputs", "outputs"), (nodes[::-1], "outputs", "inputs")):
        core_at: Dict[str, str] = {}
        for node in ordered:
            neighbours = [core_at[tensor] for tensor in node[towards] if tensor in core_at]
            if neighbours and node["name"] not in places:
                places[node["name"]] = (neighbours[0], "merged into its neighbour")
            if node["name"] in places:
                core_at.update((tensor, places[node["name"]][0]) for tensor in node[away])
