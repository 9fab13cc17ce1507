"""The answer to "can I ship?" in one screen. Detail is left to the files."""

import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console

from sdkdiff._report.advice import ALREADY_WRONG, CauseText
from sdkdiff._report.content import Content
from sdkdiff._report.formats import TextTable, command_line, counted, printable
from sdkdiff._report.model_table import scores_matter
from sdkdiff._runs.causes import Basis
from sdkdiff._runs.run import ShipAnswer

_Line = tuple[str, str]
"""Text, and its style."""

_SCREEN_LINES = 40
_WIDTH_OF_A_LOG = 100
_FEW_MODELS = 12
_CAUSES_SHOWN = 3
_NEW_CAUSES_SHOWN = 8
_ROWS_SHOWN = 4
_MARGIN_ROWS_SHOWN = 8
_FACTORS_SHOWN = 3
_ASIDES_SHOWN = 2
_UNUSED_SHOWN = 12
_LINES_OF_A_REASON = 4
_NARROWEST_TEXT = 24
_STRONG_CORRELATION = 0.35
_GAP = "  "
_BLANK = ("", "")


def console() -> Console:
    """Plain text goes out as it is: no markup, no emoji codes, and no wrapping that would break a command."""
    width = shutil.get_terminal_size((_WIDTH_OF_A_LOG, 0)).columns
    return Console(file=sys.stdout, width=width, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_run(content: Content, folder: Path) -> None:
    out = console()
    width = out.width
    lines = [
        *_answer(content, width),
        *_causes(content, width),
        *_already_wrong(content, width, folder),
        *_tables(content, width),
        _BLANK,
    ]
    end = [*((line, "dim") for line in content.from_cache), (printable(f"Report: {folder / 'report.html'}"), "")]
    lines += _asides(content, width, _SCREEN_LINES - len(lines) - len(end))
    _print(out, lines + end)


def print_lines(out: Console, lines: Sequence[str], style: str = "") -> None:
    _print(out, [(printable(line), style) for line in lines])


def print_table(out: Console, table: TextTable, most_rows: int, rest_is_in: str) -> None:
    _print(out, list(_table(table, out.width, most_rows, rest_is_in)))


def _print(out: Console, lines: Sequence[_Line]) -> None:
    for text, style in lines:
        out.print(text, style=style)


def _answer(content: Content, width: int) -> Iterator[_Line]:
    yield from _wrapped(content.conclusion, width, f"bold {content.light}")
    named = [printable(f"{mark} = {label}") for mark, label in content.sides.named]
    together = "    ".join(named)
    yield from ((line, "") for line in ([together] if len(together) <= width else named))
    for line in (*content.tallies, *content.context):
        yield from _wrapped(line, width)
    if unchecked := content.not_checked:
        yield from (_BLANK, ("Not checked", "bold"))
    for line in unchecked:
        yield from _wrapped(line, width, indent=_GAP, most=_LINES_OF_A_REASON)


def _causes(content: Content, width: int) -> Iterator[_Line]:
    new = sum(cause.basis is not Basis.KNOWN_ISSUE for cause in content.causes)
    shown = content.cause_texts(max(_CAUSES_SHOWN, min(new, _NEW_CAUSES_SHOWN)))
    yield from _cause_lines(content.causes_title, shown, len(content.causes), width)


def _already_wrong(content: Content, width: int, folder: Path) -> Iterator[_Line]:
    causes = content.already_wrong
    yield from _cause_lines(ALREADY_WRONG, causes[:_CAUSES_SHOWN], len(causes), width)
    if content.run.answer is ShipAnswer.ALREADY_WRONG:
        yield f"{_GAP}To upgrade all the same, list it as a known issue:", ""
        yield from ((line, "cyan") for line in _continued(command_line("accept", str(folder)), width, _GAP * 2))


def _cause_lines(title: str, shown: Sequence[CauseText], count: int, width: int) -> Iterator[_Line]:
    if shown:
        yield from (_BLANK, (title, "bold"))
    for cause in shown:
        yield from _wrapped(cause.heading, width, "yellow" if cause.known else "red", _GAP, _LINES_OF_A_REASON)
        for line in cause.lines:
            yield from _wrapped(line, width, indent=_GAP * 2, most=_LINES_OF_A_REASON)
        yield from ((line, "cyan") for line in _continued(cause.command, width, _GAP * 2))
    if more := count - len(shown):
        yield f"{_GAP}... and {counted(more, 'more cause')} in report.md", "dim"


def _tables(content: Content, width: int) -> Iterator[_Line]:
    if len(content.models) <= _FEW_MODELS:
        yield from _table(content.model_table, width, _FEW_MODELS, "report.md")
    if len(content.models) <= _FEW_MODELS or scores_matter(content.run):
        yield from _table(content.scores(), width, _ROWS_SHOWN, "changes.csv")
    yield from _table(content.costs(), width, _ROWS_SHOWN, "costs.csv")
    yield from _table(content.margins(), width, _MARGIN_ROWS_SHOWN, "runs.csv")
    if content.focus and not content.focus.explained:
        yield from _table(content.common(_FACTORS_SHOWN, _STRONG_CORRELATION), width, _FACTORS_SHOWN, "common.csv")


def _asides(content: Content, width: int, room: int) -> list[_Line]:
    """What the user gave in vain is always said. In a large run, the rest is said only if the screen has room."""

    def some(prefix: str, texts: Sequence[str], style: str, most: int = _ASIDES_SHOWN) -> list[_Line]:
        more = [f"{len(texts) - most:,} more in report.md"] if len(texts) > most else []
        return [line for text in (*texts[:most], *more) for line in _wrapped(f"{prefix}: {text}", width, style)]

    lines = some("Note", content.unused, "yellow", _UNUSED_SHOWN)
    for group in (
        some("Good news", content.no_longer_failing, "green"),
        some("Fixed", content.fixed, "green"),
        some("Note", content.notes[len(content.unused) :], "dim"),
    ):
        if len(content.models) <= _FEW_MODELS or len(lines) + len(group) <= room:
            lines += group
    return lines


def _table(table: TextTable, width: int, most_rows: int, rest_is_in: str) -> Iterator[_Line]:
    """To fit, it drops its optional columns and wraps its prose. Names and numbers are never cut."""
    if not table.rows:
        return
    rows = [[printable(cell) for cell in row] for row in (table.headings, *table.rows[:most_rows])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def excess() -> int:
        return sum(widths) + len(_GAP) * len(widths) - width

    while excess() > 0 and len(widths) > len(table.headings) - table.optional_columns:
        widths.pop()
    prose = table.text_columns - 1
    if table.wraps and excess() > 0:
        widths[prose] = min(widths[prose], max(widths[prose] - excess(), _NARROWEST_TEXT))
    yield from (_BLANK, (printable(table.title), "bold"))
    for number, row in enumerate(rows):
        pieces = [text for text, _ in _wrapped(row[prose], widths[prose], most=_LINES_OF_A_REASON)] or [""]
        for at, piece in enumerate(pieces):
            texts = [piece if column == prose else "" if at else cell for column, cell in enumerate(row)]
            cells = [
                text.ljust(size) if column < table.text_columns else text.rjust(size)
                for column, (text, size) in enumerate(zip(texts, widths, strict=False))
            ]
            yield (_GAP + _GAP.join(cells)).rstrip(), "" if number else "dim"
    if len(table.rows) > most_rows:
        yield f"{_GAP}... and {len(table.rows) - most_rows:,} more in {rest_is_in}", "dim"
    elif table.footnote:
        yield from _wrapped(table.footnote, width, "dim", _GAP)


def _wrapped(text: str, width: int, style: str = "", indent: str = "", most: int | None = None) -> list[_Line]:
    line = indent + printable(text)
    if len(line) <= width:
        return [(line, style)]
    wrapper = textwrap.TextWrapper(width, subsequent_indent=indent + _GAP, max_lines=most, placeholder=" …")
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    lines = wrapper.wrap(line)
    return [(each, style) for each in lines]


def _continued(command: str, width: int, indent: str) -> list[str]:
    """In lines that a shell joins again, with each flag beside its value."""
    groups: list[list[str]] = []
    for word in shlex.split(command):
        if groups and groups[-1][-1].startswith("--") and not word.startswith("--"):
            groups[-1].append(word)
        else:
            groups.append([word])
    first, *rest = (printable(shlex.join(group)) for group in groups)
    lines = [indent + first]
    for at, words in enumerate(rest, 1):
        if len(f"{lines[-1]} {words}" + (" \\" if at < len(rest) else "")) <= width:
            lines[-1] += f" {words}"
        else:
            lines[-1:] = [f"{lines[-1]} \\", f"{indent}{_GAP}{words}"]
    return lines
