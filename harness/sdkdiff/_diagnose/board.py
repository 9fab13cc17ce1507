"""Explaining a run that was recorded on a board. Nothing can be run again, so layer dumps are all there is.

They are folders with one file per tensor, as `snpe-net-run --debug` writes, or TIDL's traces at `debug_level` 3 and 4.
Their source: docs/tidl_osr_debug.md and scripts/tidl_debug_scripts in github.com/TexasInstruments/edgeai-tidl-tools.
"""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdkdiff._cases import arrays, headerless, limits
from sdkdiff._cases.case import Case
from sdkdiff._cases.files import read_bytes, read_limited_text
from sdkdiff._cases.signature import Port
from sdkdiff._cases.tensor_files import match_names, tensor_files
from sdkdiff._check.checked import Checked
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.prober import Prober
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Outcome, Sample
from sdkdiff._core.status import Status
from sdkdiff._diagnose.explanation import CLEARLY_WRONG, Location, faults_in_place
from sdkdiff._diagnose.guesses import rms
from sdkdiff._diagnose.layers import inner_tensors, own_errors
from sdkdiff._toolchains import recorded
from sdkdiff._verdict.subgraphs import Subgraphs
from sdkdiff._verdict.verdict import Symptom, Verdict

_SAMPLE_FOLDER = re.compile(r"(?:test_data_set_|result_)(\d+)", re.IGNORECASE)
_READ_AS_NHWC = "The dumps were read as NHWC, which fits the reference better than NCHW."
_Values = Mapping[str, Array]
_TRACE = re.compile(
    r"(?:c7x_\d+_)?tidl_trace(?P<head>.*?)_(?P<width>\d+)x(?P<height>\d+)(?:(?P<float>_float\.bin)|\.y)", re.IGNORECASE
)
_LAYER = re.compile(r"\s*\d+\s+(?P<data_id>\d+)\s+(?P<tensor>\S.*?)\s*")
_TABLE_ENDING = "layer_info.txt"
_CONVERTED = "_netFormat"


@dataclass(frozen=True)
class Dump:
    case: Case
    """With only the samples that were dumped."""
    tensors: tuple[Sample, ...]
    notes: tuple[str, ...]

    @property
    def channels_last(self) -> bool:
        return _READ_AS_NHWC in self.notes


@dataclass(frozen=True)
class Trace:
    path: Path
    subgraph: str
    """Empty in the older form of name."""
    data_id: int
    size: int
    is_float: bool


@dataclass(frozen=True)
class _ListedLayer:
    subgraph: str
    data_id: int
    tensor: str


def examine(oracle: Oracle, prober: Prober) -> tuple[Checked, Location]:
    """The run judged again in the light of its dumps, and where they show it going wrong.

    A wrong layer is a failure even if the outputs were not brought back, or are too noisy to show it.
    """
    toolchain, checked = oracle.b, oracle.failure.b
    dump = _read_dump(recorded.folder_of(toolchain) / oracle.case.name, prober.subgraphs)
    if not dump:
        return checked, Location(notes=("To name the layer, put the board's layer dumps beside its outputs.",))
    checked = _with_outputs_from(dump, oracle)
    dumped = Subgraphs(dump.case, prober.oracle.reference)
    layers = own_errors(prober.oracle, dumped, Outcome(dump.tensors, numerics=toolchain.numerics))
    location = Location(tuple(faults_in_place(layers)), None, tuple(layers), dump.notes)
    if checked.status.faulty and checked.verdict.symptom is not Symptom.MISSING:
        return checked, location
    if wrong := next((layer for layer in layers if (layer.own_ratio or 0) >= CLEARLY_WRONG), None):
        reason = f"the dump of {wrong.node} is further off than rounding can explain"
        outcome, verdict = Outcome(numerics=toolchain.numerics), Verdict(Status.MISMATCH, reason)
        return Checked(toolchain=toolchain, outcome=outcome, verdict=verdict), location
    if checked.status is Status.BROKEN and not checked.verdict.model_at_fault:
        return dataclasses.replace(checked, verdict=Verdict(Status.PASS)), location
    return checked, dataclasses.replace(location, faults=())


def _with_outputs_from(dump: Dump, oracle: Oracle) -> Checked:
    """The outputs are in the layout of the other tensors, which only the dump can tell."""
    case, checked = oracle.case, oracle.failure.b
    names = case.model.output_names
    if len(dump.tensors) < len(case.inputs) or not all(name in sample for sample in dump.tensors for name in names):
        return checked
    outputs = tuple({name: sample[name] for name in names} for sample in dump.tensors)
    outcome = Outcome(outputs, numerics=checked.toolchain.numerics)
    return oracle.judged(oracle.b, case, outcome) if dump.channels_last else checked


def _read_dump(folder: Path, subgraphs: Subgraphs) -> Dump | None:
    """The case's inner tensors that are under `folder`, or None. Raises CaseError for a damaged file."""
    case = subgraphs.case
    files = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    traces, tables = list(filter(None, map(parse_trace, files))), list(filter(_is_layer_table, files))
    tensors, notes = inner_tensors(case.model), list[str]()
    if traces:
        listed = _tensors_listed(tables)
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
    for name, trace in _traces_by_tensor(traces, tables, {name: array.size for name, array in right.items()}).items():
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


def parse_trace(path: Path) -> Trace | None:
    """The numbers are read from the right: a subgraph's name may end in one, and older releases give two fewer axes."""
    match = _TRACE.fullmatch(path.name)
    numbers = match and re.search(r"(\d+_)*\d+$", match["head"])
    if not match or not numbers or numbers[0].count("_") < 1:
        return None
    fields = numbers[0].split("_")
    data_id, *axes = map(int, fields[-5:] if len(fields) >= 5 else fields[-3:])
    subgraph = match["head"].rsplit("_", len(axes))[0].rstrip("0123456789").strip("_")
    return Trace(
        path, subgraph, data_id, math.prod(axes) * int(match["width"]) * int(match["height"]), bool(match["float"])
    )


def _is_layer_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLE_ENDING)


def _tensors_listed(tables: Sequence[Path]) -> set[str]:
    names = {layer.tensor for table in tables for layer in _layers(table)}
    return names | {name.removesuffix(_CONVERTED) for name in names}


def _traces_by_tensor(traces: Iterable[Trace], tables: Sequence[Path], sizes: Mapping[str, int]) -> dict[str, Trace]:
    """`sizes` gives the number of values in each of the model's tensors. A float trace is preferred."""
    layers = [layer for table in tables for layer in _layers(table)]
    subgraphs = {layer.subgraph for layer in layers}
    found = {}
    for trace in sorted(traces, key=lambda trace: trace.is_float):
        names = {
            layer.tensor if layer.tensor in sizes else layer.tensor.removesuffix(_CONVERTED)
            for layer in layers
            if layer.data_id == trace.data_id and (layer.subgraph == trace.subgraph or trace.subgraph not in subgraphs)
        }
        fitting = [name for name in names if sizes.get(name) == trace.size]
        if len(fitting) == 1:
            found[fitting[0]] = trace
    return found


def _layers(table: Path) -> Iterator[_ListedLayer]:
    subgraph = table.name.partition("_tidl_net")[0]
    for line in read_limited_text(table).splitlines():
        if match := _LAYER.fullmatch(line):
            yield _ListedLayer(subgraph, int(match["data_id"]), match["tensor"])
