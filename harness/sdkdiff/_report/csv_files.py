"""Tables as CSV that a spreadsheet opens without running anything."""

import re
from pathlib import Path

import pandas as pd

_FORMULA_START = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Booleans are `true` and `false`. Text that a spreadsheet would take for a formula gets an apostrophe first."""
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
