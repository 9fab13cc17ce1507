"""Labels as text: a CSV, ImageNet's `path label` list, or one label a line."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._cases.files import read_limited_text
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


@dataclass(frozen=True)
class Entry:
    file: str
    """Empty where labels go by their order."""
    label: str
    line: int = 0


def read_table(path: Path, *, is_text: bool) -> list[Entry]:
    """`is_text` says that labels are free text, which may hold spaces and commas, rather than classes."""
    text = read_limited_text(path)
    try:
        entries = _under_header(text, path, is_text)
        entries = _without_header(text, path, is_text) if entries is None else entries
    except csv.Error as error:
        raise CaseError(f"{path}: is not a readable CSV file ({error}). Check its quotes.") from error
    if not entries:
        raise CaseError(f"{path}: holds no labels. Write a header file,label and a row for each sample.")
    return entries


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("#")]


def _under_header(text: str, path: Path, is_text: bool) -> list[Entry] | None:
    lines = text.split("\n")
    for number, line in enumerate(lines[:_LINES_ABOVE_A_HEADER]):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [re.sub(r"[^a-z]", "", cell.lower()) for cell in header]
            label = next((names.index(name) for name in _LABEL_COLUMNS if name in names), None)
            file = next((names.index(name) for name in _FILE_COLUMNS if name in names), None)
            if label is not None and (file is not None or (len(names) == 1 and delimiter == ",")):
                rows = _rows("\n" * (number + 1) + "\n".join(lines[number + 1 :]), delimiter)
                entries = [_entry(row, len(header), file, label, path) for row in rows if row[1] != header]
                # An empty text can be the truth, and an empty class cannot.
                return [entry for entry in entries if entry.label or is_text or not entry.file]
    return None


def _entry(row: tuple[int, list[str]], columns: int, file: int | None, label: int, path: Path) -> Entry:
    line, cells = row
    if any(cells[columns:]):
        raise CaseError(f"{path}, line {line}: has more cells than the header. Put quotes around a label with commas.")
    cells = cells + [""] * columns
    if file is not None and not cells[file]:
        raise CaseError(f"{path}, line {line}: names no file for the label {cells[label]}.")
    return Entry("" if file is None else cells[file], cells[label], line)


def _without_header(text: str, path: Path, is_text: bool) -> list[Entry]:
    numbered = enumerate(text.split("\n"), start=1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip() and not line.lstrip().startswith("#")]
    is_csv = path.suffix.lower() == ".csv"
    for delimiter in _DELIMITERS if is_csv or not is_text else "\t":
        if lines and all(delimiter in line for _, line in lines):
            rows = _rows(text, delimiter) if is_csv or not is_text else [(n, line.split("\t", 1)) for n, line in lines]
            if wide := [number for number, cells in rows if any(cells[2:])]:
                raise CaseError(f"{path}, line {wide[0]}: has over two cells. Add a header that names file and label.")
            return [_entry(row, 2, 0, 1, path) for row in rows]
    pairs = [_file_and_label(line, is_text) for _, line in lines]
    if all(pairs) or not any(pairs):
        return [Entry(*(pair or ("", line)), number) for (number, line), pair in zip(lines, pairs, strict=True)]
    number, line = next(item for item, pair in zip(lines, pairs, strict=True) if not pair)
    raise CaseError(
        f"{path}, line {number}: {line[:60]!r} is not a file and a label. A CSV needs the header file,label."
    )


def _file_and_label(line: str, is_text: bool) -> tuple[str, str] | None:
    """Both may hold spaces, so the file ends with its extension, or else before a class's number."""
    match = re.fullmatch(r"(.+?\.[A-Za-z][A-Za-z0-9]{1,3})\"?\s+(.+)", line)
    match = match or (None if is_text else re.fullmatch(r"(.+?)\s+([0-9]+)", line))
    return (match[1].strip('"'), match[2]) if match else None
