"""Replacing weights, inputs and the other values of a case by made-up ones."""

import dataclasses
import functools
from collections.abc import Callable, Collection

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import Array
from sdkdiff._core.search import apply_most
from sdkdiff._graph.tflite.tensors import is_scale
from sdkdiff._reduce import made_up
from sdkdiff._reduce.draft import Draft
from sdkdiff._reduce.privacy import data_tensors, held, is_commonplace, private_embedded
from sdkdiff._reduce.search import Search

# In the order of preference. Each has a seed of its own, so a repeat is another throw of the dice.
_RECIPES: tuple[made_up.Recipe, ...] = (made_up.simple, made_up.seeded, made_up.seeded, made_up.seeded, made_up.uniform)
_RECIPES_TRIED_ON_ALL = 2


def replace_values(search: Search) -> None:
    def replace(names: list[str], attempt: int) -> bool:
        candidate, changed = _replaced(search.best, names, attempt)
        return search.attempt(candidate, replaced=changed)

    names = [name for name in data_tensors(search.best) if name in search.real]
    names = [name for name in names if not _is_plain_scalar(search.best, name)]
    if not names or any(replace(names, attempt) for attempt in range(_RECIPES_TRIED_ON_ALL)):
        return
    stubborn = apply_most(names, lambda some: replace(some, 1))
    for attempt in range(len(_RECIPES)):
        stubborn = apply_most(stubborn, functools.partial(replace, attempt=attempt))


def with_made_up_values(case: Case) -> Case:
    """All at once, with no search: for a fault that is unlikely to depend on them."""
    return _replaced(case, [name for name in data_tensors(case) if not _is_plain_scalar(case, name)], 0)[0]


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


def round_scales(search: Search) -> None:
    """Those of a `.tflite` model come from the user's data. All go at once, so that the equal ones stay equal."""
    draft = Draft(search.best)
    listed = (each for node in draft.graph.node for each in node.attribute if is_scale(node, each.name))
    for attribute in (each for each in listed if not is_commonplace(np.array(each.floats, np.float32))):
        attribute.floats[:] = made_up.uniform(np.array(attribute.floats, np.float32), np.random.default_rng(0))
    if draft.graph != search.best.model.index.graph:
        search.attempt(draft.finish())


def _is_plain_scalar(case: Case, name: str) -> bool:
    """Or one round number repeated that means something to its reader, such as the zero points of all channels."""
    return all(is_commonplace(array) and (array.size <= 1 or array.dtype.kind != "f") for array in held(case, name))


def _replaced(case: Case, names: Collection[str], attempt: int) -> tuple[Case, set[str]]:
    """The candidate, and the tensors in it that changed."""
    draft = Draft(case)
    seeds: dict[str, int] = {}

    def made_up_like(array: Array) -> Array:
        # Equal tensors stay equal, as the scales of a QuantizeLinear and its DequantizeLinear must.
        seed = seeds.setdefault(digest(array), len(seeds))
        return _recipe(array, attempt)(array, np.random.default_rng([attempt, seed]))

    for name in names:
        draft.edit(name, made_up_like)
    changed = set(names)
    for bias, factors in _bias_scales(case).items():
        if changed.intersection((bias, *factors)):
            first, second, old = (np.asarray(draft.constant(name)) for name in (*factors, bias))
            draft.set_constant(bias, np.resize(first * second, old.shape).astype(old.dtype))
            (changed.add if changed.intersection(factors) else changed.discard)(bias)
    return draft.finish(), changed


def _bias_scales(case: Case) -> dict[str, tuple[str, str]]:
    """The scales of quantised biases that are the product of the input's and the weights', which kernels rely on."""
    index, found = case.model.index, {}
    for node in index.nodes:
        sources = [index.nodes[index.producer[name]] for name in node.input if name in index.producer]
        scales = [source.input[1] for source in sources if source.op_type == "DequantizeLinear"]
        if len(scales) == len(node.input) == 3 and all(name in index.initializers for name in scales):
            first, second, bias = (held(case, name)[0].ravel() for name in scales)
            fitting = first.size == 1 and second.size in (1, bias.size)
            if fitting and scales[2] not in scales[:2] and np.allclose(first * second, bias, rtol=1e-3, atol=0):
                found[scales[2]] = (scales[0], scales[1])
    return found


def _recipe(array: Array, attempt: int) -> made_up.Recipe:
    if array.dtype.kind in "OUS":
        return made_up.placeholders
    if array.size == 1:
        return made_up.uniform if attempt else made_up.power_of_two
    return _RECIPES[attempt]


def with_stand_ins(case: Case, still_fails: Callable[[Case], bool]) -> tuple[Case, set[str]]:
    """For the values in attributes, subgraphs, functions and sparse tensors, which the passes leave alone.

    Returns the case with as many of them made up as the fault allows, and the names of the places that now are.
    """
    places = list(dict.fromkeys(item.name for item in private_embedded(case.model.proto)))
    best, left = case, places
    for recipe in (made_up.simple, made_up.seeded):

        def replace(names: list[str], recipe: made_up.Recipe = recipe) -> bool:
            nonlocal best
            candidate = _with_embedded_replaced(best, names, recipe)
            accepted = still_fails(candidate)
            best = candidate if accepted else best
            return accepted

        left = apply_most(left, replace)
    return best, set(places).difference(left)


def _with_embedded_replaced(case: Case, names: Collection[str], recipe: made_up.Recipe) -> Case:
    proto = case.model.copy()
    for item in private_embedded(proto):
        if item.name in names:
            item.put(_like(item.values, recipe))
    return dataclasses.replace(case, model=case.model.edited(proto), expected=())


def _like(values: Array, recipe: made_up.Recipe) -> Array:
    if values.dtype.kind in "OUS":
        # Equal words stay equal and others stay apart, as the labels of classes must.
        numbers = {word: number for number, word in enumerate(dict.fromkeys(values.flat))}
        return np.array([f"s{numbers[word]}" for word in values.flat], object).reshape(values.shape)
    return (made_up.uniform if values.size == 1 else recipe)(values, np.random.default_rng(values.size))
