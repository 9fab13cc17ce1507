"""A repair that was proved, and the folder that holds it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._cases.encodings import encodings_text
from sdkdiff._check.checker import Checked
from sdkdiff._check.offload import offload_of
from sdkdiff._repair.recipe import REPAIR_FORMAT, Step
from sdkdiff._toolchains.toolchain import Toolchain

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
        offload = self.checked and offload_of(self.checked.toolchain, self.case, self.checked.outcome)
        return offload.share if offload else None

    def to_data(self) -> dict[str, Any]:
        return {
            "rewrites": self.rewrites,
            "nodes": self.nodes,
            "status": self.checked and self.checked.status,
            "offloaded": self.offloaded,
            "samples": self.samples,
            "steps": [step.model_dump() for step in self.steps],
        }


def write_result(
    folder: Path, case: Case, a: Toolchain | None, b: Toolchain | None, runs: int, repair: Repair | None
) -> None:
    """With no repair there is only the summary, which says so."""
    if repair:
        (folder / MODEL_FILE).write_bytes(repair.case.model.to_bytes())
        if repair.case.encodings:
            text = encodings_text(repair.case.encodings, repair.case.model.index.constants)
            (folder / ENCODINGS_FILE).write_text(text, encoding="utf-8")
    summary = {
        "format": REPAIR_FORMAT,
        "case": case.name,
        "a": a and a.name,
        "b": b and b.name,
        "emulated": bool(b and b.emulated),
        "runs": runs,
        **(repair.to_data() if repair else {"rewrites": [], "nodes": [], "steps": []}),
    }
    (folder / SUMMARY_FILE).write_text(json.dumps(summary, indent=1) + "\n")
