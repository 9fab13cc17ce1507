"""The public Python API, which `sdkdiff` exports."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from sdkdiff._cases.input_keys import InputKeys
from sdkdiff._cases.settings import InputOptions
from sdkdiff._check.checker import Settings
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._core.arguments import as_argument, flag_words
from sdkdiff._core.errors import UsageError
from sdkdiff._core.textfiles import validate
from sdkdiff._report.content import Content
from sdkdiff._report.files import publish_run
from sdkdiff._runs.execute import INTERRUPTED, Request, execute
from sdkdiff._runs.executors import executor_for
from sdkdiff._runs.known import KnownIssues
from sdkdiff._runs.plan import Group, Plan
from sdkdiff._runs.tables import Tables
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT

_PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The tables of one comparison. Each has the columns of the CSV file of the same name."""

    conclusion: str
    exit_code: int
    """What `sdkdiff compare` would exit with."""
    runs: pd.DataFrame
    changes: pd.DataFrame
    versions: pd.DataFrame
    accuracy: pd.DataFrame
    common: pd.DataFrame
    moves: pd.DataFrame
    costs: pd.DataFrame = field(default_factory=pd.DataFrame)
    """It has no rows unless costs were measured."""


def compare(
    a: str,
    b: str,
    *,
    cases: _PathLike | Iterable[_PathLike] = (),
    vary: Mapping[str, Iterable[object]] | None = None,
    shapes: Mapping[str, Iterable[int]] | None = None,
    known: _PathLike | None = None,
    out: _PathLike | None = None,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    time_limit: float | None = None,
    cache: bool = True,
    strict: bool = False,
    measure: bool = False,
    cost_limits: Mapping[str, str] | None = None,
    inputs: _PathLike | None = None,
    calibration: _PathLike | None = None,
    outputs: _PathLike | None = None,
    images: Mapping[str, object] | None = None,
    labels: _PathLike | None = None,
    classes: _PathLike | None = None,
    max_score_drop: float | str | None = None,
) -> Comparison:
    """Run `cases` (default: the built-in corpus) on toolchains `a` and `b`, as `sdkdiff compare` does.

    Reports are written only if `out` names a folder. Bad input raises `UsageError`; a toolchain's failure is a row.
    Ctrl-C is raised once the reports of what had finished are written.
    """
    if cost_limits and not measure:
        raise UsageError("cost_limits does nothing unless costs are measured. Add measure=True.")
    sweeps = [
        f"{key}={values if isinstance(values, str) else ','.join(map(str, values))}"
        for key, values in (vary or {}).items()
    ]
    shape_flags = [f"{name}={'x'.join(map(str, shape))}" for name, shape in (shapes or {}).items()]
    paths = {"inputs": inputs, "calibration": calibration, "outputs": outputs, "labels": labels, "classes": classes}
    keys = {key: os.fspath(path) for key, path in paths.items() if path is not None}
    given = {**keys, "images": images or {}, "max_score_drop": max_score_drop}
    flags = validate(InputKeys, given, Path("sdkdiff.compare")).as_flags(Path())
    typed = {key: as_argument(value) if isinstance(value, Path) else value for key, value in flags.items()}
    input_flags = {"shape": shape_flags, **typed} if shape_flags else typed
    request = Request(
        plan=Plan((Group.of([a, b], sweeps),)),
        case_arguments=tuple(map(str, [cases] if isinstance(cases, str | os.PathLike) else cases)),
        inputs=InputOptions(shapes=tuple(shape_flags), **flags),
        settings=Settings(timeout=timeout, use_cache=cache, jobs=jobs, time_limit=time_limit),
        known=KnownIssues(Path(known) if known else None),
        strict=strict,
        cost_limits=CostLimits.parse((cost_limits or {}).items()) if measure else None,
        known_file=os.fspath(known or ""),
        input_flags=input_flags,
        repeat_flags=flag_words(input_flags if timeout == DEFAULT_TIMEOUT else {**input_flags, "timeout": timeout}),
    )
    with contextlib.closing(executor_for(request.settings)) as executor:
        if out is None:
            content = Content(Tables(execute(request, executor, None)))
        else:
            content, _ = publish_run(Path(out), "compare", lambda folder: execute(request, executor, folder))
    if content.run.header.stopped == INTERRUPTED:
        raise KeyboardInterrupt
    tables = content.tables
    return Comparison(
        conclusion=content.conclusion,
        exit_code=content.run.exit_code,
        runs=tables.runs,
        changes=tables.changes,
        versions=tables.versions,
        accuracy=tables.accuracy(),
        common=tables.common,
        moves=tables.moves,
        costs=tables.costs,
    )
