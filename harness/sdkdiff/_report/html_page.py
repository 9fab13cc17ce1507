"""`report.html`: one file that works offline."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from sdkdiff._check.change import moved_nodes
from sdkdiff._report import pictures
from sdkdiff._report.content import Content
from sdkdiff._report.formats import counted, number, printable, shorten
from sdkdiff._report.scores import scored_steps
from sdkdiff._runs.causes import worth_drawing
from sdkdiff._runs.records import Detail
from sdkdiff._runs.run import EXIT_OK, Step

_MOST_FACTORS = 8
_MOST_LISTED = 200
_LONGEST_REASON = 300


@dataclass(frozen=True)
class _Figure:
    caption: str
    picture: Markup
    wide: bool = False


def html_page(content: Content) -> str:
    run, focus = content.run, content.focus
    anchors = {id(step): f"failure-{at}" for at, step in enumerate(worth_drawing(run)) if step.detail}
    focused = focus and focus.run.verdict.metrics and len(run.cases) > 1
    tables = [
        content.scores(),
        *([content.accuracy(focus.case.name)] if focus and focused else []),
        *(content.accuracy(), content.costs(), content.common(_MOST_FACTORS), content.moves()),
    ]
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(counted=counted, number=number, printable=printable)
    return environment.get_template("report.html").render(
        content=content,
        header=run.header,
        ok=run.exit_code == EXIT_OK,
        tables=[table for table in tables if table.rows],
        grid=_grid(content, anchors),
        anchor=lambda step: anchors.get(id(step)),
        figures=lambda step: list(_figures(content, step)),
        scored=scored_steps(run),
        most_listed=_MOST_LISTED,
    )


def _grid(content: Content, anchors: dict[int, str]) -> list[dict[str, Any]]:
    """The heat map as data, the rows that matter most first. The page draws only those that fit its filter."""
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for step in content.run.steps:
        run = step.run
        blank = {"case": step.case.name, "variant": run.variant, "cells": [None] * len(content.run.header.sides)}
        row = rows.setdefault((step.case.position, run.variant), {**blank, "about": step.case.description, "flags": []})
        reason = shorten("; ".join(filter(None, (step.remark or run.verdict.reason, *step.notes))), _LONGEST_REASON)
        change = f"{step.change or ''}{', known' * run.known}".removeprefix(", ").replace("same", "")
        ratio = number(run.verdict.budget_ratio, ".2g") if run.verdict.budget_ratio else ""
        row["cells"][run.side] = [run.status, ratio, change, reason, anchors.get(id(step), "")]
        flags = {"new": step.new_trouble, "trouble": step.trouble, "failing": not run.status.passing}
        row["flags"] += [flag for flag, raised in flags.items() if raised] + [run.status, *filter(None, [step.change])]
    return sorted(rows.values(), key=lambda row: [flag not in row["flags"] for flag in ("new", "trouble", "failing")])


def _figures(content: Content, step: Step) -> Iterator[_Figure]:
    detail = step.detail
    assert detail
    if detail.expected:
        yield from _value_figures(detail, step.run.verdict.output)
    if detail.by_layer:
        ends = detail.by_layer[0][0], detail.by_layer[-1][0]
        caption = "Error by layer, relative to the layer's values, with what it inherits"
        yield _Figure(caption, pictures.bar_chart("Error by layer", detail.by_layer, ends))
    moved = moved_nodes(step.before.placement, step.run.placement) if step.before else []
    placed = [run for run in (step.before, step.run) if run and run.placement] or [step.run]
    more = f", without its last {counted(detail.nodes_not_drawn, 'node')}" * bool(detail.nodes_not_drawn)
    for run in placed if detail.graph else ():
        legend = f": filled nodes are offloaded{', heavy borders moved' * bool(moved)}" * bool(run.placement)
        caption = f"The graph on {content.run.side(run).label}{more}{legend}"
        yield _Figure(caption, pictures.placement_graph(detail.graph, run.placement, moved), wide=True)


def _value_figures(detail: Detail, output: str) -> Iterator[_Figure]:
    shape = "x".join(map(str, detail.shape)) or "a scalar"
    yield _Figure(
        f"Expected (line) and actual (crosses) in {output} ({shape}), flattened", pictures.values_plot(detail)
    )
    if detail.channels > 1:
        per_bar = -(-detail.channels // len(detail.by_channel))
        bars = [(f"channel {at * per_bar}", error) for at, error in enumerate(detail.by_channel)]
        yield _Figure(
            "Largest error by channel", pictures.bar_chart("Error by channel", bars, ("0", str(detail.channels - 1)))
        )
    if sum(map(len, detail.by_position)) > 1:
        yield _Figure("Largest error by position: darker is worse", pictures.position_map(detail.by_position))
