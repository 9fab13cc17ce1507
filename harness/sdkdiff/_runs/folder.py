"""A run folder: `run.json` says what was run, `results.jsonl` holds one case a line, and `outcomes/` those kept."""

import contextlib
import dataclasses
import functools
import io
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from sdkdiff._core.errors import UsageError
from sdkdiff._core.outcome import Array, Outcome, Sample, outcome_from_data, outcome_to_data
from sdkdiff._core.textfiles import check_format, read_text
from sdkdiff._runs.format_1 import migrated_case
from sdkdiff._runs.records import RUN_FORMAT, CaseRecord, Header
from sdkdiff._runs.run import Run
from sdkdiff._verdict.tasks.marks import Marks

HEADER_FILE = "run.json"
RESULTS_FILE = "results.jsonl"
_REST = "outcome.json"
_MARKS = "marks"


def write_run(run: Run, folder: Path) -> None:
    header = dataclasses.asdict(run.header)  # Python's own JSON can hold a path that is not UTF-8.
    text = json.dumps({**header, "format": RUN_FORMAT, "cases_here": len(run.cases)}, indent=1)
    (folder / HEADER_FILE).write_text(text + "\n", encoding="utf-8")
    with (folder / RESULTS_FILE).open("wb") as file:
        for case in run.cases:
            file.write(case_to_json(case) + b"\n")


def read_run(folder: Path) -> Run:
    path = folder / HEADER_FILE
    if not path.is_file():
        raise UsageError(f"{folder}: not a run folder, since it has no {HEADER_FILE}. Give what --out wrote.")
    try:
        table = json.loads(read_text(path))
        check_format(path, table["format"], RUN_FORMAT)
        header, count = _adapter(Header).validate_python(table), table["cases_here"]
        path = folder / RESULTS_FILE
        lines = [line for line in read_text(path).split("\n") if line.strip()]
        if header.format == 1:
            lines = [json.dumps(migrated_case(json.loads(line))) for line in lines]
        cases = list(map(case_from_json, lines))
    except (ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path}: is damaged, and cannot be read. Copy it again, or repeat that run.") from error
    if len(cases) != count:
        raise UsageError(f"{path}: holds {len(cases)} cases of {count}. Copy it again, or repeat that run.")
    return Run(header, cases)


def started_at(folder: Path | None) -> str:
    """When the run in a folder started, or nothing if it holds none."""
    try:
        return str(json.loads(read_text(folder / HEADER_FILE))["started"]) if folder else ""
    except (UsageError, ValueError, KeyError, TypeError, RecursionError):
        return ""


def case_to_json(case: CaseRecord) -> bytes:
    return _adapter(CaseRecord).dump_json(case, exclude_defaults=True)


def case_from_json(text: str | bytes) -> CaseRecord:
    case: CaseRecord = _adapter(CaseRecord).validate_json(text)
    return case


@functools.cache
def _adapter(record: Any) -> TypeAdapter[Any]:
    # JSON has no NaN or Infinity, so they are written as strings. A union is the way to configure a plain dataclass.
    return TypeAdapter(record | None, config=ConfigDict(ser_json_inf_nan="strings"))


def pack_outcome(outcome: Outcome, expected: Sequence[Sample], marks: Marks | None = None) -> bytes:
    """An `.npz` of `actual/SAMPLE/OUTPUT` and `expected/SAMPLE/OUTPUT`, with the rest."""
    rest = {**outcome_to_data(dataclasses.replace(outcome, outputs=())), "samples": len(outcome.outputs)}
    fields = marks.to_data() if marks else {}
    tables = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    rest |= {_MARKS: {name: value for name, value in fields.items() if name not in tables}} if marks else {}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_REST), json.dumps(rest))
        for kind, samples in (("actual", outcome.outputs), ("expected", expected), (_MARKS, [tables])):
            for number, sample in enumerate(samples):
                for name, array in sample.items():
                    with archive.open(zipfile.ZipInfo(f"{kind}/{number}/{name}.npy"), "w", force_zip64=True) as member:
                        np.save(member, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)
    return packed.getvalue()


def read_outcome(path: Path) -> Outcome:
    with _opened(path) as (rest, members):
        outputs: list[dict[str, Array]] = [{} for _ in range(rest["samples"])]
        for key in members:
            if key.startswith("actual/"):
                _, number, name = key.split("/", 2)
                outputs[int(number)][name] = members[key]
        return dataclasses.replace(outcome_from_data(rest), outputs=tuple(outputs))


def read_marks(path: Path) -> Marks | None:
    with _opened(path) as (rest, members):
        tables = {key.rpartition("/")[2]: members[key] for key in members if key.startswith(f"{_MARKS}/")}
        return Marks.from_data({**rest[_MARKS], **tables}) if tables else None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Mapping[str, Array]]]:
    try:
        with np.load(path, allow_pickle=False) as members:
            yield json.loads(members[_REST]), members
    except (OSError, ValueError, KeyError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path}: cannot be read ({error}). Run the comparison again.") from error
