"""Layer dumps from a board: TIDL's traces, and folders with one file per tensor as `snpe-net-run --debug` writes."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdkdiff._cases import arrays, headerless, limits
from sdkdiff._cases.case import Case
from sdkdiff._cases.files import read_bytes
from sdkdiff._cases.signature import Port
from sdkdiff._cases.tensor_files import match_names, tensor_files
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._diagnose.exposure import inner_tensors
from sdkdiff._diagnose.guesses import rms
from sdkdiff._diagnose.traces import Trace, is_layer_table, parse_trace, tensors_listed, traces_by_tensor
from sdkdiff._verdict.subgraphs import Subgraphs

_SAMPLE_FOLDER = re.compile(r"(?:test_data_set_|result_)(\d+)", re.IGNORECASE)
_READ_AS_NHWC = "The dumps were read as NHWC, which fits the reference better than NCHW."
_Values = Mapping[str, Array]


@dataclass(frozen=True)
class Dump:
    case: Case
    """With only the samples that were dumped."""
    tensors: tuple[Sample, ...]
    notes: tuple[str, ...]

    @property
    def channels_last(self) -> bool:
        return _READ_AS_NHWC in self.notes


def read_dump(folder: Path, subgraphs: Subgraphs) -> Dump | None:
    """The case's inner tensors that are under `folder`, or None. Raises CaseError for a damaged file."""
    case = subgraphs.case
    files = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    traces, tables = list(filter(None, map(parse_trace, files))), list(filter(is_layer_table, files))
    tensors, notes = inner_tensors(case.model), list[str]()
    if traces:
        listed = tensors_listed(tables)
        samples = _from_traces(folder, traces, tables, _right(subgraphs, [t for t in tensors if t in listed]), notes)
    else:
        found = _tensor_files_by_sample(folder, files, tensors, len(case.inputs))
        names = list(dict.fromkeys(name for sample in found.values() for name in sample))
        if set(names) <= set(case.model.output_names):
            return None
        samples = _from_tensor_files(found, _right(subgraphs, names), notes)
    numbers = sorted(samples)
    inputs = tuple(case.inputs[number] for number in numbers)
    dumped = dataclasses.replace(case, inputs=inputs, calibration=case.calibration_samples)
    return Dump(dumped, tuple(samples[number] for number in numbers), tuple(dict.fromkeys(notes)))


def _right(subgraphs: Subgraphs, tensors: Sequence[str]) -> list[_Values]:
    subgraphs.fetch(tensors)
    return [{name: subgraphs.values(name)[number] for name in tensors} for number in range(len(subgraphs.case.inputs))]


def _sample_of(path: Path, root: Path) -> tuple[int, Path] | None:
    for parent in path.relative_to(root).parents:
        if match := _SAMPLE_FOLDER.fullmatch(parent.name):
            return int(match[1]), root / parent
    return None


def _distance(got: _Values, right: _Values) -> float:
    """Each tensor counts for at most 1, so that the ones after a fault do not drown the ones before it."""
    return sum(
        min(1.0, rms(got[name].astype(float) - right[name]) / (rms(right[name].astype(float)) or 1))
        for name in got
        if got[name].shape == right[name].shape and right[name].dtype.kind == "f"
    )


def _tensor_files_by_sample(
    root: Path, files: Sequence[Path], tensors: Sequence[str], samples: int
) -> dict[int, dict[str, Path]]:
    by_sample: dict[int, dict[str, Path]] = {}
    for number, place in dict.fromkeys(filter(None, (_sample_of(path, root) for path in files))):
        found = tensor_files(place, (".npy", *headerless.SUFFIXES)) if number < samples else {}
        for name, key in match_names(found, tensors, "tensor").items():
            by_sample.setdefault(number, {})[name] = found[key]
    return by_sample


