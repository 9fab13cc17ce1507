"""Passes that open up If, Loop, Scan and local functions, so that the other passes reach what is inside."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, inliner

from sdkdiff._cases.case import Case
from sdkdiff._graph.edit import all_graphs, all_nodes, attribute, keep_only
from sdkdiff._graph.index import subgraphs
from sdkdiff._graph.weights import to_array
from sdkdiff._reduce.constants import constant_value
from sdkdiff._reduce.draft import Draft
from sdkdiff._reduce.search import Search

_FIRST_OPSET_WITH_AXES_INPUT = 13


def open_subgraphs(search: Search) -> None:
    """Replace each node that has subgraphs by one branch or one turn of its body; else simplify inside them."""
    while any(search.attempt_graph(candidate) for candidate in _simpler(search.best)):
        pass


def _simpler(case: Case) -> Iterator[Case]:
    if case.model.functions:
        draft = Draft(case)
        inlined = inliner.inline_local_functions(draft.proto)
        draft.set_nodes(inlined.graph.node)
        if not inlined.functions:
            known = {entry.domain for entry in draft.proto.opset_import}
            draft.proto.opset_import.extend(entry for entry in inlined.opset_import if entry.domain not in known)
            yield draft.finish()
    for position, node in enumerate(case.model.index.nodes):
        for number, _ in enumerate(subgraphs(node)):
            yield _inlined(case, position, number)
    inner = list(all_graphs(case.model.index.graph))[1:]
    if any(graph.initializer or any(constant_value(node) is not None for node in graph.node) for graph in inner):
        yield _hoisted(case)
    for number, graph in enumerate(inner, 1):
        for position, node in enumerate(graph.node):
            if node.input and node.op_type != "Identity":
                yield _skipped(case, number, position)


def _inlined(case: Case, position: int, number: int) -> Case:
    draft = Draft(case)
    nodes = list(draft.graph.node)
    node = nodes[position]
    body = list(subgraphs(node))[number]
    for tensor in body.initializer:
        draft.set_constant(tensor.name, to_array(tensor))
    before, results, stacked_from = _bind_body(draft, node, body)
    after = [
        _with_new_axis(draft, result, output, case.onnx.opset) if at >= stacked_from else _identity(result, output)
        for at, (result, output) in enumerate(zip(results, node.output, strict=False))
        if output
    ]
    draft.set_nodes([*nodes[:position], *before, *body.node, *after, *nodes[position + 1 :]])
    return draft.finish()


def _bind_body(
    draft: Draft, node: onnx.NodeProto, body: onnx.GraphProto
) -> tuple[list[onnx.NodeProto], Sequence[str], int]:
    """The nodes that feed the body's first turn, its results, and how many of those are not stacked over turns."""
    formal, results = [value.name for value in body.input], [value.name for value in body.output]
    if node.op_type == "Loop":
        draft.set_constant(formal[0], np.array(0, np.int64))
        draft.set_constant(formal[1], np.array(True))
        return list(map(_identity, node.input[2:], formal[2:])), results[1:], len(formal) - 2
    if node.op_type == "Scan":
        states = len(formal) - attribute(node, "num_scan_inputs", 0)
        draft.set_constant(first := f"{node.output[0]}_first", np.array(0, np.int64))
        pairs = zip(node.input[states:], formal[states:], strict=False)
        slices = [helper.make_node("Gather", [given, first], [name]) for given, name in pairs]
        return [*map(_identity, node.input[:states], formal), *slices], results, states
    return [], results, len(results)


def _identity(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])


def _with_new_axis(draft: Draft, source: str, target: str, opset: int) -> onnx.NodeProto:
    if opset < _FIRST_OPSET_WITH_AXES_INPUT:
        return helper.make_node("Unsqueeze", [source], [target], axes=[0])
    draft.set_constant(f"{target}_axes", np.array([0], np.int64))
    return helper.make_node("Unsqueeze", [source, f"{target}_axes"], [target])


def _hoisted(case: Case) -> Case:
    """The constants of subgraphs move to the top, where they can be shrunk and replaced."""
    draft = Draft(case)
    for number, graph in enumerate(list(all_graphs(draft.graph))[1:]):
        values = {tensor.name: to_array(tensor) for tensor in graph.initializer}
        values.update({node.output[0]: array for node in graph.node if (array := constant_value(node)) is not None})
        # Two branches may each have a constant of one name.
        moved = {name: f"{name}_{number}" for name in values}
        del graph.initializer[:]
        keep_only(graph.node, lambda node, moved=moved: node.output[0] not in moved)  # type: ignore[misc]
        for node in all_nodes(graph):
            node.input[:] = [moved.get(name, name) for name in node.input]
        graph.node.extend(_identity(moved[value.name], value.name) for value in graph.output if value.name in moved)
        for name, array in values.items():
            draft.set_constant(moved[name], array)
    return draft.finish()


def _skipped(case: Case, number: int, position: int) -> Case:
    """One node of a subgraph passes on its first input."""
    draft = Draft(case)
    graph = list(all_graphs(draft.graph))[number]
    node = graph.node[position]
    source, target = node.input[0], node.output[0]
    if any(value.name == target for value in graph.output):
        node.CopyFrom(_identity(source, target))
    else:
        del graph.node[position]
        for reader in all_nodes(graph):
            reader.input[:] = [source if name == target else name for name in reader.input]
    return draft.finish()
