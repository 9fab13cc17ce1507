"""`report.html`: one file that works offline."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from sdkdiff._core.status import Agreement
from sdkdiff._report.advice import ALREADY_WRONG
from sdkdiff._report.answer import tally
from sdkdiff._report.content import Content
from sdkdiff._report.formats import counted
from sdkdiff._report.model_details import model_details
from sdkdiff._report.model_table import legend
from sdkdiff._report.ratings import Rated
from sdkdiff._runs.decision import Rating
from sdkdiff._runs.steps import Step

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
        details = model_details(content.run, model, with_pictures=at < _MOST_WITH_PICTURES or _has_detail(model))
        texts = (text for section in details.sections for _, text in section.facts)
        yield {
            "id": f"model-{model.lead.case.position}",
            "kinds": _FILTERS[model.rating],
            "cells": cells,
            "shade": _shade(model.lead),
            "text": " ".join((model.lead.case.description, model.lead.run.variant, *texts)),
            "details": str(macros.details(model.lead.case, details)),
        }


def _has_detail(model: Rated) -> bool:
    return bool(model.lead.case.details)


def _shade(step: Step) -> int:
    found = step.difference
    if found.outputs is not Agreement.CHANGED:
        return 0
    return sum(found.size is None or not found.size < limit for limit in _SHADED_FROM)


def _as_script_data(data: object) -> Markup:
    """Only `</` and `<!` can end a script early. To escape every bracket would double the page."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return Markup(text.replace("</", "<\\/").replace("<!", "\\u003c!"))
