"""Calls `sdkdiff compare` as a user would, and reads its answer."""

import csv
import os
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.sign_offs.tools import QUIET

DO_NOT_SHIP, CANNOT_TELL, ALREADY_WRONG, OK_TO_SHIP = "Do not ship", "Cannot tell", "Already wrong", "OK to ship"
NO_ANSWER = "No answer"
_LEAST_OFFLOADED = 0.05


@dataclass(frozen=True)
class Answer:
    first_line: str
    exit_code: int | None
    """None if it met the time limit."""
    offloaded: bool
    """False if sdkdiff found that a side kept nearly all of its work on the host."""
    nodes: str
    seconds: float
    cpu_seconds: float

    @property
    def verdict(self) -> str:
        verdicts = (DO_NOT_SHIP, CANNOT_TELL, ALREADY_WRONG, OK_TO_SHIP) if self.exit_code is not None else ()
        return next(filter(self.first_line.startswith, verdicts), NO_ANSWER)


def compare(checkout: Path, toolchains: tuple[str, str], case: Path, folder: Path, time_limit: float) -> Answer:
    """Leaves the screen and the run folder in `folder`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "sdkdiff", "compare", *toolchains, "--cases", case, "--out", folder / "run"]
    environment = os.environ | QUIET | {"PYTHONPATH": str(checkout / "harness")}
    start, cpu_before = time.monotonic(), _cpu_seconds()
    with (folder / "screen.txt").open("w") as screen, (folder / "progress.txt").open("w") as progress:
        try:
            code = subprocess.run(
                command, stdout=screen, stderr=progress, cwd=folder, env=environment, timeout=time_limit, check=False
            ).returncode
        except subprocess.TimeoutExpired:
            code = None
    shares = [row["offloaded_work"] for row in _table(folder / "run" / "runs.csv")]
    return Answer(
        first_line=(folder / "screen.txt").read_text().partition("\n")[0],
        exit_code=code,
        offloaded=all(float(share) >= _LEAST_OFFLOADED for share in shares if share),
        nodes=" ".join(row["nodes"] for row in _table(folder / "run" / "changes.csv")),
        seconds=time.monotonic() - start,
        cpu_seconds=_cpu_seconds() - cpu_before,
    )


def _table(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
