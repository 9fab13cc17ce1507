"""What a campaign leaves in its folder: `findings/<name>/` for each cause, and `fuzz.json`."""

import dataclasses
import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._cases.write import write_case
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.outdir import OutDir
from sdkdiff._fuzz.campaign import Campaign
from sdkdiff._fuzz.ledger import Finding
from sdkdiff._fuzz.trial import Result
from sdkdiff._report.formats import printable
from sdkdiff._toolchains.toolchain import Toolchain

FUZZ_FORMAT = 1
SUMMARY_FILE = "fuzz.json"
FINDINGS_FOLDER = "findings"


class Results:
    def __init__(self, chosen: Path | None, toolchains: Sequence[Toolchain]) -> None:
        self.out = OutDir(chosen, "fuzz", [SUMMARY_FILE, FINDINGS_FOLDER])
        self._toolchains = toolchains
        self._lock = threading.Lock()

    def folder_of(self, finding: Finding) -> Path:
        return self.out.path / FINDINGS_FOLDER / finding.name

    def write(self, campaign: Campaign, ended: str) -> None:
        """Called after each finding too, so that even a kill loses none. `ended` says why the campaign stopped."""
        with self._lock, self.out.writing() as folder:
            findings = campaign.ledger.findings()
            for finding in findings:
                write_case(_as_case(finding), folder / FINDINGS_FOLDER / finding.name)
            summary = {**self._summary(campaign, ended), "findings": list(map(_finding_data, findings))}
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


def pattern_of(finding: Finding) -> str:
    return finding.explanation.pattern if finding.explanation else finding.suspect.failed.verdict.reason


def _as_case(finding: Finding) -> Case:
    description = printable(f"Found by fuzzing {finding.suspect.b.label}: {finding.cause}")
    return dataclasses.replace(finding.suspect.case, name=finding.name, description=description, tags=("fuzz",))


def _finding_data(finding: Finding) -> dict[str, Any]:
    suspect, explanation = finding.suspect, finding.explanation
    return {
        "name": finding.name,
        "cause": finding.cause,
        "variant": suspect.variant.name,
        "a": suspect.a and suspect.a.name,
        "b": suspect.b.name,
        "status": suspect.failed.status,
        "reason": suspect.failed.verdict.reason,
        "pattern": pattern_of(finding),
        "nodes": explanation.nodes if explanation else [],
        "operators": explanation.operators if explanation else [],
        "passes": explanation.passes if explanation else [],
        "workaround": explanation and explanation.workaround,
        "reduced": finding.reduced,
        "models": finding.models,
        "first_model": finding.first_model,
        "forms": sorted(finding.forms.copy()),
    }
