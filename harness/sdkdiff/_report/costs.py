"""What the reports say about costs."""

import statistics
from collections import defaultdict

from sdkdiff._check.costs.records import Cost, Figure, Source, Standing
from sdkdiff._report.formats import TextTable, counted
from sdkdiff._report.sides import Sides
from sdkdiff._runs.run import Run
from sdkdiff._runs.steps import Step

_MARKS = {Source.MEASURED: "", Source.REPORTED: " (reported)", Source.ESTIMATED: " (estimated)"}
_ORDER = (Standing.WORSE, Standing.UNRESOLVED, Standing.WITHIN)


def costs_not_measured(run: Run) -> list[str]:
    if run.header.cost_limits is None:
        return ["latency, memory, compile time and size (add --measure)"]
    measured = {figure.cost for _, figure in _figures(run)}
    missing = [cost.replace("-", " ") for cost in Cost if cost not in measured]
    return [f"{', '.join(missing)} (no figure from both sides)"] if missing else []


def costs_by_case(run: Run) -> TextTable:
    """Those past their limit first, then the nearest to it."""
    figures = sorted(_figures(run), key=lambda item: (_ORDER.index(item[1].standing), -_nearness(item[1])))
    rows = [
        [
            *(step.case.name, step.run.variant, Sides(run.header).pair(step)),
            *(figure.cost + _MARKS[figure.source], figure.standing, *map(figure.unit.text, (figure.a, figure.b))),
            *(f"{figure.ratio:.2f}", f"{figure.limit:.2f}" if figure.limit else "off", f"{figure.noise:.1%}"),
        ]
        for step, figure in figures
    ]
    headings = ["model", "variant", "pair", "cost", "result", "A", "B", "B / A", "limit", "A against A"]
    ratios = defaultdict(list)
    for _, figure in figures:
        ratios[figure.cost].append(figure.ratio)
    typical = [f"{cost} {statistics.median(ratios[cost]):.2f}x" for cost in Cost if cost in ratios]
    title = f"Costs of {counted(len({step.case.position for step, _ in figures}), 'model')}"
    footnote = f"B over A at the median: {', '.join(typical)}." if len(rows) > len(typical) else ""
    return TextTable(title, headings, rows, 5, footnote, optional_columns=2)


def measuring_flags(run: Run, step: Step) -> list[str]:
    """What another command needs to see the same cost regression."""
    if not step.costs.worse:
        return []
    limits = [f"{cost}={f'{ratio:g}x' if ratio else 'off'}" for cost, ratio in (run.header.cost_limits or {}).items()]
    return ["--measure", *(word for limit in limits for word in ("--cost-limit", limit))]


def _figures(run: Run) -> list[tuple[Step, Figure]]:
    return [(step, figure) for step in run.steps for figure in step.costs.figures]


def _nearness(figure: Figure) -> float:
    return (figure.ratio - 1) / (figure.limit - 1) if figure.limit else 0
