import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from sdkdiff._cli.check_flags import CheckFlags
from sdkdiff._cli.cost_flags import CostFlags
from sdkdiff._cli.groups import with_flag_groups
from sdkdiff._cli.input_flags import InputFlags
from sdkdiff._cli.run_flags import RunFlags, request_for, run_and_exit
from sdkdiff._core.errors import UsageError


def register(app: Typer) -> None:
    app.command()(with_flag_groups(matrix))


def matrix(
    flags: RunFlags,
    inputs: InputFlags,
    checks: CheckFlags,
    costs: CostFlags,
    toolchains: Annotated[list[str] | None, Argument(help="Oldest first. Default: those in sdkdiff.toml.")] = None,
    project: Annotated[Path | None, Option(metavar="FILE", help="Default: sdkdiff.toml. Flags override it.")] = None,
    no_project: Annotated[bool, Option("--no-project", help="Do not read sdkdiff.toml.")] = False,
    only: Annotated[
        str | None, Option(metavar="TOOLCHAIN", help="Run just this one of the toolchains, for `sdkdiff merge`.")
    ] = None,
) -> None:
    """Compare any number of toolchains, each with the one before it.

    One toolchain alone is judged against the reference. Exit codes are those of compare.
    """
    from sdkdiff._runs.plan import Group, Plan, parse_shard, side_called
    from sdkdiff._runs.project import PROJECT_FILE, Project, read_project

    if no_project and (project or not toolchains):
        raise UsageError("--no-project needs toolchains on the command line, and no --project.")
    vary, names = tuple(flags.vary or ()), toolchains or ()
    if project or not names or (PROJECT_FILE.exists() and not no_project):
        file = read_project(project or PROJECT_FILE, vary, names)
    else:
        file = Project((Group.of(names, vary),))
    flags = dataclasses.replace(
        flags,
        cases=flags.cases or list(file.cases),
        known=flags.known or file.known,
        strict=file.strict if flags.strict is None else flags.strict,
        time_limit=file.time_limit if flags.time_limit is None else flags.time_limit,
    )
    inputs = dataclasses.replace(inputs, **{k: v for k, v in file.input_flags.items() if getattr(inputs, k) is None})
    checks = checks.over(CheckFlags(timeout=file.timeout))
    plan = Plan(file.groups, parse_shard(flags.shard), side_called(file.groups, only) if only else None)
    limits = dataclasses.replace(costs, measure=costs.measure or file.measure).limits()
    run_and_exit("matrix", request_for(plan, flags, inputs, checks, limits and limits.over(file.cost_limits)), flags)
