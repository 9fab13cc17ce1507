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
from sdkdiff._bundle.shipped_driver import ARTEFACT_FOLDER, DRIVER_FOLDER, shipped_driver
from sdkdiff._cases.archive import BUNDLE_CASE
from sdkdiff._cases.write import write_files
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.records import Cost, CostSource, Figure
from sdkdiff._check.discrepancy import comparable, error_of
from sdkdiff._core.status import Worse
from sdkdiff._toolchains.forms import with_importer
from sdkdiff._toolchains.hosts import WORKER_DIR, PythonHost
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
_FIGURES = {Cost.LATENCY: "latency_seconds", Cost.MEMORY: "memory_bytes", Cost.COMPILE_TIME: "compile_seconds"}
_LEFT_OUT = "is left out: {}. `sdkdiff replay` measures both sides"


@dataclass(frozen=True)
class Script:
    files: Mapping[str, bytes]
    install: tuple[str, ...] = ()
    """Shell lines that install what it needs to run the SDK. Empty if it only compares a file."""


def checked_script(
    checker: Checker, reproducer: Reproducer, public: Disclosure, files: Mapping[str, bytes]
) -> tuple[Script, str]:
    """A script that runs the SDK is handed over only if it was seen to show the fault, or could not be tried."""
    if reproducer.seen.worse and Worse.VALUES not in reproducer.seen.worse:
        why = "only A and B side by side show this fault, as `sdkdiff replay` runs them"
        return Script({}), f"is left out: {why}"
    script, timeout = _running_script(checker, reproducer, public), checker.settings.timeout
    if script is None:
        return _comparing_script(checker, reproducer), "compares an output file with the expected one"
    files = {**files, **script.files}
    code = _exit_code(files, with_importer(reproducer.b.toolchain, reproducer.case), timeout)
    if code is None:
        return script, "runs the SDK; it was not tried, since B is in a container"
    if code != 1:
        why = "run alone, the SDK hid the fault" if code == 0 else "the SDK could not be run alone"
        return _comparing_script(checker, reproducer), f"only compares a file: {why}"
    a, b = reproducer.a, reproducer.b.toolchain
    if a and a.status.passing and (a.toolchain.profile.driver, a.toolchain.options) == (b.profile.driver, b.options):
        return (
            script,
            f"exits 1 on B and {_exit_code(files, with_importer(a.toolchain, reproducer.case), timeout)} on A",
        )
    return script, "exits 1 on B"


def _running_script(checker: Checker, reproducer: Reproducer, b: Disclosure) -> Script | None:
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
        "calibration": len(reproducer.seen.case.calibration_samples),
        "seconds": f"{checker.settings.timeout:g}",
        "message": " ".join(re.sub(r"<\w+>|\S*\d\S*", " ", message).split()),
        **({"kind": str(failure.status)} if failure else {}),
    }
    return Script({SCRIPT_FILE: _render(checker, reproducer, values), **driver.files}, tuple(driver.install_lines))


def _comparing_script(checker: Checker, reproducer: Reproducer) -> Script:
    return Script({SCRIPT_FILE: _render(checker, reproducer, {"driver": None})})


def _exit_code(files: Mapping[str, bytes], toolchain: Toolchain, timeout: float, *arguments: str) -> int | None:
    """What the script returns in the toolchain's own interpreter. None if that is in a container."""
    spec = worker_spec(toolchain)
    if not isinstance(spec.host, PythonHost):
        return None
    with tempfile.TemporaryDirectory(prefix="sdkdiff-bundle-") as folder:
        write_files(iter(files.items()), Path(folder))
        environment = {**os.environ, **dict(spec.environment)}
        command = [str(spec.host.python), *(["-E"] if spec.host.built else []), SCRIPT_FILE, *arguments]
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, timeout=timeout + _SECONDS_TO_START
            )
        except subprocess.TimeoutExpired:
            return None
    return 2 if done.returncode == 1 and b"The fault shows." not in done.stdout else done.returncode


