"""The flags that compare, matrix and rejudge share, and the path from them to a report and an exit code."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Exit, Option

from sdkdiff._cli import watchdog
from sdkdiff._cli.check_flags import CheckFlags, Out, TimeLimit
from sdkdiff._cli.input_flags import InputFlags
from sdkdiff._cli.repeated_flags import given, repeated_flags
from sdkdiff._core.errors import UsageError

if TYPE_CHECKING:
    from sdkdiff._check.costs.limits import CostLimits
    from sdkdiff._runs.execute import Request
    from sdkdiff._runs.plan import Plan
    from sdkdiff._runs.run import Run

Known = Annotated[Path | None, Option(metavar="FILE", help="The known-issues file, in place of the built-in list.")]
Strict = Annotated[
    bool | None, Option("--strict/--no-strict", help="Compare layer-wise even where the outputs are identical.")
]


@dataclass(frozen=True)
class RunFlags:
    cases: Annotated[
        list[str] | None,
        Option(
            metavar="CASES",
            help="Built-in names or globs, an .onnx file, a case folder, or a folder of them. Repeatable. "
            "Default: the built-in corpus.",
        ),
    ] = None
    vary: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Sweep an option. Repeatable.")] = None
    out: Out = None
    known: Known = None
    strict: Strict = None
    time_limit: TimeLimit = None
    explain: Annotated[bool, Option("--explain", help="Find each regression's cause, and a way round it.")] = False
    keep_tensors: Annotated[bool, Option("--keep-tensors", help="Keep the outputs of passing runs too.")] = False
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


def request_for(
    plan: "Plan", flags: RunFlags, inputs: InputFlags, checks: CheckFlags, cost_limits: "CostLimits | None" = None
) -> "Request":
    from sdkdiff._runs.execute import Request
    from sdkdiff._runs.folder import started_at
    from sdkdiff._runs.known import KnownIssues

    return Request(
        plan=plan,
        case_arguments=tuple(flags.cases or ()),
        inputs=inputs.options(),
        settings=checks.settings(flags.time_limit),
        known=KnownIssues(flags.known),
        known_file=str(flags.known or ""),
        strict=bool(flags.strict),
        explain=flags.explain,
        keep_tensors=flags.keep_tensors,
        cost_limits=cost_limits,
        input_flags=given(inputs),
        repeat_flags=repeated_flags(checks, inputs),
        run_id=flags.run_id,
        replaces=started_at(flags.out),
    )


def run_and_exit(command: str, request: "Request", flags: RunFlags) -> NoReturn:
    report_and_exit(command, flags.out, lambda folder: carry_out(request, flags, folder))


def carry_out(request: "Request", flags: RunFlags, folder: Path) -> "Run":
    from sdkdiff._runs.execute import execute
    from sdkdiff._runs.executors import executor_for
    from sdkdiff._toolchains.pool import PoolClosed

    try:
        with contextlib.ExitStack() as stack, watchdog.time_limit(flags.time_limit):
            executor = executor_for(request.settings, flags.scheduler)
            stack.callback(watchdog.wind_up, executor.close)
            return execute(request, executor, folder)
    except PoolClosed:
        raise UsageError(f"the time limit of {flags.time_limit:g} s was reached before any case was run.") from None


def report_and_exit(command: str, out: Path | None, make_run: Callable[[Path], "Run"]) -> NoReturn:
    from sdkdiff._report.files import publish_run
    from sdkdiff._report.terminal import print_run

    content, folder = publish_run(out, command, make_run)
    print_run(content, folder)
    raise Exit(content.run.exit_code)
