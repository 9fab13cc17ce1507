"""The flags that compare, matrix and rejudge share, and the path from them to a report and an exit code."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Exit, Option

from sdkdiff._cli import watchdog
from sdkdiff._cli.flags import Out
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import COSTS, INPUTS, REPORT, RULES, RUN, WORK, UserSettings

if TYPE_CHECKING:
    from sdkdiff._runs.execute import RunRequest
    from sdkdiff._runs.plan import Plan
    from sdkdiff._runs.run import Run

RUN_SETTINGS = (RUN, REPORT, INPUTS, RULES, WORK, COSTS)


@dataclass(frozen=True)
class RunFlags:
    """Those that belong to one invocation, and so are not settings."""

    out: Out = None
    shard: Annotated[str | None, Option(metavar="I/N", help="Run one part of the cases, for `sdkdiff merge`.")] = None
    run_id: Annotated[
        str,
        Option(
            metavar="TEXT",
            envvar=["SDKDIFF_RUN_ID", "GITHUB_RUN_ID", "CI_PIPELINE_ID"],
            help="The same in all the parts of one run, so that `sdkdiff merge` knows one left from another.",
        ),
    ] = ""
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None


def run_and_exit(command: str, plan: "Plan", asked: UserSettings, flags: RunFlags) -> NoReturn:
    from sdkdiff._runs.execute import RunRequest
    from sdkdiff._runs.folder import started_at

    request = RunRequest(plan, asked, run_id=flags.run_id, replaces=started_at(flags.out))
    report_and_exit(command, flags.out, lambda folder: carry_out(request, folder, flags.scheduler))


def carry_out(request: "RunRequest", folder: Path, scheduler: str | None = None) -> "Run":
    from sdkdiff._runs.execute import execute
    from sdkdiff._runs.executors import executor_for
    from sdkdiff._toolchains.pool import PoolClosed

    limit = request.asked.time_limit
    try:
        with contextlib.ExitStack() as stack, watchdog.time_limit(limit):
            executor = executor_for(request.settings, scheduler)
            stack.callback(watchdog.wind_up, executor.close)
            return execute(request, executor, folder)
    except PoolClosed:
        raise UsageError(f"the time limit of {limit:g} s was reached before any case was run.") from None


def report_and_exit(command: str, out: Path | None, make_run: Callable[[Path], "Run"]) -> NoReturn:
    from sdkdiff._report.files import publish_run
    from sdkdiff._report.terminal import print_run

    content, folder = publish_run(out, command, make_run)
    print_run(content, folder)
    raise Exit(content.run.exit_code)
