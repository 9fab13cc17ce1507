"""Keeping some nodes of a case, with what the others computed fed in from the reference."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._check.discrepancy import Discrepancy, comparable, errors_agree
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._graph.cut import describe, region_of
from sdkdiff._graph.model import Model
from sdkdiff._graph.value_types import special_values
from sdkdiff._reduce.draft import Draft, inferred_types, replace_all, shape_of
from sdkdiff._reduce.operands import shape_tensors, structural_tensors
from sdkdiff._reduce.search import Failing
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.slicing import Slicer


class Cutter:
    """Nodes are known by their positions in `case`."""

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case = case
        self.index = case.model.index
        self._reference = reference
        self._slicer = Slicer(case, reference)
        self._geometry = shape_tensors(self.index) | structural_tensors(self.index.graph)
        dynamic = any(None in (shape_of(value) or ()) for value in self.index.inputs)
        self._types = inferred_types(case.model.proto) if dynamic else {}

    def branch_order(self) -> list[int]:
        """The nodes that read data, in an order in which each branch lies in one stretch."""
        live, order, seen = set(self.index.live_nodes), [], set()
        pending = [(self.index.producer.get(value.name), False) for value in reversed(self.index.graph.output)]
        while pending:
            position, expanded = pending.pop()
            if expanded and position is not None:
                order.append(position)
            elif position is not None and position in live and position not in seen:
                seen.add(position)
                pending.append((position, True))
                pending.extend((self.index.producer.get(name), False) for name in reversed(self.index.reads[position]))
        return order

    def with_quantisers(self, nodes: Iterable[int]) -> list[int]:
        """The nodes with the DequantizeLinear before and the QuantizeLinear after each: toolchains fuse the three."""
        index, chosen = self.index, set(nodes)
        before = {index.producer.get(name) for position in chosen for name in index.reads[position]}
        after = {at for position in chosen for name in index.nodes[position].output for at in self._readers(name)}
        chosen.update(at for at in before if at is not None and index.nodes[at].op_type == "DequantizeLinear")
        chosen.update(at for at in after if index.nodes[at].op_type == "QuantizeLinear")
        return sorted(chosen)

    def subgraph(self, nodes: Sequence[int]) -> Case | None:
        """None if the reference cannot give the tensors on its border."""
        region = region_of(self.index, nodes)
        if data_outputs := [name for name in region.outputs if name not in self._geometry]:
            region = region_of(self.index, nodes, data_outputs)
        if not region.outputs:
            return None
        try:
            draft = Draft(dataclasses.replace(self._slicer.subgraph_of(region), tolerances=self.case.tolerances))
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
        self._slicer.fetch(tensors)
        return {name: self._slicer.values(name) for name in tensors}

    def _readers(self, tensor: str) -> list[int]:
        return self.index.consumers.get(tensor, [])

    def _keep_symbolic_axes(self, value: onnx.ValueInfoProto) -> None:
        """Some faults need an axis whose size the compiler does not know."""
        dims = value.type.tensor_type.shape.dim
        inferred = self._types.get(value.name)
        if inferred is not None and len(shape_of(inferred) or ()) == len(dims):
            for axis, (dim, known) in enumerate(zip(dims, inferred.type.tensor_type.shape.dim, strict=True)):
                if known.dim_value <= 0:
                    dim.dim_param = known.dim_param or f"{value.name}_axis{axis}"


def all_equal(arrays: Sequence[Array]) -> bool:
    return all(np.array_equal(array, arrays[0]) for array in arrays)


def explains(part: Failing, whole: Failing, reference: Reference) -> bool:
    """Whether B's wrong outputs of a subgraph, carried on by the reference, resemble its error on the whole.

    True when that cannot be worked out.
    """
    inner = whole.case.model.index.producer.keys() - special_values(whole.case.model)
    names = [name for name in part.case.model.output_names if name in inner]
    wrong, right = part.checked.outcome.outputs, reference.outputs(part.case)
    pairs = {name: comparable(wrong, right, name) for name in names}
    if not pairs or not all(pairs.values()) or len(right) != len(whole.case.inputs):
        return True
    given = [
        {name: pairs[name][number][0].astype(sample[name].dtype) for name in names}
        for number, sample in enumerate(right)
    ]
    try:
        predicted = reference.run(
            _taking(whole.case.model, {name: [sample[name] for sample in given] for name in names}),
            [{**sample, **extra} for sample, extra in zip(whole.case.inputs, given, strict=True)],
        )
    except CaseError:
        return True
    expected = reference.outputs(whole.case)
    name = whole.checked.verdict.output or whole.case.model.output_names[0]
    errors = (comparable(outputs, expected, name) for outputs in (predicted, whole.checked.outcome.outputs))
    return errors_agree(*(Discrepancy(pairs=tuple(pairs)) for pairs in errors))


def _taking(model: Model, tensors: dict[str, list[Array]]) -> Model:
    """The model with `tensors` as further inputs, in place of the values that it computes for them."""
    proto = model.copy()
    for node in proto.graph.node:
        node.output[:] = [f"{name}, as computed" if name in tensors else name for name in node.output]
    proto.graph.input.extend(describe(name, arrays) for name, arrays in tensors.items())
    replace_all(proto.graph.value_info, [])
    return Model.from_proto(proto)
