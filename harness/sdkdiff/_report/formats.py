"""Numbers and names as people read them, the same in every report."""

import dataclasses
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._verdict.metrics import MARGINS, Metrics

ACCURACY_HEADINGS = (*(f"≤{margin:g}" for margin in MARGINS), "Pearson", "cosine", "SQNR dB", "max error")


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are final, but not yet escaped for any format."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """So many columns on the left hold text, and the rest numbers."""
    footnote: str = ""
    optional_columns: int = 0
    """So many on the right may be left out of a narrow screen."""
    wraps: bool = False
    """The last text column is prose."""

    def without_empty_columns(self) -> "TextTable":
        kept = [column for column in range(len(self.headings)) if any(row[column] for row in self.rows)]
        return dataclasses.replace(
            self,
            headings=[self.headings[column] for column in kept],
            rows=[[row[column] for column in kept] for row in self.rows],
            text_columns=sum(column < self.text_columns for column in kept),
            optional_columns=sum(column >= len(self.headings) - self.optional_columns for column in kept),
            wraps=self.wraps and self.text_columns - 1 in kept,
        )


def printable(text: str) -> str:
    """One line, without control characters, which terminals obey and XML forbids."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", re.sub(r"\s*[\r\n\t]\s*", " ", text))


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_and_more(names: Sequence[str], most: int = 1) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def accuracy_cells(metrics: Metrics) -> list[str]:
    """The cells under ACCURACY_HEADINGS."""
    similarity = [number(metrics.pearson, ".4f"), number(metrics.cosine, ".4f"), number(metrics.sqnr_db, ".1f")]
    return [*(f"{share:.2%}" for share in metrics.within), *similarity, number(metrics.max_error)]


def command_line(*words: str) -> str:
    return shlex.join(["sdkdiff", *words])
