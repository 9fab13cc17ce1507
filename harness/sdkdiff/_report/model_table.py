"""The tables that set A beside B, model by model: results, margins, scores and costs."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

from sdkdiff._check.costs.records import Cost, CostSource, Figure, Standing
from sdkdiff._core.status import Agreement, Status
from sdkdiff._report.answer import Rated
from sdkdiff._report.formats import ACCURACY_HEADINGS, Sides, TextTable, accuracy_cells, counted, number
from sdkdiff._runs.decision import RunStep
from sdkdiff._runs.records import RunRecord
from sdkdiff._runs.run import Run

_SIGNS = {Status.BROKEN: "!", Status.UNSUPPORTED: "-", Status.INCONCLUSIVE: "?", Status.PASS: "✓"}
"""The least reassuring first. A fault comes before them all."""
_FAULT = "✗"
_HEADINGS = ("model", "pair", "result", "status", "outputs", "score", "offloaded", "latency", "memory", "SQNR dB")
_TEXT_COLUMNS = 5
_MARGIN_COLUMNS = 5
"""With Pearson's, which forum reports quote beside them."""
_SOURCE_MARKS = {CostSource.MEASURED: "", CostSource.REPORTED: " (reported)", CostSource.ESTIMATED: " (estimated)"}
_WORST_FIRST = (Standing.WORSE, Standing.UNRESOLVED, Standing.WITHIN)


def model_table(models: Sequence[Rated], sides: Sides) -> TextTable:
    """One row for each model, with A beside B: of its variants and pairs, the one that gave its result."""
    rows = [
        [model.lead.case.name, sides.pair(model.lead), model.word, _statuses(model, sides), *_cells(model.lead)]
        for model in models
    ]
    optional = len(_HEADINGS) - _TEXT_COLUMNS
    title = "Models, A → B" if sides.is_pair else "Models"
    return TextTable(title, _HEADINGS, rows, _TEXT_COLUMNS, optional_columns=optional).without_empty_columns()


def legend(sides: Sides) -> str:
    signs = ", ".join([f"{_FAULT} a fault, or lost", *(f"{sign} {status}" for status, sign in _SIGNS.items())])
    sentences = {
        "Outputs moved by the RMS of B - A over the RMS of A.": len(sides.marks) > 1,
        "SQNR is against the reference.": True,
        "A model's row is that of its least reassuring variant.": any(map(any, sides.header.variants)),
        f"Status has a sign for each toolchain in order: {signs}.": sides.is_matrix,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def margin_table(name: str, runs: Sequence[RunRecord], sides: Sides) -> TextTable:
    rows = [[sides.mark(run), run.variant, *accuracy_cells(run.verdict.metrics)] for run in runs if run.verdict.metrics]
    title, headings = f"Share of values within a margin of the reference: {name}", ["", "variant", *ACCURACY_HEADINGS]
    optional = len(ACCURACY_HEADINGS) - _MARGIN_COLUMNS
    return TextTable(title, headings, rows, 2, optional_columns=optional).without_empty_columns()


def _statuses(model: Rated, sides: Sides) -> str:
    """In a matrix, a sign for each toolchain, so that the column is a map of model by version."""
    if not sides.is_matrix:
        return " → ".join(
            f"{run.status}, lost" if run.status.passing and run.verdict.lost else run.status for run in model.lead.sides
        )
    order, groups = [_FAULT, *_SIGNS.values()], [""] * len(sides.header.variants)
    for position, side in enumerate(sides.header.sides):
        signs = (
            _FAULT if run.verdict.lost else _SIGNS.get(run.status, _FAULT)
            for run in model.lead.case.runs
            if run.side == position
        )
        groups[side.group] += min(signs, key=order.index, default="·")
    return " ".join(groups)


def _cells(step: RunStep) -> list[str]:
    def beside(text_of: Callable[[RunRecord], str | None]) -> str:
        texts = [text_of(side) for side in step.sides]
        return " → ".join(text or "-" for text in texts) if any(texts) else ""

    return [
        _outputs_text(step),
        beside(lambda run: None if run.score is None else f"{run.score:.1%}"),
        beside(lambda run: _share(run.offload.share) if run.offload else None),
        *(_cost_text(step, cost) for cost in (Cost.LATENCY, Cost.MEMORY)),
        beside(lambda run: _decibels(run.verdict.metrics.sqnr_db) if run.verdict.metrics else None),
    ]


def _outputs_text(step: RunStep) -> str:
    found = step.difference
    if found.outputs is Agreement.CHANGED and found.size is not None:
        return f"moved {float(f'{found.size:.2g}'):g}"
    return found.outputs or ""


def _share(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else "99%" if 0.99 < share < 1 else f"{share:.0%}"


def _decibels(value: float) -> str:
    return number(value, ".1f").replace("inf", "∞")


def _cost_text(step: RunStep, cost: Cost) -> str:
    figure = step.costs.figure(cost)
    if figure is None:
        return ""
    before, after = map(figure.unit.text, (figure.a, figure.b))
    unit = after[after.index(" ") :]
    return f"{before.removesuffix(unit)} → {after}" + (" (est.)" if figure.source is CostSource.ESTIMATED else "")


def _scored_steps(run: Run) -> list[RunStep]:
    """The comparisons that have two scores, the largest drop first."""
    steps = [step for step in run.steps if step.difference.score]
    return sorted(steps, key=lambda step: -step.difference.score.drop if step.difference.score else 0)


def scores_matter(run: Run) -> bool:
    """A score regressed, or most models have one. Otherwise a short summary has better things to say."""
    fell = any(step.difference.score and step.difference.score.regressed for step in run.steps)
    return fell or 2 * sum(bool(case.metric) for case in run.cases) >= len(run.cases)


def scores_by_case(run: Run) -> TextTable:
    rows = []
    alone = [step for step in run.steps if step.run.score is not None and len(run.header.sides) == 1]
    for step in (*_scored_steps(run), *alone):
        score = step.difference.score
        on = Sides(run.header).pair(step)
        start = [step.case.name, step.run.variant, on, step.case.metric, number(step.case.float_score, ".2%")]
        if score is None:
            rows.append([*start, number(step.run.score, ".2%"), *[""] * 5])
            continue
        interval = f"{score.low * 100:+.2f} to {score.high * 100:+.2f}"
        counts = (f"{count:,}" for count in (score.lost_count, score.gained_count, score.items))
        rows.append([*start, "", f"{score.score_a:.2%} → {score.score_b:.2%}", interval, *counts])
    headings = [
        "model",
        "variant",
        "pair",
        "metric",
        "float",
        "score",
        "A → B",
        "95% interval",
        "worse",
        "better",
        "of",
    ]
    return TextTable("Scores on labelled data", headings, rows, 4, "The interval is of B - A, in points.", 3)


def costs_by_case(run: Run) -> TextTable:
    """Those past their limit first, then the nearest to it."""
    figures = [(step, figure) for step in run.steps for figure in step.costs.figures]
    figures.sort(key=lambda item: (_WORST_FIRST.index(item[1].standing), -_nearness(item[1])))
    rows = [
        [
            *(step.case.name, step.run.variant, Sides(run.header).pair(step)),
            *(
                figure.cost + _SOURCE_MARKS[figure.source] + (figure.shape and f", {figure.shape}"),
                figure.standing,
                *map(figure.unit.text, (figure.a, figure.b)),
            ),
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


def _nearness(figure: Figure) -> float:
    return (figure.ratio - 1) / (figure.limit - 1) if figure.limit else 0
