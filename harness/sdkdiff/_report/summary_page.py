"""`report.md`: short enough for a CI job summary or a pull request."""

import dataclasses
from collections.abc import Sequence

from sdkdiff._report import markdown
from sdkdiff._report.content import Content
from sdkdiff._report.formats import TextTable, shorten

_MOST_ROWS = 100
_MOST_FACTORS = 8
_LONGEST_CELL = 200


def summary_page(content: Content) -> str:
    header, focus = content.run.header, content.focus
    parts = [f"# {markdown.escape(content.title)}", f"**{markdown.escape(content.conclusion)}**"]
    parts += map(markdown.escape, (content.tally, *content.notices))
    parts += _table(content.findings(), "changes.csv")
    parts += _table(content.scores(), "changes.csv")
    if focus and focus.run.verdict.metrics and len(content.run.cases) > 1:
        parts += _table(content.accuracy(focus.case.name), "runs.csv")
    parts += _table(content.accuracy(), "accuracy.csv")
    parts += _table(content.costs(), "costs.csv")
    parts += _table(content.common(_MOST_FACTORS), "common.csv")
    parts += _table(content.moves(), "moves.csv")
    parts += _table(content.by_cause(), "report.html")
    parts += _list("Not judged", content.unjudged)
    parts += _list("Not really compared", content.uncompared)
    parts += _list("Known issues that no longer fail", content.no_longer_failing)
    parts += _list("Notes", content.notes)
    if focus:
        parts += ["## Next", markdown.code_block("\n".join(content.commands(focus)), "sh")]
    parts.append(markdown.escape(f"Reference: stored outputs, else {header.reference}. CPU: {header.cpu}."))
    return "\n\n".join(parts) + "\n"


def _table(table: TextTable, rest_is_in: str) -> list[str]:
    if not table.rows:
        return []
    rows = [[shorten(cell, _LONGEST_CELL) for cell in row] for row in table.rows[:_MOST_ROWS]]
    more = [f"{len(table.rows) - len(rows):,} more rows are in `{rest_is_in}`."] * (len(table.rows) > len(rows))
    return [f"## {markdown.escape(table.title)}", markdown.table(dataclasses.replace(table, rows=rows)), *more]


def _list(title: str, lines: Sequence[str]) -> list[str]:
    items = [f"- {markdown.escape(line)}" for line in lines[:_MOST_ROWS]]
    more = [f"- {len(lines) - len(items):,} more are in `runs.csv`."] * (len(lines) > len(items))
    return [f"## {title}", "\n".join(items + more)] if lines else []
