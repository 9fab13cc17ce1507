"""Labels as text: a CSV, ImageNet's `path label` list, or one label a line; and the names of classes."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._cases.dataset_yaml import DatasetYaml, is_dataset
from sdkdiff._cases.files import read_limited_text
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError

_FILE_COLUMNS = (
    "file",
    "filename",
    "filepath",
    "path",
    "image",
    "imagename",
    "imagepath",
    "imageid",
    "sample",
    "name",
    "id",
)
_LABEL_COLUMNS = ("label", "class", "classid", "target", "category", "text", "transcript", "transcription", "labels")
"""Each in order of preference."""
_DELIMITERS = "\t;,|"
_LINES_ABOVE_A_HEADER = 10
_FILE_NAME = r".+?\.[A-Za-z][A-Za-z0-9]{1,3}"

_Row = tuple[int, list[str]]
"""Its line, and its cells."""
_AS_FLOAT = re.compile(r"[0-9]+([.,][0-9]*([eE][-+][0-9]+)?|[eE][-+][0-9]+)")


@dataclass(frozen=True)
class LabelRow:
    file: str
    """Empty where labels go by their order."""
    label: str


@dataclass(frozen=True)
class TableReader:
    path: Path
    is_text: bool
    """The labels are free text, which may hold spaces and commas, rather than classes."""
    is_sample: Callable[[str], bool]
    notes: list[str]

    def read(self) -> list[LabelRow]:
        text = read_limited_text(self.path)
        try:
            entries = self._under_header(text)
            entries = self._without_header(text) if entries is None else entries
        except csv.Error as error:
            raise CaseError(f"{self.path}: is not a readable CSV file ({error}). Check its quotes.") from error
        # An empty text can be the truth, and an empty class cannot.
        if not (entries := [entry for entry in entries if entry.label or self.is_text or not entry.file]):
            raise CaseError(f"{self.path}: holds no labels. Write a header file,label and a row for each sample.")
        return entries

    def _under_header(self, text: str) -> list[LabelRow] | None:
        lines = text.split("\n")
        for number, delimiter, header in self._headers(lines):
            names = _column_names(header)
            rows = _rows("\n" * (number + 1) + "\n".join(lines[number + 1 :]), delimiter)
            rows = [row for row in rows if row[1] != header]
            label = _known(_LABEL_COLUMNS, names)[0]
            usual = _known(_FILE_COLUMNS, names)
            # A column with no heading is pandas' count of the rows.
            others = [at for at, name in enumerate(names) if name and name not in _LABEL_COLUMNS]
            file = self._file_column(rows, [*usual, *others], next(iter(usual), None))
            if file is None:
                why = f"No sample is named there, so the labels of {self.path.name} go by the samples' order."
                self.notes.extend(not_used([f"the column {header[at]}" for at in others], why))
            return [self._entry(row, len(header), file, label) for row in rows]
        return None

    def _headers(self, lines: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
        """Rows that name a column of labels, each with its line and delimiter. The likeliest come first."""
        rows = [
            (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            for number, line in enumerate(lines[:_LINES_ABOVE_A_HEADER])
            for delimiter in _DELIMITERS
        ]
        rows = [row for row in rows if _known(_LABEL_COLUMNS, _column_names(row[2]))]
        yield from (row for row in rows if _known(_FILE_COLUMNS, _column_names(row[2])))
        first = next((number for number, line in enumerate(lines) if line.strip()), 0)
        for number, delimiter, cells in sorted(rows, key=lambda row: -len(row[2])):
            # In a row of labels, "text" or "class" may be one.
            is_of_labels = any(self._is_file(cell.strip()) for cell in cells) or (self.is_text and number > first)
            if not is_of_labels and (len(cells) > 1 or delimiter == ","):
                yield number, delimiter, cells

    def _is_file(self, cell: str) -> bool:
        return self.is_sample(cell) or bool(re.fullmatch(_FILE_NAME, cell))

    def _file_column(self, rows: Sequence[_Row], columns: Sequence[int], usual: int | None) -> int | None:
        """Whole file names come before bare ones, since a count of the rows could pass for 1.png, 2.png and so on."""
        cells = {at: [row[at] for _, row in rows if at < len(row) and row[at]] for at in columns}
        whole = [at for at in cells if 2 * sum(bool(re.fullmatch(_FILE_NAME, one)) for one in cells[at]) > len(rows)]
        fitting = (at for at in (*whole, *cells) if any(map(self.is_sample, cells[at])))
        return next(fitting, next(iter(whole), usual))

    def _entry(self, row: _Row, columns: int, file: int | None, label: int) -> LabelRow:
        line, cells = row
        if any(cells[columns:]):
            advice = "Put quotes around a label with commas."
            raise CaseError(f"{self.path}, line {line}: has more cells than the header. {advice}")
        cells = cells + [""] * columns
        if file is not None and not cells[file]:
            raise CaseError(f"{self.path}, line {line}: names no file for the label {cells[label]}.")
        return LabelRow("" if file is None else cells[file], cells[label])

    def _without_header(self, text: str) -> list[LabelRow]:
        numbered = ((number, line) for number, line in enumerate(text.split("\n"), start=1) if line.strip())
        lines = [(number, line) for number, line in numbered if not line.lstrip().startswith("#")]
        is_prose = self.is_text and self.path.suffix.lower() != ".csv"
        for delimiter in _DELIMITERS:
            rows = _prose_rows(lines, delimiter) if is_prose else _rows(text, delimiter)
            split = [cells for _, cells in rows if len(cells) > 1]
            # Prose has commas of its own.
            is_plain = len(split) == len(rows) > 0 and (not is_prose or delimiter == "\t")
            if is_plain or 2 * sum(self._is_file(cells[0]) for cells in split) > len(rows):
                return self._in_two_columns(rows)
        pairs = [self._file_and_label(line.strip()) for _, line in lines]
        if 2 * sum(map(bool, pairs)) <= len(pairs) and not any(self.is_sample(pair.file) for pair in pairs if pair):
            return [LabelRow("", line.strip()) for _, line in lines]
        for (number, line), pair in zip(lines, pairs, strict=True):
            if not pair:
                problem = f"{line[:60]!r} is not a file and a label"
                raise CaseError(f"{self.path}, line {number}: {problem}. A CSV needs the header file,label.")
        return [pair for pair in pairs if pair]

    def _in_two_columns(self, rows: Sequence[_Row]) -> list[LabelRow]:
        if wide := [number for number, cells in rows if any(cells[2:])]:
            raise CaseError(f"{self.path}, line {wide[0]}: has over two cells. Add a header that names file and label.")
        # A class's number could pass for a sample's name, so only whole names are believed in second place.
        first, second = ([cell for _, cells in rows for cell in cells[at : at + 1]] for at in (0, 1))
        named = sum(bool(re.fullmatch(_FILE_NAME, cell)) and self.is_sample(cell) for cell in second)
        file = int(2 * named > len(rows) and not any(re.fullmatch(_FILE_NAME, cell) for cell in first))
        return [self._entry(row, 2, file, 1 - file) for row in rows]

    def _file_and_label(self, line: str) -> LabelRow | None:
        """Both may hold spaces, so the file ends with its extension, or before a class's number, or is a sample."""
        if match := re.fullmatch(rf"({_FILE_NAME})\"?\s+(.+)", line):
            return LabelRow(match[1].strip('"'), match[2])
        if not self.is_text and (match := re.fullmatch(r"(.+?)\s+([0-9]+)", line)):
            return LabelRow(match[1].strip('"'), match[2])
        first, *rest = line.split(maxsplit=1)
        # A text may well begin with a number.
        is_named = self.is_sample(first) and not first.isdecimal() and (rest or re.fullmatch(_FILE_NAME, first))
        return LabelRow(first, "".join(rest)) if is_named else None


