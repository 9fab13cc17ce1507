"""What the reports say about costs."""

import statistics
from collections import defaultdict

from sdkdiff._check.costs.records import Cost, Figure, Source, Standing
from sdkdiff._report.formats import TextTable, counted
from sdkdiff._runs.run import Run, Step

_MARKS = {Source.MEASURED: "", Source.REPORTED: " (reported)", Source.ESTIMATED: " (estimated)"}
_ORDER = (Standing.WORSE, Standing.UNRESOLVED, Standing.WITHIN)


def cost_notices(run: Run) -> list[str]:
    if not any(step.before for step in run.steps):
        return []
    if run.header.cost_limits is None:
        return ["Costs were not measured: --measure compares latency, memory, compile time and size."]
    ratios = defaultdict(list)
    for _, figure in _figures(run):
        ratios[figure.cost].append(figure.ratio)
    typical = [f"{cost} {statistics.median(ratios[cost]):.2f}x" for cost in Cost if cost in ratios]
    said = [f"Costs, B over A, at the median: {', '.join(typical)}."] * bool(typical)
    missing = [cost for cost in Cost if cost not in ratios]
    return [" ".join(said + [f"Not measured: {', '.join(missing)}."] * bool(missing))]


def costs_by_case(run: Run) -> TextTable:
    """Those past their limit first, then the nearest to it."""
    figures = sorted(_figures(run), key=lambda item: (_ORDER.index(item[1].standing), -_nearness(item[1])))
    rows = [
        [
            *(step.case.name, step.run.variant, run.side(step.run).name * (len(run.header.sides) > 2)),
            *(figure.cost + _MARKS[figure.source], figure.standing, *map(figure.unit.text, (figure.a, figure.b))),
            *(f"{figure.ratio:.2f}", f"{figure.limit:.2f}" if figure.limit else "off", f"{figure.noise:.1%}"),
        ]
        for step, figure in figures
    ]
    headings = ["case", "variant", "on", "cost", "result", "A", "B", "B / A", "limit", "A against A"]
    cases = counted(len({step.case.position for step, _ in figures}), "case")
    return TextTable(f"Costs of {cases}", headings, rows, 5)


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
