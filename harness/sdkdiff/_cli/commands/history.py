from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def history(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that holds the run folders.")] = Path("reports"),
    case: Annotated[str | None, Option(metavar="GLOB", help="Show these cases, whether or not they changed.")] = None,
    last: Annotated[int, Option(min=1, help="Look back over this many runs.")] = 30,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also write history.csv, trends.csv and plots of costs here.")
    ] = None,
) -> None:
    """Show what is new, fixed, flaky or drifting over past runs."""
    from sdkdiff._core.outdir import OutDir
    from sdkdiff._report.files import write_csv
    from sdkdiff._report.history import cost_series, history_page, print_cost_history, print_history
    from sdkdiff._runs.history import read_history, trends

    rows = read_history(folder, last)
    latest = trends(rows)
    print_history(rows, latest, case)
    costs = cost_series(rows, case)
    print_cost_history(costs, everything=bool(case))
    if out:
        with OutDir(out, "history").writing(replace=False) as staging:
            write_csv(rows, staging / "history.csv")
            write_csv(latest.drop(columns=["statuses", "errors"]), staging / "trends.csv")
            (staging / "history.html").write_text(history_page(costs), encoding="utf-8", errors="replace")
