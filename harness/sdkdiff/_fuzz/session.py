"""One `sdkdiff fuzz`, from the toolchains' names to what it writes and prints."""

import dataclasses
import json
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdkdiff._cases.discover import find_cases
from sdkdiff._cases.write import write_case
from sdkdiff._check import screening
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._core.arguments import as_argument, flag_words
from sdkdiff._core.errors import UsageError
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.outdir import OutDir
from sdkdiff._core.progress import activity
from sdkdiff._diagnose.explanation import Explanation
from sdkdiff._fuzz.campaign import Campaign, Limits
from sdkdiff._fuzz.scope import Likeness, likeness_of, require_any_model, scope_of
from sdkdiff._fuzz.triage import FuzzFinding
from sdkdiff._fuzz.trial import ModelResult, Suspect
from sdkdiff._report.formats import command_line, counted, printable, shorten
from sdkdiff._report.terminal import console, print_lines
from sdkdiff._runs.project import PROJECT_FILE
from sdkdiff._toolchains.sweeps import variants
from sdkdiff._toolchains.toolchain import Toolchain, parse_toolchain

FUZZ_FORMAT = 1
SUMMARY_FILE = "fuzz.json"
FINDINGS_FOLDER = "findings"
OTHER_FORMS_FOLDER = "other-forms"
_LEAST_TIMEOUT = 30.0
_TIMEOUT_IN_PROBES = 50
_LONGEST_PATTERN = 200
_RESULT_WORDS = {
    ModelResult.CLEAN: "clean",
    ModelResult.FAULT: "with a fault",
    ModelResult.FAILS_ON_A: "failing on A already",
    ModelResult.REFUSED: "refused",
    ModelResult.UNJUDGED: "not judged",
    ModelResult.UNCONFIRMED: "not confirmed",
}


class _ResultsFolder:
    """What a campaign leaves in its folder: `findings/<name>/` for each cause, and `fuzz.json`."""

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
            "results": {result.value: results[result] for result in ModelResult},
            "operator_pairs": len(campaign.generator.coverage.pairs),
        }


def _pattern_of(suspect: Suspect, explanation: Explanation | None) -> str:
    return explanation.pattern if explanation and not suspect.failed.outcome.failure else suspect.failed.verdict.reason


def _write_finding(finding: FuzzFinding, root: Path) -> dict[str, Any]:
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
        "pattern": _pattern_of(suspect, explanation),
        "nodes": explanation.nodes if explanation else [],
        "operators": explanation.operators if explanation else [],
        "passes": explanation.passes if explanation else [],
        "workaround": explanation and explanation.workaround,
    }


@dataclass(frozen=True)
class FuzzRequest:
    names: Sequence[str]
    seed: int
    limits: Limits
    settings: Settings
    vary: Sequence[str] = ()
    like: Sequence[str] = ()
    out: Path | None = None
    repeat_flags: Sequence[str] = ()
    """What another command needs to come to the same verdicts."""


def fuzz(request: FuzzRequest) -> int:
    """Returns the exit code. Raises KeyboardInterrupt after the findings are written."""
    toolchains = [parse_toolchain(name) for name in request.names]
    require_any_model(toolchains)
    swept = variants(toolchains, request.vary)
    like = _likeness(request.like)
    results = _ResultsFolder(request.out, toolchains)
    title = " against ".join(toolchain.label for toolchain in reversed(toolchains))

    def announce(finding: FuzzFinding) -> None:
        results.write(campaign, "running")
        print_lines(console(), [f"{campaign.seconds:4.0f} s  found: {finding.cause.text}"])

    try:
        # No generated model comes twice, so the cache would only fill up.
        with Checker(dataclasses.replace(request.settings, use_cache=False)) as checker:
            screening.start(checker, toolchains)
            started = time.monotonic()
            scope = scope_of(checker, [side for variant in swept for side in variant.sides], like)
            # The default suits real networks. One hang on a toy model would use up a campaign.
            screening.shorten_timeout(checker, max(_LEAST_TIMEOUT, _TIMEOUT_IN_PROBES * (time.monotonic() - started)))
            campaign = Campaign(checker, swept, scope, request.seed, request.limits, announce)
            print_lines(
                console(), [f"Fuzzing {title} with seed {request.seed}, up to opset {scope.newest_opset}"], "bold"
            )
            _run(campaign, results)
    finally:
        results.out.discard_if_empty()
    _report(campaign, results, toolchains, request)
    if campaign.interrupted:
        raise KeyboardInterrupt
    return 1 if campaign.ledger.findings() else 0 if campaign.results[ModelResult.CLEAN] else 2


