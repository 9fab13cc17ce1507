from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sdkdiff._cli.flags import with_flags
from sdkdiff._cli.run_flags import RUN_SETTINGS, RunFlags, run_and_exit
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import UserSettings


@with_flags(*RUN_SETTINGS)
def matrix(
    asked: UserSettings,
    flags: RunFlags,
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
    from sdkdiff._runs.project import PROJECT_FILE, read_project

    if no_project and (project or not toolchains):
        raise UsageError("--no-project needs toolchains on the command line, and no --project.")
    if project or not toolchains or (PROJECT_FILE.exists() and not no_project):
        groups, in_file = read_project(project or PROJECT_FILE, asked.vary, toolchains or ())
    else:
        groups, in_file = (Group.of(toolchains, asked.vary),), UserSettings()
    plan = Plan(groups, parse_shard(flags.shard), side_called(groups, only) if only else None)
    run_and_exit("matrix", plan, asked.over(in_file), flags)
