"""Making inner tensors into outputs, to see what a toolchain computes on the way."""

import math
from collections.abc import Sequence

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Precision
from sdkdiff._graph.cut import describe
from sdkdiff._graph.model import Model
from sdkdiff._graph.topology import branch_by_branch
from sdkdiff._graph.value_types import special_values
from sdkdiff._verdict.subgraphs import Subgraphs

_MOST_BYTES_EXPOSED = 512 * 2**20
_TENSORS_SIZED = 16
"""A sample that is enough to estimate the size of all."""


def inner_tensors(model: Model) -> list[str]:
    """The plain tensors that nodes write and something reads, branch by branch."""
    index, outputs, special = model.index, model.output_names, special_values(model)
    written = (name for node in branch_by_branch(index) for name in index.nodes[node].output)
    return [name for name in written if (name in index.consumers or name in outputs) and name not in special]


def exposed_case(subgraphs: Subgraphs, precision: Precision) -> Case | None:
    """The case with its inner tensors as outputs. None if there are none, or the reference cannot give them."""
    model = subgraphs.case.model
    try:
        tensors = exposable(subgraphs, inner_tensors(model), precision)
        return subgraphs.subgraph(branch_by_branch(model.index), tensors) if tensors else None
    except CaseError:
        return None


def exposable(subgraphs: Subgraphs, tensors: Sequence[str], precision: Precision) -> list[str]:
    """Every one of `tensors`, or every so many if all would not fit in memory. Raises CaseError."""
    model = subgraphs.case.model
    tensors = [name for name in tensors if not (precision.is_fixed_point and _is_clipped_next(model, name))]
    if not tensors:
        return []
    sized = tensors[:: max(1, len(tensors) // _TENSORS_SIZED)] if len(tensors) > 4 * _TENSORS_SIZED else tensors
    subgraphs.fetch(sized)
    size = sum(array.nbytes for name in sized for array in subgraphs.all_values(name)) / len(sized)
    kept = {*tensors[:: max(1, math.ceil(size * len(tensors) / _MOST_BYTES_EXPOSED))], *model.output_names}
    return [name for name in tensors if name in kept]


def with_exposed(case: Case, tensors: Sequence[str], subgraphs: Subgraphs) -> Case:
    """With `tensors` as further outputs and nothing else changed, so that B compiles it as nearly as may be alike."""
    added = [name for name in dict.fromkeys(tensors) if name not in case.model.output_names]
    subgraphs.fetch(added)
    proto = case.model.copy()
    dynamic = any(dim.dim_value <= 0 for value in case.model.index.inputs for dim in value.type.tensor_type.shape.dim)
    for name in added:
        proto.graph.output.append(describe(name, subgraphs.all_values(name)))
        # Sizes that the model leaves open stay open: fixed, they would let the optimiser fold what it cannot.
        for dim in proto.graph.output[-1].type.tensor_type.shape.dim if dynamic else ():
            dim.Clear()
    return Case(case.name, Model.from_proto(proto), case.inputs, case.calibration, encodings=case.encodings)


def _is_clipped_next(model: Model, tensor: str) -> bool:
    """Quantisers give such a tensor the range of the Relu or Clip that reads it, so on its own it would look wrong."""
    readers = [model.index.nodes[node].op_type for node in model.index.consumers.get(tensor, ())]
    return readers in (["Relu"], ["Clip"]) and tensor not in model.output_names
