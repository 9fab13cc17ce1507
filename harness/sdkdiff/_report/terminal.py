"""The conclusion of a run in one screen. Detail is left to the files."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from sdkdiff._report.content import Content
from sdkdiff._report.formats import TextTable, printable, shorten
from sdkdiff._runs.run import EXIT_OK

_FINDINGS_SHOWN = 6
_NEW_FINDINGS_SHOWN = 12
_ROWS_SHOWN = 4
_LINES_SHOWN = 3
_NOTES_SHOWN = 2
_ACCURACY_ROWS_SHOWN = 12
_WIDTH_OF_A_LOG = 160
_NARROWEST_TEXT = 24
_STRONG_CORRELATION = 0.35
_GAP = "  "


def console() -> Console:
    """Plain text goes out as it is: no markup, no emoji codes, and no wrapping that would break a command."""
    width = shutil.get_terminal_size((_WIDTH_OF_A_LOG, 0)).columns
    return Console(file=sys.stdout, width=width, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_run(content: Content, folder: Path) -> None:
    out, run, focus = console(), content.run, content.focus
    out.print(printable(content.title), style="bold")
    out.print(Text.assemble((printable(content.conclusion), "bold green" if run.exit_code == EXIT_OK else "bold red")))
    print_lines(out, [content.tally, *content.notices], style="dim")
    new = sum(step.new_trouble for step in run.troubles)
    print_table(out, content.findings(), max(_FINDINGS_SHOWN, min(new, _NEW_FINDINGS_SHOWN)), "changes.csv")
    print_table(out, content.scores(), _ROWS_SHOWN, "changes.csv")
    if focus is None:
        print_table(out, content.accuracy(), _ACCURACY_ROWS_SHOWN, "accuracy.csv")
    elif focus.run.verdict.metrics and len(focus.run.faults) > len(focus.costs.worse):
        sides = [record.side for record in filter(None, (focus.before, focus.run))]
        print_table(out, content.accuracy(focus.case.name, sides), _ACCURACY_ROWS_SHOWN, "runs.csv")
    if any(cause.proved for cause in content.causes):
        print_table(out, content.by_cause(), _FINDINGS_SHOWN, "report.md")
    elif focus:
        common = content.common(_ROWS_SHOWN, _STRONG_CORRELATION, [run.side(focus.run)])
        print_table(out, common, _ROWS_SHOWN, "common.csv")
    print_table(out, content.costs(), _ROWS_SHOWN, "costs.csv")
    print_table(out, content.moves(), _LINES_SHOWN, "moves.csv")
    out.print()
    _print_some(out, "Not judged", content.unjudged, "yellow")
    _print_some(out, "Not really compared", content.uncompared, "yellow", _LINES_SHOWN if run.header.strict else 1)
    _print_some(out, "Good news", content.no_longer_failing, "green")
    _print_some(out, "Note", content.notes, "dim", _NOTES_SHOWN + min(len(content.unused), _NEW_FINDINGS_SHOWN))
    if focus:
        print_lines(out, [f"Next: {content.commands(focus)[0]}"])
    print_lines(out, [f"Report: {folder / 'report.html'}"])


def print_lines(out: Console, lines: Sequence[str], style: str = "") -> None:
    for line in lines:
        out.print(printable(line), style=style)


def print_table(out: Console, table: TextTable, most_rows: int, rest_is_in: str) -> None:
    """One line a row. If that is too wide, the last text column is cut short: names and numbers never are."""
    if not table.rows:
        return
    lines = [[printable(cell) for cell in row] for row in (table.headings, *table.rows[:most_rows])]
    widths = [max(len(line[column]) for line in lines) for column in range(len(table.headings))]
    excess = sum(widths) + len(_GAP) * len(widths) - out.width
    if excess > 0 and table.headings[table.text_columns - 1].startswith("why"):
        elastic = table.text_columns - 1
        widths[elastic] = min(widths[elastic], max(widths[elastic] - excess, _NARROWEST_TEXT))
    out.print()
    out.print(printable(table.title), style="bold")
    for number, line in enumerate(lines):
        cells = [
            shorten(cell, width).ljust(width) if column < table.text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        out.print((_GAP + _GAP.join(cells)).rstrip(), style="" if number else "dim")
    if len(table.rows) > most_rows:
        out.print(f"{_GAP}... and {len(table.rows) - most_rows:,} more in {rest_is_in}", style="dim")


def _print_some(out: Console, prefix: str, lines: Sequence[str], style: str, most: int = _LINES_SHOWN) -> None:
    print_lines(out, [f"{prefix}: {line}" for line in lines[:most]], style)
    if len(lines) > most:
        out.print(f"{prefix}: {len(lines) - most:,} more in report.md", style=style)
