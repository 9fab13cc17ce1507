"""A repair that was proved, and the folder that holds it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._cases.encodings import encodings_text
from sdkdiff._check.checked import Checked
from sdkdiff._check.oracle import Oracle
from sdkdiff._repair.recipe import REPAIR_FORMAT, Step

MODEL_FILE, ENCODINGS_FILE, SUMMARY_FILE = FILE_NAMES = ("model.onnx", "model.encodings", "repair.json")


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


def write_result(folder: Path, case: Case, oracle: Oracle | None, repair: Repair | None) -> None:
    """With no repair there is only the summary, which says so."""
    if repair:
        (folder / MODEL_FILE).write_bytes(repair.case.model.to_bytes())
        if repair.case.encodings:
            text = encodings_text(repair.case.encodings, repair.case.model.index.constants)
            (folder / ENCODINGS_FILE).write_text(text, encoding="utf-8")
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
