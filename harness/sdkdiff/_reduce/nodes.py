"""Passes that remove nodes, branches and outputs. What the others computed is fed in from the reference."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._check.discrepancy import Discrepancy, comparable, errors_agree
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.search import apply_most, halve, remove_chunks, trim
from sdkdiff._graph.cut import region_of
from sdkdiff._graph.edit import keep_only
from sdkdiff._graph.qdq_groups import QUANTISERS, with_quantisers
from sdkdiff._graph.topology import branch_by_branch
from sdkdiff._graph.value_types import special_values
from sdkdiff._reduce.draft import Draft, inferred_types, shape_of
from sdkdiff._reduce.operands import shape_tensors, structural_tensors
from sdkdiff._reduce.search import Failing, Search
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.subgraphs import Subgraphs

_FEW_NODES = 12


class _Cutter:
    """Nodes are known by their positions in `case`."""

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case = case
        self.index = case.model.index
        self._subgraphs = Subgraphs(case, reference)
        self._geometry = shape_tensors(self.index) | structural_tensors(self.index.graph)
        dynamic = any(None in (shape_of(value) or ()) for value in self.index.inputs)
        self._types = inferred_types(case.model.proto) if dynamic else {}

    def subgraph(self, nodes: Sequence[int]) -> Case | None:
        """None if the reference cannot give the tensors on its border."""
        region = region_of(self.index, nodes)
        if data_outputs := [name for name in region.outputs if name not in self._geometry]:
            region = region_of(self.index, nodes, data_outputs)
        if not region.outputs:
            return None
        try:
            draft = Draft(dataclasses.replace(self._subgraphs.subgraph_of(region), tolerances=self.case.tolerances))
        except CaseError:
            return None
        has_data = not self._geometry.issuperset(region.inputs)
        for value in draft.graph.input:
            arrays = [sample[value.name] for sample in (*draft.inputs, *draft.calibration)]
            if has_data and value.name in self._geometry and value.name in self.index.producer and all_equal(arrays):
                # As an input it would make the shapes dynamic, which accelerators refuse.
                draft.set_constant(value.name, arrays[0])
            elif value.name in self.index.producer:
                self._keep_symbolic_axes(value)
        return draft.finish()

    def values(self, tensors: Sequence[str]) -> dict[str, list[Array]]:
        """For each input sample. Raises CaseError."""
        self._subgraphs.fetch(tensors)
        return {name: self._subgraphs.values(name) for name in tensors}

    def _keep_symbolic_axes(self, value: onnx.ValueInfoProto) -> None:
        """Some faults need an axis whose size the compiler does not know."""
        dims = value.type.tensor_type.shape.dim
        inferred = self._types.get(value.name)
        if inferred is not None and len(shape_of(inferred) or ()) == len(dims):
            for axis, (dim, known) in enumerate(zip(dims, inferred.type.tensor_type.shape.dim, strict=True)):
                if known.dim_value <= 0:
                    dim.dim_param = known.dim_param or f"{value.name}_axis{axis}"


def cut_to_named_nodes(search: Search) -> None:
    """A network too noisy to judge whole was compared layer-wise, and that names the nodes, the worst first."""
    if labels := search.named_nodes:
        cutter = _Cutter(search.best, search.reference)
        for group in dict.fromkeys([labels[:1], labels] if search.layer_by_layer else [labels]):
            nodes = [position for position, label in enumerate(cutter.index.labels) if label in group]
            for kept in (nodes, with_quantisers(cutter.index, nodes)):
                if (subgraph := cutter.subgraph(kept)) and search.attempt_graph(subgraph):
                    return


def isolate(search: Search) -> None:
    """Find the stretch of the graph that holds the fault, in a number of checks that grows with the log of its size.

    A layer and the quantisers around it count as one here.
    """
    cutter = _Cutter(search.best, search.reference)
    order = branch_by_branch(cutter.index)
    layers = [position for position in order if cutter.index.nodes[position].op_type not in QUANTISERS] or order

    def fails(kept: list[int]) -> bool:
        return _keep(search, cutter, with_quantisers(cutter.index, kept))

    def wrong_branch(kept: list[int]) -> list[int]:
        # The output that is wrong points at its own branch, which saves searching the others.
        wrong = search.checked.verdict.output
        upstream = set(cutter.index.ancestors([wrong], stop_at=search.best.model.input_names))
        branch = [position for position in kept if position in upstream]
        worth_a_check = 0 < len(branch) <= len(kept) * 3 / 4
        return branch if worth_a_check and fails(branch) else kept

    layers = halve(layers, fails, wrong_branch)
    if len(layers) > _FEW_NODES:
        halve(trim(layers, fails, wrong_branch), fails, wrong_branch)


def cut_nodes(search: Search) -> None:
    """Remove nodes anywhere, turning what they computed into inputs."""
    cutter = _Cutter(search.best, search.reference)
    order = branch_by_branch(cutter.index)
    # Where a long path is needed whole, removing its nodes one by one would spend the budget on nothing.
    smallest = 1 if len(order) <= 2 * _FEW_NODES else len(order) // 8
    remove_chunks(order, lambda kept: _keep(search, cutter, kept), smallest)


def bypass_nodes(search: Search) -> None:
    """Wire a node's input to its readers, where a fault needs nodes that are far apart to be joined."""
    if len(search.best.model.index.live_nodes) < 3:
        return
    with contextlib.suppress(CaseError):
        sources = _bypasses(_Cutter(search.best, search.reference))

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
    def fails(kept: list[str]) -> bool:
        draft = Draft(search.best)
        keep_only(draft.graph.output, lambda value: value.name in kept)
        return search.attempt_graph(draft.finish())

    names = search.best.model.output_names
    wrong = search.checked.verdict.output
    if len(names) > 1 and not (wrong in names and fails([wrong])):
        remove_chunks(names, fails)


def _keep(search: Search, cutter: _Cutter, nodes: Sequence[int]) -> bool:
    subgraph, whole = cutter.subgraph(nodes), search.steps[-1]
    if subgraph is None or len(subgraph.model.index.nodes) >= len(whole.case.model.index.nodes):
        return False
    return search.attempt_graph(subgraph, lambda part: _explains(part, whole, search.reference))


def _bypasses(cutter: _Cutter) -> dict[str, int]:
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


def all_equal(arrays: Sequence[Array]) -> bool:
    return all(np.array_equal(array, arrays[0]) for array in arrays)


def _explains(part: Failing, whole: Failing, reference: Reference) -> bool:
    """Whether B's wrong outputs of a subgraph, carried on by the reference, resemble its error on the whole.

    True when that cannot be worked out.
    """
    inner = whole.case.model.index.producer.keys() - special_values(whole.case.model)
    names = [name for name in part.case.model.output_names if name in inner]
    wrong, right = part.checked.outcome.outputs, reference.outputs(part.case)
    pairs = {name: comparable(wrong, right, name) for name in names}
    if not pairs or not all(pairs.values()) or len(right) != len(whole.case.inputs):
        return True
    try:
        given = {name: [got for got, _ in pairs[name]] for name in names}
        predicted = Subgraphs(whole.case, reference).outputs_with(given)
    except CaseError:
        return True
    expected = reference.outputs(whole.case)
    name = whole.checked.verdict.output or whole.case.model.output_names[0]
    errors = (comparable(outputs, expected, name) for outputs in (predicted, whole.checked.outcome.outputs))
    return errors_agree(*(Discrepancy(pairs=tuple(pairs)) for pairs in errors))
