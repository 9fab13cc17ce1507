"""Passes that remove nodes, branches and outputs."""

import contextlib
from collections.abc import Sequence

from sdkdiff._core.errors import CaseError
from sdkdiff._graph.edit import keep_only
from sdkdiff._graph.qdq_groups import with_quantisers
from sdkdiff._graph.topology import branch_by_branch
from sdkdiff._reduce.cutting import Cutter, explains
from sdkdiff._reduce.draft import Draft
from sdkdiff._reduce.operands import QUANTISERS
from sdkdiff._reduce.search import Search
from sdkdiff._reduce.subsets import apply_most, halve, remove_chunks, trim

_FEW_NODES = 12


def cut_to_named_nodes(search: Search) -> None:
    """A network too noisy to judge whole was compared layer-wise, and that names the nodes, the worst first."""
    if labels := search.named_nodes:
        cutter = Cutter(search.best, search.reference)
        for group in dict.fromkeys([labels[:1], labels] if search.layer_by_layer else [labels]):
            nodes = [position for position, label in enumerate(cutter.index.labels) if label in group]
            for kept in (nodes, with_quantisers(cutter.index, nodes)):
                if (subgraph := cutter.subgraph(kept)) and search.attempt_graph(subgraph):
                    return


def isolate(search: Search) -> None:
    """Find the stretch of the graph that holds the fault, in a number of checks that grows with the log of its size.

    A layer and the quantisers around it count as one here.
    """
    cutter = Cutter(search.best, search.reference)
    order = branch_by_branch(cutter.index)
    layers = [position for position in order if cutter.index.nodes[position].op_type not in QUANTISERS] or order

    def test(kept: list[int]) -> list[int] | None:
        if not _keep(search, cutter, with_quantisers(cutter.index, kept)):
            return None
        # The output that is wrong points at its own branch, which saves searching the others.
        wrong = search.checked.verdict.output
        upstream = set(cutter.index.ancestors([wrong], stop_at=search.best.model.input_names))
        branch = [position for position in kept if position in upstream]
        worth_a_check = 0 < len(branch) <= len(kept) * 3 / 4
        return branch if worth_a_check and _keep(search, cutter, with_quantisers(cutter.index, branch)) else kept

    layers = halve(layers, test)
    if len(layers) > _FEW_NODES:
        halve(trim(layers, test), test)


def cut_nodes(search: Search) -> None:
    """Remove nodes anywhere, turning what they computed into inputs."""
    cutter = Cutter(search.best, search.reference)
    order = branch_by_branch(cutter.index)
    # Where a long path is needed whole, removing its nodes one by one would spend the budget on nothing.
    smallest = 1 if len(order) <= 2 * _FEW_NODES else len(order) // 8
    remove_chunks(order, lambda kept: kept if _keep(search, cutter, kept) else None, smallest)


def bypass_nodes(search: Search) -> None:
    """Wire a node's input to its readers, where a fault needs nodes that are far apart to be joined."""
    if len(search.best.model.index.live_nodes) < 3:
        return
    with contextlib.suppress(CaseError):
        sources = _bypasses(Cutter(search.best, search.reference))

        def bypass(tensors: list[str]) -> bool:
            draft = Draft(search.best)
            for tensor in tensors:
                node = next((node for node in draft.graph.node if node.output[0] == tensor), None)
                if node is not None:
                    draft.redirect(tensor, node.input[sources[tensor]])
            candidate = draft.finish()
            smaller = len(candidate.model.index.nodes) < len(search.best.model.index.nodes)
            return smaller and search.attempt_graph(candidate)

        apply_most(list(sources), bypass)


def drop_outputs(search: Search) -> None:
    def test(kept: list[str]) -> list[str] | None:
        draft = Draft(search.best)
        keep_only(draft.graph.output, lambda value: value.name in kept)
        return kept if search.attempt_graph(draft.finish()) else None

    names = search.best.model.output_names
    wrong = search.checked.verdict.output
    if len(names) > 1 and not (wrong in names and test([wrong])):
        remove_chunks(names, test)


def _keep(search: Search, cutter: Cutter, nodes: Sequence[int]) -> bool:
    subgraph, whole = cutter.subgraph(nodes), search.steps[-1]
    if subgraph is None or len(subgraph.model.index.nodes) >= len(whole.case.model.index.nodes):
        return False
    return search.attempt_graph(subgraph, lambda part: explains(part, whole, search.reference))


def _bypasses(cutter: Cutter) -> dict[str, int]:
    """For each tensor that could be replaced by an input of the node that makes it, that input's position."""
    index = cutter.index
    nodes = [index.nodes[position] for position in branch_by_branch(cutter.index)]
    names = [name for node in nodes for name in (*node.input, node.output[0]) if name and name not in index.constants]
    kinds = {name: (arrays[0].shape, arrays[0].dtype) for name, arrays in cutter.values(names).items()}
    found: dict[str, int] = {}
    for node in nodes:
        for position, name in enumerate(node.input):
            if name in kinds and kinds[name] == kinds.get(node.output[0]):
                found.setdefault(node.output[0], position)
    return found
