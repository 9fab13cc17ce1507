"""repair.json: what was done to a model, in a form that can be done again to a retrained one."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import ConfigDict

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import UsageError
from sdkdiff._core.textfiles import Schema, check_format, read_text, validate
from sdkdiff._graph.index import GraphIndex
from sdkdiff._repair.graph import Graph
from sdkdiff._repair.rewrite import applied, compatible
from sdkdiff._repair.rewrites import LIBRARY
from sdkdiff._verdict.reference import Reference

REPAIR_FORMAT = 1


class Place(Schema):
    node: str
    operator: str
    number: int
    of: int
    """It is the `number`th of so many nodes of its operator, from 1. Another export may give them other names."""

    @classmethod
    def at(cls, index: GraphIndex, position: int) -> "Place":
        operator = index.nodes[position].op_type
        alike = _nodes_of(index, operator)
        return cls(node=index.labels[position], operator=operator, number=alike.index(position) + 1, of=len(alike))

    def find(self, index: GraphIndex) -> int:
        alike = _nodes_of(index, self.operator)
        named = [position for position in alike if index.labels[position] == self.node]
        if len(named) == 1:
            return named[0]
        if len(alike) != self.of or not 0 < self.number <= self.of:
            raise UsageError(
                f"the model has no single {self.operator} called {self.node!r}, and has {len(alike)} such nodes "
                f"where the repaired one had {self.of}"
            )
        return alike[self.number - 1]


class Step(Schema):
    rewrite: str
    at: tuple[Place, ...]


class Recipe(Schema):
    """The other keys of repair.json describe the search, and are not needed to repeat its result."""

    model_config = ConfigDict(extra="ignore")
    steps: tuple[Step, ...]


def read_steps(path: Path) -> tuple[Step, ...]:
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is not JSON ({error}). Give the repair.json that `sdkdiff repair` wrote.") from error
    check_format(path, data.get("format") if isinstance(data, dict) else None, REPAIR_FORMAT)
    steps = validate(Recipe, data, path).steps
    if not steps:
        raise UsageError(f"{path}: holds no repair, since that search found none.")
    if unknown := [step.rewrite for step in steps if step.rewrite not in LIBRARY]:
        raise UsageError(f"{path}: this release has no rewrite called {unknown[0]!r}. Correct it, or upgrade sdkdiff.")
    return steps


def with_steps(case: Case, steps: Sequence[Step], reference: Reference) -> Case:
    """Raises UsageError unless every step applies at every one of its nodes."""
    for step in steps:
        graph, sites = Graph(case, reference), []
        for place in step.at:
            if not (site := LIBRARY[step.rewrite].at(graph, place.find(graph.index))):
                raise UsageError(f"the preconditions of {step.rewrite} do not hold at {place.node!r}")
            sites.append(site)
        if len(compatible(sites)) < len(sites):
            raise UsageError(f"two nodes of {step.rewrite} overlap")
        case = applied(case, sites)
    return case


def _nodes_of(index: GraphIndex, operator: str) -> list[int]:
    return [position for position, node in enumerate(index.nodes) if node.op_type == operator]