def _render(checker: Checker, reproducer: Reproducer, values: Mapping[str, Any]) -> bytes:
    case, b = reproducer.case, reproducer.b
    expected = reproducer.expected(checker)
    output = b.verdict.output
    if output not in expected[0]:
        output = max(
            expected[0],
            key=lambda name: _error(checker, reproducer, b, name) - _error(checker, reproducer, reproducer.a, name),
        )
    known = {
        "emulated": b.toolchain.emulated,
        "case_model": f"{BUNDLE_CASE}/{case.model.file_name}",
        "samples": len(case.flattened.inputs),
        "links": case.sequences and dict(case.sequences.links),
        "lengths": case.sequences and [len(steps) for steps in case.sequences.steps],
        "output": output,
        "tolerance": _tolerance(checker, reproducer, output),
        "kind": _KINDS.get(b.verdict.symptom, "values"),
        "is_text": expected[0][output].dtype.kind in "OUS",
    }
    return _template("repro.py.j2").render({**known, **values}).encode()


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["literal"] = ascii
    return environment.from_string(Path(__file__).with_name(name).read_text())


def _error(checker: Checker, reproducer: Reproducer, checked: Checked | None, output: str) -> float:
    pairs = comparable(reproducer.outputs(checked), reproducer.expected(checker), output) if checked else []
    return max((float(np.abs(error_of(*pair)).max()) for pair in pairs), default=0.0)


def _tolerance(checker: Checker, reproducer: Reproducer, output: str) -> str:
    """As source code: the geometric mean of a healthy run's error and the fault's."""
    verdict = reproducer.b.verdict
    wrong, healthy = (_error(checker, reproducer, side, output) for side in (reproducer.b, reproducer.a))
    only_worse_than_a = verdict.symptom is None and healthy < wrong
    if not wrong or not (only_worse_than_a or verdict.symptom in (Symptom.VALUES, Symptom.TASK)):
        return _NO_LIMIT
    ratio = verdict.budget_ratio if verdict.budget_ratio and verdict.budget_ratio > 1 else _MARGIN_WITHOUT_A_BUDGET
    noise = max(wrong / min(ratio, _LARGEST_MARGIN), healthy if healthy < wrong else 0)
    return f"{math.sqrt(noise * wrong):.3g}  # Above rounding, and below the fault's error of {wrong:.3g}."


def timing_script(
    checker: Checker, reproducer: Reproducer, figure: Figure, public: list[Disclosure], files: Mapping[str, bytes]
) -> tuple[Script, str]:
    """One that measures the model in A's Python and in B's, and what came of running it.

    `public` is what may be said of A and of B.
    """
    assert reproducer.a
    sides, case = (reproducer.a, reproducer.b), reproducer.case
    if figure.cost not in _FIGURES or figure.source is not CostSource.MEASURED:
        return Script({}), _LEFT_OUT.format(f"this {figure.cost} is not read off a process")
    a, b = (
        shipped_driver(checker.runner, side.toolchain, shown, case, side.outcome.sdk_version)
        if not side.toolchain.compiler
        else None
        for side, shown in zip(sides, public, strict=True)
    )
    if not (a and b) or (a.name, a.files.get(a.model)) != (b.name, b.files.get(b.model)):
        return Script({}), _LEFT_OUT.format("A and B do not compile one model through one shipped driver")
    text = _template("timing.py.j2").render(
        name=b.name,
        cost=figure.cost,
        figure=_FIGURES[figure.cost],
        limit=f"{figure.limit:.4g}",
        model=b.model,
        samples={"inputs": len(case.inputs), "calibration": len(case.calibration_samples)},
        options={"A": a.options, "B": b.options},
        environment=b.environment,
        install={"A": a.install_lines, "B": b.install_lines},
    )
    clock = {f"{DRIVER_FOLDER}/measure.py": (WORKER_DIR / "measure.py").read_bytes()}
    install = ("# For A:", *a.install_lines, "# For B, in another environment:", *b.install_lines)
    script = Script({SCRIPT_FILE: text.encode(), **b.files, **clock}, install)
    host = worker_spec(with_importer(reproducer.a.toolchain, case)).host
    if not isinstance(host, PythonHost):
        return script, "measures both sides; it was not tried, since A is in a container"
    b_installed = with_importer(reproducer.b.toolchain, case)
    code = _exit_code({**files, **script.files}, b_installed, checker.settings.timeout, str(host.python))
    if code not in (1, None):
        return Script({}), _LEFT_OUT.format("run alone, it did not show the regression")
    return script, "exits 1 in B's Python, given A's" if code else "measures both sides; it could not be tried"
