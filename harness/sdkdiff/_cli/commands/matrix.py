import dataclasses
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from sdkdiff._cli.check_flags import CheckFlags
from sdkdiff._cli.cost_flags import CostFlags
from sdkdiff._cli.groups import with_flag_groups
from sdkdiff._cli.input_flags import InputFlags
from sdkdiff._cli.run_flags import RunFlags, request_for, run_and_exit


def register(app: Typer) -> None:
    app.command()(with_flag_groups(matrix))


def matrix(
    flags: RunFlags,
    inputs: InputFlags,
    checks: CheckFlags,
    costs: CostFlags,
    toolchains: Annotated[list[str] | None, Argument(help="Oldest first. Default: those in sdkdiff.toml.")] = None,
    project: Annotated[Path | None, Option(metavar="FILE", help="The project file. Flags override it.")] = None,
    only: Annotated[
        str | None, Option(metavar="TOOLCHAIN", help="Run just this one of the toolchains, for `sdkdiff merge`.")
    ] = None,
) -> None:
    """Compare any number of toolchains, each with the one before it.

    One toolchain alone is judged against the reference. Exit codes are those of compare.
    """
    from sdkdiff._runs.plan import Group, Plan, parse_shard, side_called
    from sdkdiff._runs.project import PROJECT_FILE, Project, read_project

    vary = tuple(flags.vary or ())
    file = read_project(project or PROJECT_FILE, vary) if project or not toolchains else Project(())
    groups = (Group.of(toolchains, vary),) if toolchains else file.groups
    if toolchains and file.groups:
        logging.warning("The toolchains on the command line replace the matrices of %s, with their `vary`.", project)
    flags = dataclasses.replace(
        flags,
        cases=flags.cases or list(file.cases),
        known=flags.known or file.known,
        strict=flags.strict or file.strict,
        time_limit=file.time_limit if flags.time_limit is None else flags.time_limit,
    )
    inputs = dataclasses.replace(inputs, **{k: v for k, v in file.input_flags.items() if getattr(inputs, k) is None})
    if file.timeout and checks.timeout == CheckFlags.timeout:
        checks = dataclasses.replace(checks, timeout=file.timeout)
    plan = Plan(groups, parse_shard(flags.shard), side_called(groups, only) if only else None)
    limits = dataclasses.replace(costs, measure=costs.measure or file.measure).limits()
    run_and_exit("matrix", request_for(plan, flags, inputs, checks, limits and limits.over(file.cost_limits)), flags)
