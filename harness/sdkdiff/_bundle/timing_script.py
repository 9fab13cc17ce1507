"""The repro.py of a cost regression, which measures the model in A's Python and in B's."""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from sdkdiff._bundle.disclosure import Disclosure
from sdkdiff._bundle.reproducer import Reproducer
from sdkdiff._bundle.script import SCRIPT_FILE, Script, exit_code
from sdkdiff._bundle.shipped_driver import DRIVER_FOLDER, shipped_driver
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.records import Cost, Figure, Source
from sdkdiff._toolchains.hosts import WORKER_DIR, PythonHost
from sdkdiff._toolchains.launch import worker_spec

_FIGURES = {Cost.LATENCY: "latency_seconds", Cost.MEMORY: "memory_bytes", Cost.COMPILE_TIME: "compile_seconds"}
_LEFT_OUT = "is left out: {}. `sdkdiff replay` measures both sides"


def timing_script(
    checker: Checker, reproducer: Reproducer, figure: Figure, public: list[Disclosure], files: Mapping[str, bytes]
) -> tuple[Script, str]:
    """The script, and what came of running it. `public` is what may be said of A and of B."""
    assert reproducer.a
    sides, case = (reproducer.a, reproducer.b), reproducer.case
    if figure.cost not in _FIGURES or figure.source is not Source.MEASURED:
        return Script({}), _LEFT_OUT.format(f"this {figure.cost} is not read off a process")
    a, b = (
        shipped_driver(checker.runner, side.toolchain, shown, case, side.outcome.sdk_version)
        if not side.toolchain.compiler
        else None
        for side, shown in zip(sides, public, strict=True)
    )
    if not (a and b) or (a.name, a.files.get(a.model)) != (b.name, b.files.get(b.model)):
        return Script({}), _LEFT_OUT.format("A and B do not compile one model through one shipped driver")
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["literal"] = ascii
    text = environment.from_string(Path(__file__).with_name("timing.py.j2").read_text()).render(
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
    host = worker_spec(reproducer.a.toolchain).host
    if not isinstance(host, PythonHost):
        return script, "measures both sides; it was not tried, since A is in a container"
    code = exit_code({**files, **script.files}, reproducer.b.toolchain, checker.settings.timeout, str(host.python))
    if code not in (1, None):
        return Script({}), _LEFT_OUT.format("run alone, it did not show the regression")
    return script, "exits 1 in B's Python, given A's" if code else "measures both sides; it could not be tried"
