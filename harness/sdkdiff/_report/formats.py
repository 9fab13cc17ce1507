"""Numbers and names as people read them, the same in every report."""

import dataclasses
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._runs.decision import RunStep
from sdkdiff._runs.records import Header, RunRecord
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


def number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def accuracy_cells(metrics: Metrics) -> list[str]:
    """The cells under ACCURACY_HEADINGS."""
    similarity = [number(metrics.pearson, ".4f"), number(metrics.cosine, ".4f"), number(metrics.sqnr_db, ".1f")]
    return [*(f"{share:.2%}" for share in metrics.within), *similarity, number(metrics.max_error)]


def command_line(*words: str) -> str:
    return shlex.join(["sdkdiff", *words])


@dataclass(frozen=True)
class Sides:
    """Toolchains' names can be a line long, so a report gives each once and then calls it by a mark."""

    header: Header

    @property
    def is_pair(self) -> bool:
        return len(self.header.sides) == 2 and len(self.header.variants) == 1

    @property
    def is_matrix(self) -> bool:
        return len(self.header.sides) > 1 and not self.is_pair

    @property
    def marks(self) -> list[str]:
        """A matrix has numbers, since the reasons call the two sides of any pair A and B."""
        count = len(self.header.sides)
        return [f"({number + 1})" for number in range(count)] if self.is_matrix else ["A", "B"][-count:]

    @property
    def named(self) -> list[tuple[str, str]]:
        return [
            (mark, f"{side.label} with {', '.join(side.choices)}" if side.choices else side.label)
            for mark, side in zip(self.marks, self.header.sides, strict=True)
        ]

    def mark(self, run: RunRecord) -> str:
        return self.marks[run.side]

    def pair(self, step: RunStep) -> str:
        """Empty where there is only one."""
        return " → ".join(map(self.mark, step.sides)) if self.is_matrix else ""
