"""Trends over runs, in the terminal and as a page of plots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pandas as pd

from sdkdiff._check.costs.records import Cost
from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.status import Status
from sdkdiff._report import pictures
from sdkdiff._report.formats import TextTable, counted, number
from sdkdiff._report.html_page import page_template
from sdkdiff._report.terminal import console, print_lines, print_table
from sdkdiff._runs.history import KEYS
from sdkdiff._runs.tables import RATIO_COLUMNS

_MOST_PLOTTED = 60
_TITLES = {
    "new": "New since the run before",
    "fixed": "Fixed since the run before",
    "flaky": "Flaky",
    "drifting": "Drifting: still passing, but the error has grown by half or more",
    "not judged": "Not judged",
}
_QUIET_TITLES = {"still failing": "Still failing", "steady": "Steady"}
_BARS = "▁▂▃▄▅▆▇█"
_ROWS_SHOWN = 15


@dataclass(frozen=True)
class CostSeries:
    """How a cost's ratio went over past runs. Only ratios are shown, since times differ from machine to machine."""

    case: str
    variant: str
    toolchain: str
    cost: Cost
    points: tuple[tuple[str, float, bool], ...]
    """For each run: its name, the ratio or NaN, and whether that was a regression."""

    @property
    def ratios(self) -> list[float]:
        return [ratio for _, ratio, _ in self.points if math.isfinite(ratio)]


def cost_series(history: pd.DataFrame, pattern: str | None) -> list[CostSeries]:
    """Those that were worse in the latest run first, and then by their latest ratio."""
    series = []
    ever_measured = history[[*RATIO_COLUMNS.values()]].notna().any(axis=1).groupby([history[key] for key in KEYS])
    for key, rows in history[ever_measured.transform("any")].groupby(KEYS, sort=False):
        case, variant, toolchain = map(str, key)
        for cost, column in RATIO_COLUMNS.items():
            if rows[column].notna().any() and (not pattern or case == pattern or fnmatchcase(case, pattern)):
                worse = [cost in kinds.split("+") for kinds in rows["worse"]]
                points = tuple(zip(rows["run"], rows[column], worse, strict=True))
                series.append(CostSeries(case, variant, toolchain, cost, points))
    return sorted(series, key=lambda each: (not each.points[-1][2], each.cost is Cost.COMPILE_TIME, -each.ratios[-1]))


def history_page(series: Sequence[CostSeries]) -> str:
    return page_template("history.html").render(
        series=series[:_MOST_PLOTTED], left_out=len(series[_MOST_PLOTTED:]), plot=pictures.ratio_plot
    )


def print_history(history: pd.DataFrame, trends: pd.DataFrame, case: str | None) -> None:
    if case:
        names = list(trends["case"])
        trends = trends[[name == case or fnmatchcase(name, case) for name in names]]
        if trends.empty:
            raise UsageError(f"--case {case}: the latest run has no such case. {suggest(case, names)}")
    out, counts = console(), trends["trend"].value_counts()
    latest = f"; the latest is {history['run'].iloc[-1]}" if len(history) else ""
    tally = ", ".join(f"{counts[trend]} {trend}" for trend in (*_TITLES, *_QUIET_TITLES) if trend in counts)
    print_lines(out, [f"{counted(history['run'].nunique(), 'run')}{latest}: {tally}."], style="bold")
    for trend, title in {**_TITLES, **(_QUIET_TITLES if case or len(trends) <= _ROWS_SHOWN else {})}.items():
        rows = [
            [
                *(row["case"], row["variant"], row["toolchain"] + (" (emulated)" if row["emulated"] else "")),
                row["statuses"][-1] + (", regressed" if row["regressed"][-1] else ""),
                "".join(map(_mark, row["statuses"], row["regressed"])),
                *(_sparkline(row["errors"]), number(row["errors"][0]), number(row["errors"][-1])),
            ]
            for row in trends[trends["trend"] == trend].to_dict("records")
        ]
        headings = ["case", "variant", "toolchain", "now", "runs (x fails)", "RMS error", "first", "latest"]
        print_table(out, TextTable(title, headings, rows, 6), len(rows) if case else _ROWS_SHOWN, "trends.csv (--out)")


def print_cost_history(series: Sequence[CostSeries], everything: bool) -> None:
    rows = [
        [
            *(each.case, each.variant, each.toolchain, each.cost),
            "".join("x" if worse else "." if math.isfinite(ratio) else " " for _, ratio, worse in each.points),
            _sparkline([ratio for _, ratio, _ in each.points]),
            *(number(ratio, ".2f") for ratio in (each.ratios[0], each.ratios[-1])),
        ]
        for each in series
    ]
    headings = ["case", "variant", "toolchain", "cost", "runs (x worse)", "B / A", "first", "latest"]
    table = TextTable("Costs, the largest rise first", headings, rows, 6)
    print_table(console(), table, len(rows) if everything else _ROWS_SHOWN, "history.csv (--out)")


def _mark(status: str, regressed: bool) -> str:
    return "." if Status(status).passing and not regressed else "x"


def _sparkline(errors: Sequence[float]) -> str:
    top = max((error for error in errors if math.isfinite(error)), default=0) or 1
    return "".join(_BARS[round(error / top * (len(_BARS) - 1))] if math.isfinite(error) else " " for error in errors)
