"""`sdkdiff repair` on pretrained networks that int8 harms, beside RKNN's auto_hybrid and whole-model float16."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.sign_offs.plan import ROWS
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._check.accuracy_goal import Yardstick
from sdkdiff._check.checker import Checker
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.health import LOST

_RKNN, _QNN = "rknn@2.3.2", "qnn@2.7.0"
_BASELINES = {
    _RKNN: {"int8": "", "auto_hybrid": ":auto_hybrid=True", "float16": ":precision=float16"},
    _QNN: {"int8": "", "float16": ":precision=float16,soc_model=57"},
}
_CASES: dict[str, Callable[[], Path]] = {row.network.name: row.network.case for row in ROWS}
_HEADINGS = ("Network", "B", "Build", "Health", "Error", "mAP", "Work widened", "Cycles", "Compiles", "Seconds")
JOBS = {
    "yolov8n-rknn": ("yolov8n", _RKNN),
    "yolov8n-qnn": ("yolov8n", _QNN),
    "yolov8n-labelled-rknn": ("yolov8n-labelled", _RKNN),
    "blazeface-rknn": ("blazeface", _RKNN),
    "blazeface-qnn": ("blazeface", _QNN),
    "blazepose-rknn": ("blazepose", _RKNN),
}


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _measured(yardstick: Yardstick, checker: Checker, name: str, case: Case) -> tuple[list[str], str]:
    """On all the inputs: the cells of accuracy, and that of cycles."""
    toolchain = parse_toolchain(name).for_case(case.options)
    outcome = checker.runner.run(toolchain, case)
    if outcome.failure:
        return [str(outcome.failure.status), "", ""], ""
    quality, cycles = yardstick.measure(toolchain, outcome), outcome.estimates.get("cycles")
    score = "" if quality.score is None else f"{quality.score:.1%}"
    return [
        "lost" if quality.damage >= LOST else "ok",
        f"{quality.error:.3f}",
        score,
    ], f"{cycles:,.0f}" if cycles else ""


def run(network: str, toolchain: str, out: Path) -> bool:
    folder, start = _CASES[network](), time.monotonic()
    command = [sys.executable, "-m", "sdkdiff", "repair", toolchain, str(folder), "--out", str(out), "--jobs", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = f"{time.monotonic() - start:.0f}"
    print(done.stdout, file=sys.stderr)
    case = load_case(str(folder))
    # A search that had no labels is scored on them too.
    labelled = _CASES.get(f"{network}-labelled")
    scored = load_case(str(labelled())) if labelled else case
    with Checker() as checker:
        measured = partial(_measured, Yardstick(checker, scored), checker)
        for build, options in _BASELINES[toolchain].items() if not network.endswith("-labelled") else ():
            accuracy, cycles = measured(toolchain + options, case)
            _row(network, toolchain, build, *accuracy, {"int8": "0%", "float16": "100%"}.get(build, ""), cycles, 1, "")
        if done.returncode:
            _row(network, toolchain, "repair", f"exit {done.returncode}", "", "", "", "", "", seconds)
            return False
        summary = json.loads((out / "repair.json").read_text())
        accuracy, cycles = measured(toolchain, load_case(str(out)))
        work = f"{summary['widened_work']:.2%}"
        _row(
            network,
            toolchain,
            f"repair: {summary['result']['change']}",
            *accuracy,
            work,
            cycles,
            summary["runs"],
            seconds,
        )
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"Any of {', '.join(JOBS)}. Default: all.")
    jobs = parser.parse_args().jobs or list(JOBS)
    if unknown := [job for job in jobs if job not in JOBS]:
        parser.error(f"no job {unknown[0]!r}")
    _row(*_HEADINGS)
    _row(*["---"] * 4, *["--:"] * (len(_HEADINGS) - 4))
    with tempfile.TemporaryDirectory() as folder:
        return sum(not run(*JOBS[job], Path(folder) / job) for job in jobs) > 0


if __name__ == "__main__":
    sys.exit(main())
