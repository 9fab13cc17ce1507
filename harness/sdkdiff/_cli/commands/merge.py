from pathlib import Path
from typing import Annotated

from typer import Argument

from sdkdiff._cli.flags import Out
from sdkdiff._cli.run_flags import report_and_exit


def merge(
    parts: Annotated[list[Path], Argument(metavar="DIR...", help="The parts, or a folder of them.")], out: Out = None
) -> None:
    """Join the parts of a run made with --shard or --only.

    Refuses parts that are missing or belong to another run. Exit codes are those of compare.
    """
    from sdkdiff._runs.merge import merge_runs

    report_and_exit("merge", out, lambda folder: merge_runs(parts, folder))
