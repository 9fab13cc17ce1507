"""Writing a case as a case folder, which reads back equal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w

from sdkdiff._cases.arrays import npz_bytes, port_bytes
from sdkdiff._cases.case import Case, Sequences
from sdkdiff._cases.encodings import encodings_text
from sdkdiff._cases.labels.stored import LABELS_FILE, labels_bytes
from sdkdiff._cases.location import SOURCE_TFLITE
from sdkdiff._cases.settings import CASE_FILE, CASE_FORMAT, PLUGIN_KEY, tolerance_table
from sdkdiff._cases.signature import Port, input_ports, output_ports
from sdkdiff._core.outcome import Sample
from sdkdiff._graph.model import Model
from sdkdiff._worker import values

EXPORTED = "Exported by sdkdiff"
"""Marks the `.pb` files that go to a board, so that one which comes back untouched is not taken for its answer."""


def write_case(case: Case, folder: Path) -> None:
    """The same case gives the same bytes. `folder` is made if need be, and should be empty."""
    write_files(case_files(case), folder)


def write_files(files: Iterable[tuple[str, bytes]], folder: Path) -> None:
    for name, content in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def case_files(
    case: Case, mark: str = "", extra_settings: Mapping[str, Any] | None = None
) -> Iterator[tuple[str, bytes]]:
    """The folder's files, one at a time: each path, with forward slashes, and its content."""
    if case.sequences:
        yield from _sequence_files(case, case.sequences, extra_settings or {})
    else:
        yield from model_files(case, extra_settings or {})
        yield from data_set_files(case.inputs, input_ports(case.model), "input", mark)
        yield from data_set_files(case.expected, output_ports(case.model), "output", mark)
    for number, sample in enumerate(case.calibration):
        yield f"calibration/{number}.npz", npz_bytes(values.select(sample, case.model.input_names))


def _sequence_files(case: Case, sequences: Sequences, extra: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    tokenizer = sequences.decoder and sequences.decoder.tokenizer
    settings = {
        "state": dict(sequences.links),
        "new_tokens": sequences.new_tokens,
        "tokenizer": tokenizer and "tokenizer.json",
        "outputs": sequences.expected and "outputs",
    }
    yield from model_files(case.flattened, {**{key: it for key, it in settings.items() if it}, **extra})
    yield from [("tokenizer.json", tokenizer.content.encode())] if tokenizer else ()
    for folder, own in (("inputs", sequences), ("calibration", None if case.calibration else sequences.calibration)):
        for at, steps in enumerate(own.steps if own else ()):
            yield from ((f"{folder}/{at}/{number}.npz", npz_bytes(step)) for number, step in enumerate(steps))
    yield from ((f"outputs/{number}.npz", npz_bytes(sample)) for number, sample in enumerate(sequences.expected))


def model_files(case: Case, extra_settings: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    """Every file but the samples."""
    yield case.model.file_name, case.model.to_bytes()
    if case.encodings:
        yield "model.encodings", encodings_text(case.encodings, case.model.index.constants).encode()
    if case.tflite is not None:
        yield "model.tflite", case.tflite
    source, source_name = case.source_model, None
    if isinstance(source, Model):
        yield (source_name := "source.onnx"), source.to_bytes()
    elif source is not None and source == case.flatbuffer:
        source_name = "model.tflite"
    elif source is not None:
        yield (source_name := SOURCE_TFLITE), source
    yield from _plugin(case)
    if case.labels and len(case.labels.samples) == len(case.inputs):
        yield LABELS_FILE, labels_bytes(case.labels)
        limit = {} if case.labels.max_drop is None else {"max_score_drop": case.labels.max_drop}
        extra_settings = {"labels": LABELS_FILE, **limit, **extra_settings}
    settings = {"format": CASE_FORMAT, **descriptive_keys(case, source_name), **extra_settings}
    settings.update({"options": case.options} if case.options else {})
    yield CASE_FILE, tomli_w.dumps(settings).encode()


def _plugin(case: Case) -> Iterator[tuple[str, bytes]]:
    """The file of the task's own post-processing function, if it is in the case's folder."""
    name = PurePosixPath(str(case.task.get(PLUGIN_KEY, "")).replace("\\", "/").rpartition(":")[0])
    if case.folder and not name.is_absolute() and ".." not in name.parts and (case.folder / name).is_file():
        yield str(name), (case.folder / name).read_bytes()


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


def data_set_files(
    samples: Sequence[Sample], ports: Sequence[Port], role: str, mark: str = ""
) -> Iterator[tuple[str, bytes]]:
    for number, sample in enumerate(samples):
        for position, port in enumerate(ports):
            if port.name in sample:
                yield f"test_data_set_{number}/{role}_{position}.pb", port_bytes(port, sample, mark)
