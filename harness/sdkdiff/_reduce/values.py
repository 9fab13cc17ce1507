"""The pass that replaces weights and inputs by made-up values, and finding what is left of the user's."""

import dataclasses
import itertools
from collections.abc import Collection

import numpy as np
import onnx
from onnx import numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array
from sdkdiff._reduce import made_up
from sdkdiff._reduce.draft import Draft
from sdkdiff._reduce.operands import all_graphs, all_nodes, structural_tensors
from sdkdiff._reduce.search import Search
from sdkdiff._reduce.subsets import apply_most

# In the order of preference. Each has a seed of its own, so a repeat is another throw of the dice.
_RECIPES: tuple[made_up.Recipe, ...] = (made_up.simple, made_up.seeded, made_up.seeded, made_up.seeded, made_up.uniform)
_RECIPES_TRIED_ON_ALL = 2
_MOST_LISTED_FLOATS = 8


def replace_values(search: Search) -> None:
    def replace(names: list[str], attempt: int) -> bool:
        candidate = _replaced(search.best, names, attempt)
        return search.attempt(candidate, replaced=names)

    names = [name for name in _data_tensors(search.best) if name in search.real]
    names = [name for name in names if not _is_plain_scalar(search.best, name)]
    if not names or any(replace(names, attempt) for attempt in range(_RECIPES_TRIED_ON_ALL)):
        return
    stubborn = apply_most(names, lambda some: replace(some, 1))
    for attempt in range(len(_RECIPES)):
        stubborn = apply_most(stubborn, lambda some, attempt=attempt: replace(some, attempt))  # type: ignore[misc]


def round_encodings(search: Search) -> None:
    """Encodings were measured on the user's data."""
    draft = Draft(search.best)
    for name, encoding in draft.encodings.items():
        if encoding.scales:
            scale = float(made_up.uniform(np.array(encoding.scales), np.random.default_rng(0))[0])
            zero_points = encoding.zero_points[:1] * len(encoding.zero_points)
            draft.encodings[name] = dataclasses.replace(
                encoding, scales=(scale,) * len(encoding.scales), zero_points=zero_points
            )
    if draft.encodings != search.best.encodings:
        search.attempt(draft.finish())


def private_values(case: Case, real: Collection[str]) -> list[str]:
    """The tensors, and the nodes with values in their attributes, that still hold something of the user's."""
    graph = case.model.proto.graph
    found = [name for name in _data_tensors(case) if name in real and not all(map(made_up.is_plain, _held(case, name)))]
    structural = structural_tensors(graph)
    for inner in all_graphs(graph):
        found += [sparse.values.name for sparse in inner.sparse_initializer]
        hidden = [tensor for tensor in inner.initializer if inner is not graph and tensor.name not in structural]
        found += [tensor.name for tensor in hidden if not made_up.is_plain(numpy_helper.to_array(tensor))]
    functions = [node for function in case.model.proto.functions for node in function.node]
    for node in (*all_nodes(graph), *functions):
        if node.output[0] not in structural and any(_holds_values(node, item) for item in node.attribute):
            found.append(node.output[0])
    for name, encoding in case.encodings.items():
        if not made_up.is_plain(np.array(encoding.scales)):
            found.append(f"the encoding of {name}")
    return found


def _holds_values(node: onnx.NodeProto, item: onnx.AttributeProto) -> bool:
    if item.HasField("t"):
        return not made_up.is_plain(numpy_helper.to_array(item.t))
    if item.tensors or item.HasField("sparse_tensor") or item.sparse_tensors:
        return True
    if node.op_type == "Constant" or node.domain == "ai.onnx.ml":
        numbers = [*item.floats, *[item.f] * item.HasField("f")]
        text = item.strings or (node.op_type == "Constant" and item.s)
        return bool(text) or len(set(item.ints)) > 1 or not made_up.is_plain(np.array(numbers, np.float32))
    return len(item.floats) > _MOST_LISTED_FLOATS or (bool(item.strings) and item.name != "activations")


def _data_tensors(case: Case) -> list[str]:
    structural = structural_tensors(case.model.proto.graph)
    return [name for name in (*case.model.input_names, *case.model.index.initializers) if name not in structural]


def _held(case: Case, name: str) -> list[Array]:
    if name in case.model.index.initializers:
        return [numpy_helper.to_array(case.model.index.initializers[name])]
    return [sample[name] for sample in (*case.inputs, *case.calibration)]


def _is_plain_scalar(case: Case, name: str) -> bool:
    """Or one round number repeated that means something to its reader, such as the zero points of all channels."""
    return all(made_up.is_plain(array) and (array.size <= 1 or array.dtype.kind != "f") for array in _held(case, name))


def _replaced(case: Case, names: Collection[str], attempt: int) -> Case:
    draft = Draft(case)
    for position, name in enumerate(_data_tensors(case)):
        seeds = itertools.count()

        def make(array: Array, position: int = position, seeds: "itertools.count[int]" = seeds) -> Array:
            return _recipe(array, attempt)(array, np.random.default_rng([attempt, position, next(seeds)]))

        if name in names:
            draft.edit(name, make)
    return draft.finish()


def _recipe(array: Array, attempt: int) -> made_up.Recipe:
    if array.dtype.kind in "OUS":
        return made_up.placeholders
    if array.size == 1:
        return made_up.uniform if attempt else made_up.power_of_two
    return _RECIPES[attempt]
