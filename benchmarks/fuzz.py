"""`sdkdiff fuzz` between two onnxruntime releases: valid models, models a second, and distinct regressions.

Every finding is run again by `sdkdiff compare`. One counts as new if no publicly reported regression in the corpus
(`tag:regression`) has the same guilty pass or operator between these releases.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._core.errors import CaseError
from sdkdiff._core.machine import cpu_description
from sdkdiff._fuzz.generate import Generator
from sdkdiff._fuzz.scope import NEWEST_OPSET, Scope

SIDES = ("onnxruntime@1.16.3", "onnxruntime@1.22.1")
WANTED = 5


def is_valid(checker: Checker, case: Case) -> bool:
    """It passes ONNX's full check, and the reference runs it to finite outputs."""
    try:
        onnx.checker.check_model(case.model.proto, full_check=True)
        samples = checker.reference.outputs(case)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, CaseError):
        return False
    return all(np.isfinite(array).all() for sample in samples for array in sample.values())


def count_valid(models: int) -> int:
    generator = Generator(0, Scope(NEWEST_OPSET))
    with Checker(Settings(use_cache=False)) as checker:
        return sum(is_valid(checker, generator.next_case()) for _ in range(models))


def sdkdiff(command: str, *arguments: object, out: Path) -> None:
    line = [sys.executable, "-m", "sdkdiff", command, *SIDES, *map(str, arguments), "--out", str(out)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        raise SystemExit(done.stderr or done.stdout)


def regressed(cases: object, out: Path) -> list[str]:
    sdkdiff("compare", "--cases", cases, out=out)
    with (out / "changes.csv").open(encoding="utf-8-sig") as file:
        return [row["case"] for row in csv.DictReader(file) if row["change"] == "regressed"]


def culprits(explained: Mapping[str, Any]) -> set[str]:
    return set(explained["passes"] or explained["operators"])


def reported_culprits(folder: Path) -> set[str]:
    found: set[str] = set()
    for name in regressed("tag:regression", folder / "corpus"):
        sdkdiff("explain", name, out=folder / name)
        found |= culprits(json.loads((folder / name / "explain.json").read_text()))
    return found


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def campaign_row(seed: int, seconds: float, jobs: int, reported: set[str], folder: Path) -> str:
    out, before = folder / f"seed-{seed}", cpu_seconds()
    sdkdiff("fuzz", "--seed", seed, "--seconds", seconds, "--jobs", jobs, out=out)
    cpu = cpu_seconds() - before
    summary = json.loads((out / "fuzz.json").read_text())
    models, findings = summary["models"], summary["findings"]
    again = regressed(out / "findings", folder / f"again-{seed}") if findings else []
    new = [", ".join(sorted(culprits(finding))) for finding in findings if culprits(finding).isdisjoint(reported)]
    fifth = f"{findings[WANTED - 1]['first_model']:,}" if len(findings) >= WANTED else "-"
    rates = f"{models / summary['seconds']:.0f} | {models / cpu:.0f}"
    return (
        f"| {seed} | {models:,} | {rates} | {len(findings)} | {len(again)} | {fifth} | {len(new)}: {'; '.join(new)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0])
    parser.add_argument("--seconds", type=float, default=600, help="for each seed")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--models", type=int, default=3000, help="how many to check for validity")
    parser.add_argument("--keep", type=Path, help="a folder for the findings")
    arguments = parser.parse_args()
    print(f"{cpu_description()}\n\nValid: {count_valid(arguments.models):,} of {arguments.models:,} models.\n")
    print("| Seed | Models | A second | A CPU-second | Findings | Reproduced | Fifth at model | New |")
    print("|---" * 8 + "|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        reported = reported_culprits(folder)
        for seed in arguments.seeds:
            print(campaign_row(seed, arguments.seconds, arguments.jobs, reported, folder), flush=True)


if __name__ == "__main__":
    main()
