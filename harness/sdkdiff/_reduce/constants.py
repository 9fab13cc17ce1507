"""Passes that replace what does not depend on the inputs' values by initializers."""

import contextlib
from collections.abc import Collection

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.search import apply_most
from sdkdiff._graph.cut import describe
from sdkdiff._graph.edit import keep_only
from sdkdiff._graph.qdq_groups import QUANTISERS
from sdkdiff._graph.value_types import is_plain, special_values
from sdkdiff._graph.weights import to_array
from sdkdiff._reduce.draft import Draft, shape_of
from sdkdiff._reduce.nodes import all_equal
from sdkdiff._reduce.operands import shape_tensors
from sdkdiff._reduce.search import Search


def make_static(search: Search) -> None:
    """Before cutting, try once to fix every axis and fold every shape computation and Constant node."""
    index = search.best.model.index
    quantised = {name for node in index.nodes if node.op_type in QUANTISERS for name in node.output}
    after_quantisers = set(quantised)
    for node, names in zip(index.nodes, index.reads, strict=True):
        if after_quantisers.intersection(names):
            after_quantisers.update(node.output)
    foldable = [name for name in _foldable(search.best) if name not in after_quantisers]
    axes = _symbolic_axes(search.best)
    if foldable or axes:
        with contextlib.suppress(CaseError):
            draft = _folded(search, foldable)
            _fix_axes(draft, axes)
            search.attempt_graph(draft.finish())


def fold_constants(search: Search) -> None:
    def fold(tensors: list[str]) -> bool:
        with contextlib.suppress(CaseError):
            candidate = _folded(search, tensors).finish()
            smaller = len(candidate.model.index.nodes) < len(search.best.model.index.nodes)
            return smaller and search.attempt_graph(candidate)
        return False

    apply_most(_foldable(search.best), fold)


def fix_symbolic_axes(search: Search) -> None:
    def fix(axes: list[tuple[str, int]]) -> bool:
        draft = Draft(search.best)
        _fix_axes(draft, axes)
        return search.attempt(draft.finish())

    apply_most(_symbolic_axes(search.best), fix)


def constant_value(node: onnx.NodeProto) -> Array | None:
    """The value of a Constant node, unless it is sparse or text."""
    if node.op_type != "Constant" or len(node.attribute) != 1:
        return None
    (given,) = node.attribute
    if given.name == "value":
        return to_array(given.t)
    dtype = {"value_float": np.float32, "value_int": np.int64}.get(given.name.removesuffix("s"))
    return np.array(onnx.helper.get_attribute_value(given), dtype) if dtype else None


def _foldable(case: Case) -> list[str]:
    """The first output of each node whose outputs are constants or shapes."""
    index = case.model.index
    fixed = (index.constants | shape_tensors(index)).difference(case.model.output_names, special_values(case.model))
    return [node.output[0] for node in index.nodes if fixed.issuperset(node.output)]


def _folded(search: Search, tensors: Collection[str]) -> Draft:
    case, index = search.best, search.best.model.index
    chosen = {index.producer[name] for name in tensors if name in index.producer}
    needed = {
        name: constant_value(index.nodes[position])
        for position in sorted(chosen)
        for name in index.nodes[position].output
        if not chosen.issuperset(index.consumers.get(name, ()))
    }
    draft = Draft(case)
    values = {name: array for name, array in needed.items() if array is not None}
    if computed := [name for name in needed if name not in values]:
        samples = search.reference.activations(case.model, computed, (*case.inputs, *case.calibration))
        values.update({name: samples[0][name] for name in computed if all_equal([each[name] for each in samples])})
    folded = {index.producer[name] for name in needed} - {index.producer[name] for name in needed if name not in values}
    for name in needed:
        if index.producer[name] in folded:
            draft.set_constant(name, values[name])
    gone = {index.nodes[position].output[0] for position in folded}
    keep_only(draft.graph.node, lambda node: node.output[0] not in gone)
    return draft


def _symbolic_axes(case: Case) -> list[tuple[str, int]]:
    """Those on which the samples agree."""
    found = []
    for value in (value for value in case.model.index.inputs if is_plain(value.type)):
        seen = shape_of(describe(value.name, [sample[value.name] for sample in (*case.inputs, *case.calibration)]))
        sizes = enumerate(zip(shape_of(value) or (), seen or (), strict=False))
        found += [(value.name, axis) for axis, (declared, size) in sizes if declared is None and size is not None]
    return found


def _fix_axes(draft: Draft, axes: Collection[tuple[str, int]]) -> None:
    for value in draft.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if (value.name, axis) in axes:
                dim.dim_value = draft.inputs[0][value.name].shape[axis]
