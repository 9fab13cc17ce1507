"""An outcome kept in a run folder: an `.npz` of `actual/SAMPLE/OUTPUT` and `expected/SAMPLE/OUTPUT`, with the rest."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sdkdiff._core.errors import UsageError
from sdkdiff._core.outcome import Array, Outcome, Sample
from sdkdiff._core.outcome_codec import outcome_from_data, outcome_to_data

_REST = "outcome.json"


def pack_outcome(outcome: Outcome, expected: Sequence[Sample]) -> bytes:
    rest = {**outcome_to_data(dataclasses.replace(outcome, outputs=())), "samples": len(outcome.outputs)}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_REST), json.dumps(rest))
        for kind, samples in (("actual", outcome.outputs), ("expected", expected)):
            for number, sample in enumerate(samples):
                for name, array in sample.items():
                    with archive.open(zipfile.ZipInfo(f"{kind}/{number}/{name}.npy"), "w", force_zip64=True) as member:
                        np.save(member, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)
    return packed.getvalue()


def read_outcome(path: Path) -> Outcome:
    try:
        with np.load(path, allow_pickle=False) as members:
            rest = json.loads(members[_REST])
            outputs: list[dict[str, Array]] = [{} for _ in range(rest["samples"])]
            for key in members:
                if key.startswith("actual/"):
                    _, number, name = key.split("/", 2)
                    outputs[int(number)][name] = members[key]
        return dataclasses.replace(outcome_from_data(rest), outputs=tuple(outputs))
    except (OSError, ValueError, KeyError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path}: cannot be read ({error}). Run the comparison again.") from error
