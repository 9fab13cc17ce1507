"""Keeping some nodes of a case, with what the others computed fed in from the reference."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._check.discrepancy import Discrepancy, comparable, errors_agree
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._graph.cut import region_of
from sdkdiff._graph.value_types import special_values
from sdkdiff._reduce.draft import Draft, inferred_types, shape_of
from sdkdiff._reduce.operands import shape_tensors, structural_tensors
from sdkdiff._reduce.search import Failing
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.subgraphs import Subgraphs


class Cutter:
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
    try:
        given = {name: [got for got, _ in pairs[name]] for name in names}
        predicted = Subgraphs(whole.case, reference).outputs_with(given)
    except CaseError:
        return True
    expected = reference.outputs(whole.case)
    name = whole.checked.verdict.output or whole.case.model.output_names[0]
    errors = (comparable(outputs, expected, name) for outputs in (predicted, whole.checked.outcome.outputs))
    return errors_agree(*(Discrepancy(pairs=tuple(pairs)) for pairs in errors))
