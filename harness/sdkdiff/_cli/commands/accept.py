from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def accept(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    known: Annotated[Path, Option(metavar="FILE", help="The file to add to or make.")] = Path("known-issues.toml"),
    reason: Annotated[str, Option(help="Why these may fail. Default: what each run reported.")] = "",
    link: Annotated[str, Option(help="Where they are tracked.")] = "",
) -> None:
    """List as known issues what stands in a run's way: regressions, models that are already wrong, missing evidence."""
    from sdkdiff._report.formats import counted
    from sdkdiff._runs import accept as accepting
    from sdkdiff._runs.folder import read_run

    if added := accepting.accept(read_run(folder), known, reason, link):
        print(f"Added {counted(added, 'issue')} to {known}. Give it to later runs with --known, or in sdkdiff.toml.")
    else:
        print(f"{folder} has no new failure that {known} lacks.")
