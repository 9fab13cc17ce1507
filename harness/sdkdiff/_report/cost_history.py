"""How each cost's ratio went over past runs. Only ratios are shown, since times differ from machine to machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pandas as pd

from sdkdiff._check.costs.records import Cost
from sdkdiff._report import pictures
from sdkdiff._report.html_page import page_template
from sdkdiff._runs.cost_table import RATIO_COLUMNS
from sdkdiff._runs.history import KEYS

_MOST_PLOTTED = 60


@dataclass(frozen=True)
class CostSeries:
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
