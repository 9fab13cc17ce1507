"""Everything that a run leaves in its folder."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from sdkdiff._core.outdir import OutDir
from sdkdiff._report.content import Content
from sdkdiff._report.html_page import html_page
from sdkdiff._report.junit import junit_xml
from sdkdiff._report.summary_page import summary_page
from sdkdiff._runs.folder import HEADER_FILE, RESULTS_FILE, write_run
from sdkdiff._runs.run import Run
from sdkdiff._runs.tables import Tables

_TABLES = ("runs", "changes", "versions", "accuracy", "common", "moves", "costs")
_NAMES = (*(f"{name}.csv" for name in _TABLES), "report.html", "report.md", "junit.xml", HEADER_FILE, RESULTS_FILE)
_FORMULA_START = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")


def publish_run(out: Path | None, command: str, make_run: Callable[[Path], Run]) -> tuple[Content, Path]:
    """`make_run` gets a folder for the outcomes that it keeps. Returns the run's content, and where it all went."""
    destination = OutDir(out, command, _NAMES)
    try:
        with destination.writing() as folder:
            content = Content(Tables(make_run(folder)))
            _write_files(content, folder)
    finally:
        destination.discard_if_empty()
    return content, destination.path


def _write_files(content: Content, folder: Path) -> None:
    write_run(content.run, folder)
    for name in _TABLES:
        write_csv(getattr(content.tables, name), folder / f"{name}.csv")
    (folder / "report.md").write_text(summary_page(content), encoding="utf-8", errors="replace")
    (folder / "report.html").write_text(html_page(content), encoding="utf-8", errors="replace")
    (folder / "junit.xml").write_bytes(junit_xml(content.run))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Booleans are `true` and `false`. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    table = table.set_axis(_defused(pd.Series(table.columns, dtype=object)), axis=1)
    for name, column in table.items():
        if pd.api.types.is_bool_dtype(column):
            table[name] = column.map({True: "true", False: "false"})
        elif len(column) and pd.api.types.is_string_dtype(column):
            table[name] = _defused(column)
    table.to_csv(path, index=False, float_format="%.6g", lineterminator="\n", errors="replace")


def _defused(texts: "pd.Series[str]") -> "pd.Series[str]":
    safe = {text: _FORMULA_START.sub("'", text).replace("\r", " ") for text in texts.dropna().unique()}
    return texts.map(safe)
