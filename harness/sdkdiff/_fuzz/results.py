"""What a campaign leaves in its folder: `findings/<name>/` for each cause, and `fuzz.json`."""

import dataclasses
import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sdkdiff._cases.write import write_case
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.outdir import OutDir
from sdkdiff._diagnose.explanation import Explanation
from sdkdiff._fuzz.campaign import Campaign
from sdkdiff._fuzz.ledger import Finding
from sdkdiff._fuzz.trial import Result, Suspect
from sdkdiff._report.formats import printable
from sdkdiff._toolchains.toolchain import Toolchain

FUZZ_FORMAT = 1
SUMMARY_FILE = "fuzz.json"
FINDINGS_FOLDER = "findings"
OTHER_FORMS_FOLDER = "other-forms"


class Results:
    def __init__(self, chosen: Path | None, toolchains: Sequence[Toolchain]) -> None:
        self.out = OutDir(chosen, "fuzz", [SUMMARY_FILE, FINDINGS_FOLDER, OTHER_FORMS_FOLDER])
        self._toolchains = toolchains
        self._lock = threading.Lock()

    def write(self, campaign: Campaign, ended: str) -> None:
        """Called after each finding too, so that even a kill loses none. `ended` says why the campaign stopped."""
        with self._lock, self.out.writing() as folder:
            findings = [_write_finding(finding, folder) for finding in campaign.ledger.findings()]
            summary = {**self._summary(campaign, ended), "findings": findings}
            (folder / SUMMARY_FILE).write_text(json.dumps(summary, indent=2) + "\n")

    def _summary(self, campaign: Campaign, ended: str) -> dict[str, Any]:
        results = campaign.results.copy()
        return {
            "format": FUZZ_FORMAT,
            "a": self._toolchains[0].name if len(self._toolchains) > 1 else None,
            "b": self._toolchains[-1].name,
            "emulated": any(toolchain.emulated for toolchain in self._toolchains),
            "variants": [variant.name for variant in campaign.variants],
            "seed": campaign.seed,
            "newest_opset": campaign.scope.newest_opset,
            "cpu": cpu_description(),
            "ended": ended,
            "seconds": round(campaign.seconds, 1),
            "models": results.total(),
            "results": {result.value: results[result] for result in Result},
            "operator_pairs": len(campaign.generator.coverage.pairs),
        }


def pattern_of(suspect: Suspect, explanation: Explanation | None) -> str:
    return explanation.pattern if explanation and not suspect.failed.outcome.failure else suspect.failed.verdict.reason


def _write_finding(finding: Finding, root: Path) -> dict[str, Any]:
    """Returns its entry in the summary."""

    def write(suspect: Suspect, explanation: Explanation | None, folder: str) -> dict[str, Any]:
        description = printable(f"Found by fuzzing {suspect.b.label}: {finding.cause.text}")
        write_case(dataclasses.replace(suspect.case, description=description, tags=("fuzz",)), root / folder)
        return {"folder": folder, **_case_data(suspect, explanation)}

    return {
        "name": finding.name,
        "cause": finding.cause.text,
        **write(finding.suspect, finding.explanation, f"{FINDINGS_FOLDER}/{finding.name}"),
        "reduced": finding.reduced,
        "models": finding.models,
        "first_model": finding.first_model,
        "other_forms": [
            write(suspect, explanation, f"{OTHER_FORMS_FOLDER}/{finding.name}-form-{number}")
            for number, (suspect, explanation) in enumerate(list(finding.other_forms), 2)
        ],
    }


def _case_data(suspect: Suspect, explanation: Explanation | None) -> dict[str, Any]:
    return {
        "variant": suspect.variant.name,
        "a": suspect.a and suspect.a.name,
        "b": suspect.b.name,
        "status": suspect.failed.status,
        "reason": suspect.failed.verdict.reason,
        "pattern": pattern_of(suspect, explanation),
        "nodes": explanation.nodes if explanation else [],
        "operators": explanation.operators if explanation else [],
        "passes": explanation.passes if explanation else [],
        "workaround": explanation and explanation.workaround,
    }
