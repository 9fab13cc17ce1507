"""`report.md`: short enough for a CI job summary or a pull request."""

import dataclasses
from collections.abc import Sequence

from sdkdiff._report import markdown
from sdkdiff._report.advice import ALREADY_WRONG, CauseText
from sdkdiff._report.content import Content
from sdkdiff._report.formats import TextTable, counted, shorten
from sdkdiff._report.model_table import legend

_MOST_ROWS = 100
_MOST_MODELS = 30
_MOST_CAUSES = 30
_MOST_FACTORS = 8
_LONGEST_CELL = 200
_LONGEST_LINE = 600


def summary_page(content: Content) -> str:
    parts = [f"# {markdown.escape(content.conclusion)}"]
    parts.append("\n".join(f"- **{mark}** = {markdown.escape(label)}" for mark, label in content.sides.named))
    parts += (f"**{markdown.escape(tally)}**" for tally in content.tallies)
    parts += map(markdown.escape, content.context)
    parts += _list("Not checked", content.not_checked)
    parts += _causes(content.causes_title, content.cause_texts(_MOST_CAUSES), len(content.causes))
    parts += _causes(ALREADY_WRONG, content.already_wrong[:_MOST_CAUSES], len(content.already_wrong))
    models = dataclasses.replace(content.model_table, footnote=legend(content.sides))
    parts += _table(models, "report.html", _MOST_MODELS)
    parts += _table(content.scores(), "changes.csv")
    parts += _table(content.costs(), "costs.csv")
    parts += _table(content.margins(), "runs.csv")
    parts += _table(content.common(_MOST_FACTORS), "common.csv")
    parts += _table(content.moves(), "moves.csv")
    parts += _list("Known issues that no longer fail", content.no_longer_failing)
    parts += _list("Fixed", content.fixed)
    parts += _list("What was not checked, by model", content.gaps)
    parts += _list("Notes", content.notes)
    parts += map(markdown.escape, (*content.from_cache, content.provenance))
    return "\n\n".join(parts) + "\n"


def _causes(title: str, shown: Sequence[CauseText], count: int) -> list[str]:
    parts = [f"## {title}"] if shown else []
    for cause in shown:
        parts.append(f"**{_line(cause.heading)}**")
        parts += [*map(_line, cause.lines), markdown.code_block(cause.command, "sh")]
    if more := count - len(shown):
        parts.append(f"`report.html` has {counted(more, 'more cause')}.")
    return parts


def _table(table: TextTable, rest_is_in: str, most: int = _MOST_ROWS) -> list[str]:
    if not table.rows:
        return []
    rows = [[shorten(cell, _LONGEST_CELL) for cell in row] for row in table.rows[:most]]
    more = [f"{len(table.rows) - len(rows):,} more rows are in `{rest_is_in}`."] if len(table.rows) > most else []
    return [f"## {markdown.escape(table.title)}", markdown.table(dataclasses.replace(table, rows=rows)), *more]


def _list(title: str, lines: Sequence[str]) -> list[str]:
    items = [f"- {_line(line)}" for line in lines[:_MOST_ROWS]]
    more = [f"- {len(lines) - len(items):,} more are in `runs.csv`."] if len(lines) > len(items) else []
    return [f"## {title}", "\n".join(items + more)] if lines else []


def _line(text: str) -> str:
    return markdown.escape(shorten(text.strip(), _LONGEST_LINE))
