"""`report.html`: one file that works offline."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from sdkdiff._check.settle import moved_nodes
from sdkdiff._core.status import Agreement, Worse
from sdkdiff._core.textfiles import first_and_more
from sdkdiff._report import pictures
from sdkdiff._report.advice import ALREADY_WRONG, next_commands, ways_round
from sdkdiff._report.answer import Rated, rating_word, tally
from sdkdiff._report.content import Content
from sdkdiff._report.formats import (
    ACCURACY_HEADINGS,
    Sides,
    TextTable,
    accuracy_cells,
    counted,
    number,
    shorten,
)
from sdkdiff._report.model_table import legend
from sdkdiff._report.steps import changed_text, divergence_text, predictions_of
from sdkdiff._runs.decision import Decision, Rating, RunStep
from sdkdiff._runs.records import Detail, RunRecord
from sdkdiff._runs.run import Run

_MOST_FACTORS = 8
_MOST_LISTED = 200
_MOST_WITH_PICTURES = 500
_SHADED_FROM = (0.001, 0.01, 0.1)
"""How far outputs must move, as a share of their RMS, for each darker shade."""
_FILTERS = {
    Rating.WORSE: "worse new",
    Rating.KNOWN_WORSE: "worse known",
    Rating.UNTOLD: "not-compared",
    Rating.KNOWN_UNTOLD: "not-compared",
    Rating.WRONG: "wrong",
    Rating.KNOWN_WRONG: "wrong",
    Rating.APART: "apart",
    Rating.FIXED: "changed fixed",
    Rating.CHANGED: "changed",
    Rating.IDENTICAL: "identical",
}
"""Also the rows' CSS classes."""
_MOST_SECTIONS = 4
_LONGEST_REASON = 600


def page_template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(counted=counted)
    return environment.get_template(name)


def html_page(content: Content) -> str:
    models = content.model_table
    tables = [content.scores(), content.costs(), content.common(_MOST_FACTORS), content.moves()]
    if len(content.models) > 1:  # A lone model's row is open, and has them.
        tables.insert(2, content.margins())
    one_tally = content.models and not content.sides.is_matrix
    return page_template("report.html").render(
        content=content,
        header=content.run.header,
        counts=[(_FILTERS[rating].split()[0], text) for rating, text in tally(content.models)] if one_tally else [],
        causes=content.cause_texts(_MOST_LISTED),
        wrong_title=ALREADY_WRONG,
        models=models,
        filters={name for model in content.models for name in _FILTERS[model.rating].split()},
        legend=legend(content.sides),
        rows=_as_script_data(list(_rows(content))),
        tables=[table for table in tables if table.rows],
        most_listed=_MOST_LISTED,
        most_with_pictures=_MOST_WITH_PICTURES,
    )


def _rows(content: Content) -> Iterator[dict[str, Any]]:
    """Each with its details as HTML, which the page parses only when the row is opened."""
    macros: Any = page_template("model.html").module
    for at, (model, cells) in enumerate(zip(content.models, content.model_table.rows, strict=True)):
        details = _model_details(
            content.run, model, with_pictures=at < _MOST_WITH_PICTURES or bool(model.lead.case.details)
        )
        texts = (text for section in details.sections for _, text in section.facts)
        yield {
            "id": f"model-{model.lead.case.position}",
            "kinds": _FILTERS[model.rating],
            "cells": cells,
            "shade": _shade(model.lead),
            "text": " ".join((model.lead.case.description, model.lead.run.variant, *texts)),
            "details": str(macros.details(model.lead.case, details)),
        }


def _shade(step: RunStep) -> int:
    found = step.difference
    if found.outputs is not Agreement.CHANGED:
        return 0
    return sum(found.size is None or not found.size < limit for limit in _SHADED_FROM)


