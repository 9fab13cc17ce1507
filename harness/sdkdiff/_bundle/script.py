"""repro.py, which needs only numpy and the SDK, and the files that it reads."""

import math
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from sdkdiff._bundle.disclosure import Disclosure, private_words
from sdkdiff._bundle.reproducer import Reproducer
from sdkdiff._bundle.scrub import Scrubber
from sdkdiff._bundle.shipped_driver import ARTEFACT_FOLDER, shipped_driver
from sdkdiff._cases.archive import BUNDLE_CASE
from sdkdiff._cases.case import Case
from sdkdiff._cases.write import write_files
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.discrepancy import comparable, error_of
from sdkdiff._toolchains.hosts import PythonHost
from sdkdiff._toolchains.launch import worker_spec
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.verdict import Symptom

SCRIPT_FILE = "repro.py"
_LARGEST_MARGIN = 1e6
_MARGIN_WITHOUT_A_BUDGET = 4.0
_SECONDS_TO_START = 60
_NO_LIMIT = "1e300  # The fault is not one of finite values."
_KINDS: Mapping[Symptom | None, str] = {Symptom.SHAPE: "shape", Symptom.TYPE: "type", Symptom.MISSING: "missing"}
"""The script knows every other mismatch as one of `values`."""


@dataclass(frozen=True)
class Script:
    files: Mapping[str, bytes]
    install: tuple[str, ...] = ()
    """Shell lines that install what it needs to run the SDK. Empty if it only compares a file."""


def running_script(checker: Checker, reproducer: Reproducer, b: Disclosure) -> Script | None:
    """One that calls the SDK through B's own driver, or None if that cannot be shipped."""
    toolchain, outcome = reproducer.b.toolchain, reproducer.b.outcome
    driver = shipped_driver(checker.runner, toolchain, b, reproducer.case, outcome.sdk_version)
    if driver is None:
        return None
    failure = outcome.failure
    message = Scrubber(private_words(toolchain)).text(failure.message) if failure else ""
    values = {
        "driver": driver,
        "artefact": ARTEFACT_FOLDER if toolchain.compiler else None,
        "calibration": len(reproducer.case.calibration_samples),
        "seconds": f"{checker.settings.timeout:g}",
        "message": " ".join(re.sub(r"<\w+>|\S*\d\S*", " ", message).split()),
        **({"kind": str(failure.status)} if failure else {}),
    }
    return Script({SCRIPT_FILE: _render(checker, reproducer, values), **driver.files}, tuple(driver.install_lines))


def comparing_script(checker: Checker, reproducer: Reproducer) -> Script:
    return Script({SCRIPT_FILE: _render(checker, reproducer, {"driver": None})})


def exit_code(files: Mapping[str, bytes], toolchain: Toolchain, timeout: float, *arguments: str) -> int | None:
    """What the script returns in the toolchain's own interpreter. None if that is in a container."""
    spec = worker_spec(toolchain)
    if not isinstance(spec.host, PythonHost):
        return None
    with tempfile.TemporaryDirectory(prefix="sdkdiff-bundle-") as folder:
        write_files(iter(files.items()), Path(folder))
        environment = {**os.environ, **dict(spec.environment)}
        command = [str(spec.host.python), *["-E"] * spec.host.built, SCRIPT_FILE, *arguments]
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, timeout=timeout + _SECONDS_TO_START
            )
        except subprocess.TimeoutExpired:
            return None
    return 2 if done.returncode == 1 and b"The fault shows." not in done.stdout else done.returncode


def _render(checker: Checker, reproducer: Reproducer, values: Mapping[str, Any]) -> bytes:
    case, b = reproducer.case, reproducer.b
    expected = checker.reference.outputs(case)
    output = b.verdict.output
    if output not in expected[0]:
        output = max(
            expected[0], key=lambda name: _error(checker, case, b, name) - _error(checker, case, reproducer.a, name)
        )
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["literal"] = ascii
    template = environment.from_string(Path(__file__).with_name("repro.py.j2").read_text())
    known = {
        "emulated": b.toolchain.emulated,
        "case_model": f"{BUNDLE_CASE}/model.onnx",
        "samples": len(case.inputs),
        "output": output,
        "tolerance": _tolerance(checker, reproducer, output),
        "kind": _KINDS.get(b.verdict.symptom, "values"),
        "is_text": expected[0][output].dtype.kind in "OUS",
    }
    return template.render({**known, **values}).encode()


def _error(checker: Checker, case: Case, checked: Checked | None, output: str) -> float:
    pairs = comparable(checked.outcome.outputs, checker.reference.outputs(case), output) if checked else []
    return max((float(np.abs(error_of(*pair)).max()) for pair in pairs), default=0.0)


def _tolerance(checker: Checker, reproducer: Reproducer, output: str) -> str:
    """As source code: the geometric mean of a healthy run's error and the fault's."""
    verdict = reproducer.b.verdict
    wrong, healthy = (_error(checker, reproducer.case, side, output) for side in (reproducer.b, reproducer.a))
    only_worse_than_a = verdict.symptom is None and healthy < wrong
    if not wrong or not (only_worse_than_a or verdict.symptom in (Symptom.VALUES, Symptom.TASK)):
        return _NO_LIMIT
    ratio = verdict.budget_ratio if verdict.budget_ratio and verdict.budget_ratio > 1 else _MARGIN_WITHOUT_A_BUDGET
    noise = max(wrong / min(ratio, _LARGEST_MARGIN), healthy if healthy < wrong else 0)
    return f"{math.sqrt(noise * wrong):.3g}  # Above rounding, and below the fault's error of {wrong:.3g}."