def _column_names(header: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W\d_]", "", cell.lower()) for cell in header]


def _known(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    return [names.index(name) for name in wanted if name in names]


def _rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("#")]


def _prose_rows(lines: Sequence[tuple[int, str]], delimiter: str) -> list[_Row]:
    """Such lists are written without CSV's rules, so a lone quote is part of the text, and so is a second comma."""
    rows = []
    for number, line in lines:
        cells = [cell.strip() for cell in line.split(delimiter, -1 if delimiter == "\t" else 1)]
        if delimiter != "\t" or cells[0].startswith('"'):
            cells = [match[1].replace('""', '"') if (match := re.fullmatch('"(.*)"', one)) else one for one in cells]
        rows.append((number, cells))
    return rows


def class_name(label: str) -> str:
    """A class as it was meant: spreadsheets and numpy.savetxt write 7 as 7.0, 7,0 or 7.000e+00."""
    text = unicodedata.normalize("NFKC", label).strip()
    number = float(text.replace(",", ".")) if _AS_FLOAT.fullmatch(text) else None
    return str(int(number)) if number is not None and number.is_integer() else text


def read_classes(path: Path) -> tuple[str, ...]:
    """The classes' names, one a line or in a data.yaml, in the order of the model's scores."""
    lines = DatasetYaml(path).names() if is_dataset(path) else read_limited_text(path).strip().split("\n")
    if not (names := tuple(map(class_name, lines))) or not all(names):
        raise CaseError(f"{path}: is empty or has an empty line, which would shift the classes after it. Name each.")
    return names