def _from_tensor_files(
    files: Mapping[int, Mapping[str, Path]], right: Sequence[_Values], notes: list[str]
) -> dict[int, _Values]:
    samples = {
        at: {name: _read_tensor(path, name, right[at][name]) for name, path in paths.items()}
        for at, paths in files.items()
    }
    raw = {name for paths in files.values() for name, path in paths.items() if path.suffix.lower() != ".npy"}

    def as_nhwc(name: str, array: Array) -> Array:
        return headerless.to_channels_first(array, array.shape) if name in raw else array

    # The files do not say their layout, and one converter keeps the model's while another does not.
    turned = {at: {name: as_nhwc(name, array) for name, array in sample.items()} for at, sample in samples.items()}
    if sum(_distance(turned[at], right[at]) - _distance(samples[at], right[at]) for at in samples) < 0:
        notes.append(_READ_AS_NHWC)
        return dict(turned)
    return dict(samples)


def _read_tensor(path: Path, name: str, like: Array) -> Array:
    if path.suffix.lower() == ".npy":
        return arrays.read_npy(path)
    return headerless.read_headerless(path, Port(name, like.dtype, like.shape))


def _from_traces(
    root: Path, traces: Sequence[Trace], tables: Sequence[Path], right: Sequence[_Values], notes: list[str]
) -> dict[int, _Values]:
    if not tables:
        raise CaseError(
            f"{root}: has TIDL traces, but no *layer_info.txt to say which tensor each is. "
            "Copy it here from the tempDir of the artifacts folder."
        )
    by_sample: dict[int | None, list[Trace]] = {}
    for trace in traces:
        place = _sample_of(trace.path, root)
        by_sample.setdefault(place[0] if place else None, []).append(trace)
    samples: dict[int, _Values] = {}
    for number, some in by_sample.items():
        # TIDL writes every frame's traces to the same names, so loose ones are those of the sample that they fit best.
        possible = [at for at in range(len(right)) if number in (at, None)]
        readings = {at: _read_traces(some, tables, right[at], notes) for at in possible}
        if fitting := {at: _distance(got, right[at]) / len(got) for at, got in readings.items() if got}:
            best = min(fitting, key=fitting.__getitem__)
            samples[best] = readings[best]
            if len(possible) > 1:
                notes.append(f"The traces were taken to be those of sample {best}, which they fit best.")
    if not samples:
        raise CaseError(f"{root}: no trace matches a tensor of the model by name and size. Are they another model's?")
    return samples


def _read_traces(traces: Sequence[Trace], tables: Sequence[Path], right: _Values, notes: list[str]) -> _Values:
    values = {}
    for name, trace in traces_by_tensor(traces, tables, {name: array.size for name, array in right.items()}).items():
        like, data = right[name], read_bytes(trace.path, limits.TENSOR_BYTES, "one tensor")
        width, remainder = divmod(len(data), trace.size or 1)
        if remainder or width not in ((4,) if trace.is_float else (1, 2, 4)):
            raise CaseError(f"{trace.path}: has {len(data)} bytes, which is not {trace.size} values. Copy it again.")
        if width == 4:
            flat = np.frombuffer(data, "<f4" if trace.is_float or like.dtype.kind == "f" else "<i4")
        else:
            flat = _scaled_to_fit(data, width, like.ravel())
            notes.append("Integer traces carry no scale, so each was scaled to fit. Use debug_level=4 to check scales.")
        values[name] = flat.reshape(like.shape).astype(like.dtype)
    return values


def _scaled_to_fit(data: bytes, width: int, right: Array) -> Array:
    """The codes, signed or not, times the step that most of the large ones agree on."""
    readings = []
    for kind in "ui":
        codes = np.frombuffer(data, f"<{kind}{width}").astype(np.float64)
        large = (np.abs(codes) >= np.abs(codes).max() / 4) & (codes != 0)
        step = np.median(right[large] / codes[large]) if large.any() and right.dtype.kind == "f" else 1
        readings.append(codes * abs(step))
    return min(readings, key=lambda reading: rms(reading - right))
