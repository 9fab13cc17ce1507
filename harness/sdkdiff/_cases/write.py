"""Writing a case as a case folder, which reads back equal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w

from sdkdiff._cases.arrays import npz_bytes, pb_bytes
from sdkdiff._cases.case import Case
from sdkdiff._cases.encodings import encodings_text
from sdkdiff._cases.folder import MODEL_FILE
from sdkdiff._cases.settings import CASE_FILE, CASE_FORMAT, PLUGIN_KEY, tolerance_table
from sdkdiff._core.outcome import Sample
from sdkdiff._graph.model import Model


def write_case(case: Case, folder: Path) -> None:
    """The same case gives the same bytes. `folder` is made if need be, and should be empty."""
    write_files(case_files(case), folder)


def write_files(files: Iterable[tuple[str, bytes]], folder: Path) -> None:
    for name, content in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def case_files(case: Case) -> Iterator[tuple[str, bytes]]:
    """The folder's files, one at a time: each path, with forward slashes, and its content."""
    yield MODEL_FILE, case.model.to_bytes()
    yield from _data_sets(case.inputs, case.model.input_names, "input")
    yield from _data_sets(case.expected, case.model.output_names, "output")
    for number, sample in enumerate(case.calibration):
        yield f"calibration/{number}.npz", npz_bytes({name: sample[name] for name in case.model.input_names})
    if case.encodings:
        yield "model.encodings", encodings_text(case.encodings, case.model.index.constants).encode()
    if case.tflite is not None:
        yield "model.tflite", case.tflite
    if case.source_model is not None and case.source_model != case.tflite:
        yield (
            _source_name(case),
            case.source_model.to_bytes() if isinstance(case.source_model, Model) else case.source_model,
        )
    yield from _plugin(case)
    yield CASE_FILE, settings_text(case, {}).encode()


def _plugin(case: Case) -> Iterator[tuple[str, bytes]]:
    """The file of the task's own post-processing function, if it is in the case's folder."""
    name = PurePosixPath(str(case.task.get(PLUGIN_KEY, "")).rpartition(":")[0])
    if case.folder and not name.is_absolute() and ".." not in name.parts and (case.folder / name).is_file():
        yield str(name), (case.folder / name).read_bytes()


def _source_name(case: Case) -> str:
    if isinstance(case.source_model, Model):
        return "source.onnx"
    return "model.tflite" if case.source_model == case.tflite else "source.tflite"


def settings_text(case: Case, extra: Mapping[str, Any]) -> str:
    source = None if case.source_model is None else _source_name(case)
    return tomli_w.dumps({"format": CASE_FORMAT, **descriptive_keys(case, source), **extra})


def descriptive_keys(case: Case, source_model: str | None) -> dict[str, Any]:
    """The keys that `case.toml` and the corpus share, without those that are empty."""
    keys = {
        "description": case.description,
        "tags": list(case.tags),
        "link": case.link,
        "source_model": source_model,
        "task": dict(sorted(case.task.items())),
        "tolerance": tolerance_table(case.tolerances),
    }
    return {key: value for key, value in keys.items() if value}


def _data_sets(samples: Sequence[Sample], names: Sequence[str], role: str) -> Iterator[tuple[str, bytes]]:
    for number, sample in enumerate(samples):
        for position, name in enumerate(names):
            if name in sample:
                yield f"test_data_set_{number}/{role}_{position}.pb", pb_bytes(name, sample[name])
