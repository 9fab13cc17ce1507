"""An outcome kept in a run folder: an `.npz` of `actual/SAMPLE/OUTPUT` and `expected/SAMPLE/OUTPUT`, with the rest."""

import contextlib
import dataclasses
import io
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sdkdiff._core.errors import UsageError
from sdkdiff._core.outcome import Array, Outcome, Sample
from sdkdiff._core.outcome_codec import outcome_from_data, outcome_to_data
from sdkdiff._verdict.tasks.marks import Marks

_REST = "outcome.json"
_MARKS = "marks"


def pack_outcome(outcome: Outcome, expected: Sequence[Sample], marks: Marks | None = None) -> bytes:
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
