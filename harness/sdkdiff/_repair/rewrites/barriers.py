"""Breaking a fusion with nodes that change no value. Optimisers remove Identity, and a Mul by 1, before they fuse."""

from collections.abc import Callable

import onnx

from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite


@rewrite("barrier-max", separates=True)
def barrier_max(site: Site) -> list[str]:
    """Max(x, x) goes before the node."""
    return _behind(site, "f" if site.graph.opset < 12 else "fiu", lambda x: site.add("Max", x, x, like=x))


@rewrite("barrier-concat", separates=True)
def barrier_concat(site: Site) -> list[str]:
    """A Concat of one tensor goes before the node."""

    def concat(x: str) -> str:
        require(site.shape(x))
        return site.add("Concat", x, like=x, axis=0)

    return _behind(site, "fiub", concat)


@rewrite("barrier-negate", separates=True)
def barrier_negate(site: Site) -> list[str]:
    """Two Negs go before the node."""
    return _behind(site, "f", lambda x: site.add("Neg", site.add("Neg", x), like=x))


@rewrite("barrier-all-round", price=Price.ARITHMETIC)
def barrier_all_round(site: Site) -> list[str]:
    """Max(x, x) goes on every float activation that the node reads or writes, at the model's edge too."""
    node, graph = site.node, site.graph

    def is_guarded(name: str) -> bool:
        dtype = graph.dtype(name)
        return dtype is not None and dtype.kind == "f" and name not in graph.index.constants

    outputs = list(filter(None, node.output))
    require(any(map(is_guarded, (*node.input, *outputs))))
    guards = {name: site.add("Max", name, name, like=name) for name in dict.fromkeys(node.input) if is_guarded(name)}
    results = site.again_with_all_outputs(*(guards.get(name, name) for name in node.input))
    return [site.add("Max", new, new) if is_guarded(old) else new for new, old in zip(results, outputs, strict=True)]


def _behind(site: Site, kinds: str, barrier: Callable[[str], str]) -> list[str]:
    """It goes on the first input that another node computes, an activation if there is one."""
    graph = site.graph
    computed = [name for name in site.node.input if (node := graph.producer(name)) and node.op_type != "Constant"]
    x = known(min(computed, key=lambda name: name in graph.index.constants, default=None))
    require(site.dtype(x).kind in kinds)
    guarded, copy = barrier(x), onnx.NodeProto()
    copy.CopyFrom(site.node)
    copy.input[:] = [guarded if name == x else name for name in copy.input]
    site.nodes.append(copy)
    return [name for name in copy.output if name]
