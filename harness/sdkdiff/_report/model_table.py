"""One row for each model, with A beside B."""

from collections.abc import Callable, Sequence

from sdkdiff._check.costs.records import Cost, Source
from sdkdiff._core.status import Agreement, Status
from sdkdiff._report.formats import ACCURACY_HEADINGS, TextTable, accuracy_cells, number
from sdkdiff._report.ratings import Rated
from sdkdiff._report.sides import Sides
from sdkdiff._runs.records import RunRecord
from sdkdiff._runs.steps import Step

_SIGNS = {Status.BROKEN: "!", Status.UNSUPPORTED: "-", Status.INCONCLUSIVE: "?", Status.PASS: "✓"}
"""The least reassuring first. A fault comes before them all."""
_FAULT = "✗"
_HEADINGS = ("model", "pair", "result", "status", "outputs", "score", "offloaded", "latency", "memory", "SQNR dB")
_TEXT_COLUMNS = 5
_MARGIN_COLUMNS = 5
"""With Pearson's, which forum reports quote beside them."""


def model_table(models: Sequence[Rated], sides: Sides) -> TextTable:
    """Of a model's variants and pairs, each row has the one that gave its result."""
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


def _cells(step: Step) -> list[str]:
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


def _outputs_text(step: Step) -> str:
    found = step.difference
    if found.outputs is Agreement.CHANGED and found.size is not None:
        return f"moved {float(f'{found.size:.2g}'):g}"
    return found.outputs or ""


def _share(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else "99%" if 0.99 < share < 1 else f"{share:.0%}"


def _decibels(value: float) -> str:
    return number(value, ".1f").replace("inf", "∞")


def _cost_text(step: Step, cost: Cost) -> str:
    figure = step.costs.figure(cost)
    if figure is None:
        return ""
    before, after = map(figure.unit.text, (figure.a, figure.b))
    unit = after[after.index(" ") :]
    return f"{before.removesuffix(unit)} → {after}" + (" (est.)" if figure.source is Source.ESTIMATED else "")
