"""Made-up values for those in attributes, subgraphs, functions and sparse tensors, which reducing leaves alone."""

import dataclasses
from collections.abc import Callable, Collection

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array
from sdkdiff._core.search import apply_most
from sdkdiff._graph.model import Model
from sdkdiff._reduce import made_up
from sdkdiff._reduce.privacy import private_embedded


def with_stand_ins(case: Case, still_fails: Callable[[Case], bool]) -> tuple[Case, set[str]]:
    """The case with as many of them made up as the fault allows, and the names of the places that now are."""
    places = list(dict.fromkeys(item.name for item in private_embedded(case.model.proto)))
    best, left = case, places
    for recipe in (made_up.simple, made_up.seeded):

        def replace(names: list[str], recipe: made_up.Recipe = recipe) -> bool:
            nonlocal best
            candidate = _replaced(best, names, recipe)
            accepted = still_fails(candidate)
            best = candidate if accepted else best
            return accepted

        left = apply_most(left, replace)
    return best, set(places).difference(left)


def _replaced(case: Case, names: Collection[str], recipe: made_up.Recipe) -> Case:
    proto = case.model.copy()
    for item in private_embedded(proto):
        if item.name in names:
            item.put(_like(item.values, recipe))
    return dataclasses.replace(case, model=Model.from_proto(proto), expected=())


def _like(values: Array, recipe: made_up.Recipe) -> Array:
    if values.dtype.kind in "OUS":
        # Equal words stay equal and others stay apart, as the labels of classes must.
        numbers = {word: number for number, word in enumerate(dict.fromkeys(values.flat))}
        return np.array([f"s{numbers[word]}" for word in values.flat], object).reshape(values.shape)
    return (made_up.uniform if values.size == 1 else recipe)(values, np.random.default_rng(values.size))
