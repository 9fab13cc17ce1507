"""Markdown in which users' text stays text."""

import re

from sdkdiff._report.formats import TextTable, printable

# An underscore between letters starts no emphasis, so option names stay readable in the source too.
_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    entities = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _SPECIAL.sub(lambda match: "\\" + match[0], entities)


def code_block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def table(content: TextTable) -> str:
    rules = ["---" if column < content.text_columns else "--:" for column in range(len(content.headings))]
    lines = [list(map(escape, content.headings)), rules, *(list(map(escape, row)) for row in content.rows)]
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return f"{text}\n\n{escape(content.footnote)}" if content.footnote else text
