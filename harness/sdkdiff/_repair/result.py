"""A repair that was proved, and the folder that holds it."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._cases.location import MODEL_FILE
from sdkdiff._cases.settings import CASE_FILE
from sdkdiff._cases.shapes import shapes_given, with_dynamic_inputs
from sdkdiff._cases.write import case_files, model_files, write_files
from sdkdiff._check.checked import Checked
from sdkdiff._check.oracle import Oracle
from sdkdiff._repair.recipe import REPAIR_FORMAT, Step

SUMMARY_FILE, ENCODINGS_FILE = "repair.json", "model.encodings"
FILE_NAMES = (MODEL_FILE, ENCODINGS_FILE, CASE_FILE, SUMMARY_FILE)


@dataclass(frozen=True)
class Repair:
    case: Case
    """The original's, with the new model and its encodings."""
    steps: tuple[Step, ...]
    nodes: tuple[str, ...]
    """Those at fault and those rewritten."""
    samples: int
    """On so many it equals the original in float."""
    checked: Checked | None
    """What B did with it. None if a recipe was applied with no toolchain named."""

    @property
    def rewrites(self) -> list[str]:
        return list(dict.fromkeys(step.rewrite for step in self.steps))

    @property
    def offloaded(self) -> float | None:
        """The share of the work, if B says where nodes ran."""
        return self.checked.offload.share if self.checked and self.checked.offload else None

    def to_data(self) -> dict[str, Any]:
        return {
            "rewrites": self.rewrites,
            "nodes": self.nodes,
            "status": self.checked and self.checked.status,
            "offloaded": self.offloaded,
            "samples": self.samples,
            "steps": [step.model_dump() for step in self.steps],
        }


def write_result(folder: Path, destination: Path, case: Case, oracle: Oracle | None, repair: Repair | None) -> None:
    """The files are for `destination`. With no repair there is only the summary, which says so."""
    if repair:
        write_files(_case_files(repair.case, destination.resolve()), folder)
    summary = {
        "format": REPAIR_FORMAT,
        "case": case.name,
        "a": oracle and oracle.a and oracle.a.name,
        "b": oracle and oracle.b.name,
        "emulated": bool(oracle and oracle.b.emulated),
        "runs": oracle.runs if oracle else 0,
        **(repair.to_data() if repair else {"rewrites": [], "nodes": [], "steps": []}),
    }
    (folder / SUMMARY_FILE).write_text(json.dumps(summary, indent=1) + "\n")


def _case_files(case: Case, destination: Path) -> Iterator[tuple[str, bytes]]:
    """A case folder in which `compare` finds what the proof ran. The model keeps its dynamic axes."""
    shapes = shapes_given(case.model, case.dynamic_inputs)
    settings: dict[str, Any] = {"shapes": shapes} if shapes else {}
    case = replace(case, model=with_dynamic_inputs(case.model, case.dynamic_inputs))
    if case.sample_settings:  # They can be gigabytes, so they stay where they are.
        for key, value in case.sample_settings.items():
            settings[key] = os.path.relpath(value, destination) if isinstance(value, Path) else value
        return model_files(replace(case, labels=None), settings)
    return case_files(replace(case, inputs=()) if case.made_up_inputs else case, extra_settings=settings)