def _likeness(arguments: Sequence[str]) -> Likeness:
    if not arguments:
        return Likeness()
    like = likeness_of(reference.load().onnx for reference in find_cases(arguments))
    unknown = ", ".join(like.unknown)
    if not like.operators:
        raise UsageError(
            f"--like {arguments[0]}: fuzz can generate none of its operators ({unknown or 'it has none'})."
        )
    if unknown:
        print_lines(console(), [f"--like: fuzz cannot generate {unknown}, and uses the other operators."], "yellow")
    return like


def _run(campaign: Campaign, results: _ResultsFolder) -> None:
    ended = "error"
    try:
        with activity("fuzzing", campaign.limits.seconds) as update:
            campaign.run(lambda _: update(campaign.seconds, _progress(campaign)))
        by_count = campaign.results.total() == campaign.limits.models
        ended = "interrupted" if campaign.interrupted else "models" if by_count else "time"
    finally:
        # Findings are written as they come, so a campaign that failed has nothing to replace an earlier one's with.
        if (
            not results.out.holds_results
            or campaign.ledger.findings()
            or (ended != "error" and campaign.results[ModelResult.CLEAN])
        ):
            results.write(campaign, ended)


def _progress(campaign: Campaign) -> str:
    models = sum(list(campaign.results.values()))
    rate = models / max(campaign.seconds, 0.001)
    return f"{counted(models, 'model')} ({rate:.3g} a second), {counted(len(campaign.ledger.findings()), 'finding')}"


def _report(campaign: Campaign, results: _ResultsFolder, toolchains: Sequence[Toolchain], request: FuzzRequest) -> None:
    out, findings = console(), campaign.ledger.findings()
    for finding in findings:
        out.print()
        print_lines(out, [f"{finding.name}: {finding.cause.text}"], "bold")
        print_lines(out, [f"  {line}" for line in _details(finding)])
    out.print()
    counts = [
        f"{campaign.results[result]:,} {words}" for result, words in _RESULT_WORDS.items() if campaign.results[result]
    ]
    tried = f"{counted(campaign.results.total(), 'model')} in {campaign.seconds:.0f} s"
    print_lines(
        out, [f"{'Interrupted after' if campaign.interrupted else 'Tried'} {tried}: {', '.join(counts) or 'none'}."]
    )
    if findings:
        folder = str(results.out.path / FINDINGS_FOLDER)
        names = [toolchain.name for toolchain in toolchains]
        flags = [*flag_words({"vary": list(request.vary)}), *request.repeat_flags]
        if len(names) == 1 and PROJECT_FILE.exists():
            flags.append("--no-project")  # Its samples and known issues are for other models.
        again = command_line("compare" if len(names) > 1 else "matrix", *names, *flags, "--cases", as_argument(folder))
        print_lines(out, [f"{counted(len(findings), 'finding')} in {folder}"], "bold red")
        print_lines(out, [f"To run them again: {again}"])
    elif campaign.results[ModelResult.CLEAN]:
        print_lines(out, ["No findings."], "bold green")
    else:
        print_lines(out, ["No model was both run and judged, so nothing is known."], "bold red")


def _details(finding: FuzzFinding) -> list[str]:
    suspect, explanation = finding.suspect, finding.explanation
    index = suspect.case.model.index
    operators = ", ".join(node.op_type for node in index.nodes if node.op_type != "Constant")
    where = f" with {suspect.variant.name}" if suspect.variant.name else ""
    size = "reduced to" if finding.reduced else "not reduced:"
    lines = [
        f"{suspect.failed.status}{where}: {shorten(_pattern_of(suspect, explanation), _LONGEST_PATTERN)}",
        f"seen in {counted(finding.models, 'model')}; {size} {shorten(operators, _LONGEST_PATTERN)}",
    ]
    if explanation and explanation.workaround:
        lines.append(f"workaround: {explanation.workaround}")
    if finding.other_forms:
        lines.append(f"{counted(len(finding.other_forms), 'other form')}, not reduced, in {OTHER_FORMS_FOLDER}/")
    return lines