def _as_script_data(data: object) -> Markup:
    """Only `</` and `<!` can end a script early. To escape every bracket would double the page."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return Markup(text.replace("</", "<\\/").replace("<!", "\\u003c!"))


@dataclass(frozen=True)
class PageFigure:
    caption: str
    picture: Markup
    wide: bool = False
    fits_itself: bool = False


def _figures_of(step: RunStep, sides: Sides) -> list[PageFigure]:
    values = _value_figures(step.detail, step.run.verdict.output) if step.detail and step.detail.expected else ()
    kinds = (_scene_figures, _steps_figure, _layer_figure, _placement_figure)
    return [*(figure for kind in kinds for figure in kind(step, sides)), *values]


def _steps_figure(step: RunStep, sides: Sides) -> Iterator[PageFigure]:
    if (steps := step.difference.steps) and step.before:
        lines = f"thick for {sides.mark(step.before)}, thin for {sides.mark(step.run)}"
        caption = f"The relative error of {steps.output} at each step of {steps.name}: {lines}"
        yield PageFigure(caption, pictures.steps_plot(steps), wide=True)


def _scene_figures(step: RunStep, sides: Sides) -> Iterator[PageFigure]:
    order = ", ".join(["float", *map(sides.mark, step.sides)])
    for at, scene in enumerate(step.case.scenes):
        found = [scene.boxes, *(run.boxes[at] if at < len(run.boxes) else None for run in step.sides)]
        row = Markup('<div class="scenes">{}</div>').format(
            Markup().join(pictures.boxes_on(scene, each) for each in found)
        )
        yield PageFigure(f"Boxes in {scene.name}, with class and score: {order}", row, fits_itself=True)


def _layer_figure(step: RunStep, sides: Sides) -> Iterator[PageFigure]:
    before, after = _own_errors(step.before), _own_errors(step.run)
    what = "Each layer's own relative error, when it is cut out and fed the reference's activations"
    if step.detail and step.detail.by_layer and not (before and after):
        before, after = dict(step.detail.by_layer_before), dict(step.detail.by_layer)
        what = "Each layer's relative error, with what it inherits"
    if after:
        worse = (step.explained and step.explained.nodes) or step.difference.nodes or step.run.verdict.piece
        dots = f"dots for {sides.mark(step.before)}, " if before and step.before else ""
        caption = f"{what}: {dots}crosses for {sides.mark(step.run)}"
        if any(layer in after for layer in worse):
            caption += ", and a band at the layers at fault"
        if Worse.VALUES in step.difference.worse and not step.difference.nodes:
            caption += ". A fault of fused nodes may not show here"
        yield PageFigure(caption, pictures.layer_plot(before, after, worse), wide=True)


def _own_errors(run: RunRecord | None) -> dict[str, float]:
    if run is None or run.layers is None:
        return {}
    found = {
        each.nodes[0]: max(error.rms for error in each.errors.values())
        for each in run.layers.singly.subgraphs
        if each.errors
    }
    return {node: found[node] for node in run.layers.nodes if node in found}


def _placement_figure(step: RunStep, sides: Sides) -> Iterator[PageFigure]:
    placed = {sides.mark(run): run.placement for run in step.sides if run.placement}
    if nodes := [node for node in step.case.operators if any(node in placement for placement in placed.values())]:
        moved = moved_nodes(step.before.placement, step.run.placement) if step.before else []
        caption = f"Placement of the {counted(len(nodes), 'node')}, in order: filled ones are offloaded"
        caption += f". Underlined, these moved: {first_and_more(moved, 5)}" if moved else ""
        yield PageFigure(caption, pictures.placement_strips(placed, nodes, set(moved)), wide=True)


def _value_figures(detail: Detail, output: str) -> Iterator[PageFigure]:
    shape = "x".join(map(str, detail.shape)) or "a scalar"
    yield PageFigure(f"Expected (line) and actual (crosses) in {output} ({shape})", pictures.values_plot(detail))
    if detail.channels > 1:
        per_bar = -(-detail.channels // len(detail.by_channel))
        bars = [(f"channel {at * per_bar}", error) for at, error in enumerate(detail.by_channel)]
        ends = "0", str(detail.channels - 1)
        yield PageFigure("Largest error by channel", pictures.bar_chart("Error by channel", bars, ends))
    if sum(map(len, detail.by_position)) > 1:
        yield PageFigure("Largest error by position", pictures.position_map(detail.by_position))


@dataclass(frozen=True)
class Section:
    """One variant on one pair of toolchains."""

    step: RunStep
    title: str
    facts: list[tuple[str, str]]
    figures: list[PageFigure]
    commands: list[str]


@dataclass(frozen=True)
class ModelDetails:
    """What a model's row opens to."""

    sections: list[Section]
    runs: TextTable
    remarks: list[str]
    """On the variants and pairs that have no section, and the notes."""


