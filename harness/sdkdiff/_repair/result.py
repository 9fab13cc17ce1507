"""A repair that was proved, and its folder. From repair.json it can be done again to a retrained model."""

import json
import os
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from sdkdiff._cases.case import Case
from sdkdiff._cases.location import MODEL_FILE, TFLITE_FILE
from sdkdiff._cases.settings import CASE_FILE
from sdkdiff._cases.shapes import shapes_given
from sdkdiff._cases.write import case_files, model_files, write_files
from sdkdiff._check.checked import Checked
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._core.textfiles import Schema, check_format, read_text, validate
from sdkdiff._graph.index import GraphIndex
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.recovery.ranges import RANGE_REWRITES
from sdkdiff._repair.recovery.record import Recovery, Trail
from sdkdiff._repair.recovery.script import script_lines
from sdkdiff._repair.rewrite import applied, compatible
from sdkdiff._repair.rewrites import LIBRARY
from sdkdiff._toolchains.options import OptionValue
from sdkdiff._verdict.reference import Reference

REPAIR_FORMAT = 1
SUMMARY_FILE, ENCODINGS_FILE, SCRIPT_FILE = "repair.json", "model.encodings", "add_to_your_script.txt"
FILE_NAMES = (MODEL_FILE, TFLITE_FILE, ENCODINGS_FILE, CASE_FILE, SUMMARY_FILE, SCRIPT_FILE)
REWRITES = ChainMap(LIBRARY, RANGE_REWRITES)
_NO_REPAIR = {"rewrites": [], "nodes": [], "steps": [], "options": {}, "widened": [], "widened_work": 0.0}


class NodePlace(Schema):
    node: str
    operator: str
    number: int
    of: int
    """It is the `number`th of so many nodes of its operator, from 1. Another export may give them other names."""

    @classmethod
    def at(cls, index: GraphIndex, position: int) -> "NodePlace":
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


class RecipeStep(Schema):
    rewrite: str
    at: tuple[NodePlace, ...]


class Recipe(Schema):
    """The other keys of repair.json describe the search, and are not needed to repeat its result."""

    model_config = ConfigDict(extra="ignore")
    steps: tuple[RecipeStep, ...]
    options: dict[str, OptionValue] = {}
    options_of: str = ""


def read_recipe(path: Path) -> Recipe:
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is not JSON ({error}). Give the repair.json that `sdkdiff repair` wrote.") from error
    check_format(path, data.get("format") if isinstance(data, dict) else None, REPAIR_FORMAT)
    recipe = validate(Recipe, data, path)
    if not (recipe.steps or (recipe.options and recipe.options_of)):
        raise UsageError(f"{path}: holds no repair, since that search found none.")
    if unknown := [step.rewrite for step in recipe.steps if step.rewrite not in REWRITES]:
        raise UsageError(f"{path}: this release has no rewrite called {unknown[0]!r}. Correct it, or upgrade sdkdiff.")
    return recipe


def with_steps(case: Case, steps: Sequence[RecipeStep], reference: Reference) -> Case:
    """Raises UsageError unless every step applies at every one of its nodes."""
    for step in steps:
        graph, sites = ModelFacts(case, reference), []
        for place in step.at:
            if not (site := REWRITES[step.rewrite].at(graph, place.find(graph.index))):
                raise UsageError(f"the preconditions of {step.rewrite} do not hold at {place.node!r}")
            sites.append(site)
        if len(compatible(sites)) < len(sites):
            raise UsageError(f"two nodes of {step.rewrite} overlap")
        case = applied(case, sites)
    return case


def _nodes_of(index: GraphIndex, operator: str) -> list[int]:
    return [position for position, node in enumerate(index.nodes) if node.op_type == operator]


@dataclass(frozen=True)
class Repair:
    case: Case
    """The original's, with the new model and its encodings."""
    steps: tuple[RecipeStep, ...]
    nodes: tuple[str, ...]
    """Those at fault and those rewritten."""
    samples: int
    """On so many it equals the original in float."""
    checked: Checked | None
    """What B did with it. None if a recipe was applied with no toolchain named."""
    recovery: Recovery | None = None
    """If it is of lost accuracy."""

    @property
    def rewrites(self) -> list[str]:
        return list(dict.fromkeys(step.rewrite for step in self.steps))

    @property
    def script(self) -> list[str]:
        """What the user's own script needs, in the vendor's API."""
        return script_lines(self.checked, self.recovery.options) if self.checked and self.recovery else []

    @property
    def offloaded(self) -> float | None:
        """The share of the work, if B says where nodes ran."""
        return self.checked.offload.share if self.checked and self.checked.offload else None

    def to_data(self) -> dict[str, Any]:
        recovery, build = self.recovery, self.recovery and self.recovery.build
        return {
            "rewrites": self.rewrites,
            "nodes": self.nodes,
            "status": self.checked and self.checked.status,
            "offloaded": self.offloaded,
            "samples": self.samples,
            "steps": [step.model_dump() for step in self.steps],
            "options": dict(recovery.options) if recovery else {},
            "options_of": recovery.options_of if recovery else "",
            "widened": build.widened if build else [],
            "widened_work": build.widened_work if build else 0.0,
            **({"result": build.to_data()} if build else {}),
        }


def write_result(
    folder: Path,
    destination: Path,
    case: Case,
    oracle: Oracle | None,
    repair: Repair | None,
    trail: Trail | None = None,
) -> None:
    """The files are for `destination`. With no repair there is only the summary, which says so."""
    if repair:
        write_files(_case_files(repair.case, destination.resolve()), folder)
    if repair and repair.script:
        (folder / SCRIPT_FILE).write_text("\n".join(repair.script) + "\n")
    summary = {
        "format": REPAIR_FORMAT,
        "case": case.name,
        "a": oracle and oracle.a and oracle.a.name,
        "b": oracle and oracle.b.name,
        "emulated": bool(oracle and oracle.b.emulated),
        "runs": oracle.runs if oracle else 0,
        **(repair.to_data() if repair else _NO_REPAIR),
        **(trail.to_data() if trail and trail.builds else {}),
    }
    (folder / SUMMARY_FILE).write_text(json.dumps(summary, indent=1) + "\n")


def _case_files(case: Case, destination: Path) -> Iterator[tuple[str, bytes]]:
    """A case folder in which `compare` finds what the proof ran. The model keeps its dynamic axes."""
    shapes = shapes_given(case.model, case.dynamic_inputs)
    settings: dict[str, Any] = {"shapes": shapes} if shapes else {}
    case = replace(case, model=case.model.with_inputs(case.dynamic_inputs))
    if case.sample_settings:  # They can be gigabytes, so they stay where they are.
        for key, value in case.sample_settings.items():
            settings[key] = os.path.relpath(value, destination) if isinstance(value, Path) else value
        return model_files(replace(case, labels=None), settings)
    return case_files(replace(case, inputs=()) if case.made_up_inputs else case, extra_settings=settings)
