"""The public Python API, which `sdkdiff` exports."""

import contextlib
import inspect
import os
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from sdkdiff._cases.settings import read_keys
from sdkdiff._check.asked import cost_limits
from sdkdiff._core.settings import SETTINGS
from sdkdiff._core.textfiles import Schema
from sdkdiff._report.content import Content
from sdkdiff._report.files import publish_run
from sdkdiff._runs.execute import INTERRUPTED, RunRequest, execute
from sdkdiff._runs.executors import executor_for
from sdkdiff._runs.plan import Group, Plan
from sdkdiff._runs.tables import Tables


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


def compare(a: str, b: str, *, out: str | os.PathLike[str] | None = None, **settings: object) -> Comparison:
    """Run `cases` (default: the built-in corpus) on toolchains `a` and `b`, as `sdkdiff compare` does.

    The other keywords are the keys of `sdkdiff.toml`, such as `inputs="photos"` and `images={"mean": 127.5}`.
    Reports are written only if `out` names a folder. Bad input raises `UsageError`; a toolchain's failure is a row.
    Ctrl-C is raised once the reports of what had finished are written.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    _, asked = read_keys(Schema, given, Path("sdkdiff.compare"))
    cost_limits(asked, "measure=True")
    request = RunRequest(Plan((Group.of([a, b], asked.vary),)), asked)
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
        accuracy=tables.accuracy,
        common=tables.common,
        moves=tables.moves,
        costs=tables.costs,
    )


def _with_keywords(signature: inspect.Signature) -> inspect.Signature:
    """So that `help` and a notebook's completion list the settings."""
    *named, _ = signature.parameters.values()
    keys = dict.fromkeys([*(setting.key.partition(".")[0] for setting in SETTINGS.values()), "tolerance"])
    keywords = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None) for key in keys]
    return signature.replace(parameters=[*named, *keywords])


compare.__signature__ = _with_keywords(inspect.signature(compare))  # type: ignore[attr-defined]
