"""How large and deep a model is once its functions are written out, which is what every tool does with it."""

from collections.abc import Iterable
from typing import NamedTuple

import onnx

from sdkdiff._cases import limits
from sdkdiff._core.errors import CaseError
from sdkdiff._graph.index import subgraphs

_Name = tuple[str, str, str]


class _Size(NamedTuple):
    nodes: int
    calls: int
    graphs: int
    """Like `calls`, how deep they nest."""


def check_graph_size(proto: onnx.ModelProto, subject: object) -> None:
    """Each function is counted once, however often it is called. Raises CaseError."""
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    sizes: dict[_Name, _Size] = {}

    def of_function(name: _Name, calls: int, graphs: int) -> _Size:
        if name not in sizes:
            sizes[name] = of_nodes(functions[name].node, calls, graphs)
        return sizes[name]

    def of_nodes(nodes: Iterable[onnx.NodeProto], calls: int, graphs: int) -> _Size:
        """`calls` and `graphs` are those around the nodes."""
        _check(_Size(0, calls, graphs), subject)
        count = deepest_call = deepest_graph = 0
        for node in nodes:
            inner = [of_nodes(graph.node, calls, graphs + 1) for graph in subgraphs(node)]
            inner = [size._replace(graphs=size.graphs + 1) for size in inner]
            if (name := (node.domain, node.op_type, node.overload)) in functions:
                body = of_function(name, calls + 1, graphs)
                inner.append(body._replace(calls=body.calls + 1))
            count += 1
            for size in inner:
                count += size.nodes
                deepest_call, deepest_graph = max(deepest_call, size.calls), max(deepest_graph, size.graphs)
            _check(_Size(count, calls + deepest_call, graphs + deepest_graph), subject)
        return _Size(count, deepest_call, deepest_graph)

    of_nodes(proto.graph.node, 0, 0)


def too_many_nested_graphs(subject: object) -> CaseError:
    return CaseError(
        f"{subject}: has If, Loop or Scan nested deeper than the limit of {limits.NESTED_GRAPHS}. "
        "Export it with flatter control flow."
    )


def _check(size: _Size, subject: object) -> None:
    if size.nodes > limits.NODES:
        raise CaseError(
            f"{subject}: has more than the limit of {limits.NODES:,} nodes, counting a function's at each call. "
            "Export its loops as Loop or Scan, or test it in parts."
        )
    if size.calls > limits.NESTED_CALLS:
        raise CaseError(
            f"{subject}: has functions that call themselves, or that nest deeper than the limit of "
            f"{limits.NESTED_CALLS}. Export it with its functions inlined."
        )
    if size.graphs > limits.NESTED_GRAPHS:
        raise too_many_nested_graphs(subject)