def _model_details(run: Run, model: Rated, *, with_pictures: bool) -> ModelDetails:
    sides = Sides(run.header)
    others = [item for item in model.decided if item[0] is not model.lead]
    notable = (item for item in others if item[0].detail or item[1].rating.blocks)
    shown = [(model.lead, model.decision), *notable][:_MOST_SECTIONS]
    sections = [
        Section(
            step,
            _title(run, step, decision) if others or step.run.variant else "",
            _facts(step, decision),
            _figures_of(step, sides) if with_pictures else [],
            next_commands(run, step) if step.trouble or step.run.root_cause else [],
        )
        for step, decision in shown
    ]
    rest = [item for item in others if not any(item is each for each in shown)]
    remarks = [
        f"{_title(run, step, each)}: {shorten(each.reason, _LONGEST_REASON)}" for step, each in rest if each.reason
    ]
    notes = dict.fromkeys(note for step, _ in model.decided for note in _notes(step))
    return ModelDetails(sections, _runs_table(model, sides), [*remarks, *(f"Note: {note}" for note in notes)])


def _title(run: Run, step: RunStep, decision: Decision) -> str:
    return ", ".join(filter(None, (Sides(run.header).pair(step), step.run.variant, rating_word(decision.rating, step))))


def _notes(step: RunStep) -> list[str]:
    of_a = (*step.before.verdict.notes, *step.before.notes) if step.before else ()
    return [*step.notes, *(f"on A, {note}" for note in of_a if note not in step.notes)]


def _facts(step: RunStep, decision: Decision) -> list[tuple[str, str]]:
    explained, listing, score = step.explained, decision.listing, step.difference.score
    nodes = (explained and explained.nodes) or step.difference.nodes
    found = {
        "Why": shorten(decision.reason, _LONGEST_REASON),
        "Known issue": listing and listing.reason,
        "Cause": (explained and explained.cause) or (step.run.root_cause and step.run.root_cause.text),
        "At fault" if explained and explained.nodes else "Worse layers": shorten(", ".join(nodes), _LONGEST_REASON),
        "Pattern": (explained and explained.pattern) or (step.detail and step.detail.pattern),
        "Score": score and not score.regressed and score.summary,
        "Predictions": (tokens := predictions_of(step)) and divergence_text(tokens),
        "Changed text": tokens and "; ".join(map(changed_text, tokens.texts)),
        "Costs": "; ".join(figure.text for figure in step.costs.figures),
    }
    return [*((label, text) for label, text in found.items() if text), *ways_round(step)]


def _runs_table(model: Rated, sides: Sides) -> TextTable:
    rows = [
        [
            *(sides.mark(run), run.variant, run.status, run.health, number(run.verdict.budget_ratio, ",.2f")),
            *(accuracy_cells(run.verdict.metrics) if run.verdict.metrics else [""] * len(ACCURACY_HEADINGS)),
        ]
        for run in model.lead.case.runs
    ]
    headings = ["", "variant", "status", "health", "error / budget", *ACCURACY_HEADINGS]
    return TextTable("", headings, rows, 4).without_empty_columns()
