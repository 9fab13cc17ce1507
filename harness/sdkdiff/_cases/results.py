"""Reading the outputs that a board wrote for a case.

What a faulty board would write (a missing output, a wrong type, shape or size) is passed on for the verdict to call.
What says nothing about the board (a sample with no output at all, a file that cannot be read) raises CaseError.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sdkdiff._cases import arrays, headerless, limits
from sdkdiff._cases.arrays import read_port
from sdkdiff._cases.case import Case
from sdkdiff._cases.files import listing, no_such_path, read_bytes
from sdkdiff._cases.samples import DATA_SET
from sdkdiff._cases.shapes import set_input_shapes
from sdkdiff._cases.signature import Port, inner_tensor, kind_of, output_ports, port_of
from sdkdiff._cases.tensor_files import match_names, tensor_files
from sdkdiff._cases.unread import not_used
from sdkdiff._cases.write import EXPORTED
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.shapes import inferred
from sdkdiff._worker import layout, values

_FLOAT32_BYTES = 4
_SAMPLE = re.compile(r"(?:test_data_set_|result_)?([0-9]{1,9})(?:\.np[yz])?", re.IGNORECASE)
_INNER_FOLDERS = ("outputs", "output")
_AN_INPUT = re.compile(r"input_[0-9]+", re.IGNORECASE)
_Files = dict[str, Path]


def read_results(
    folder: Path, case: Case, *, channels_last: bool = False, notes: list[str] | None = None
) -> tuple[Sample, ...]:
    """One sample per input sample. A missing sample raises CaseError; an output missing from one is left out.

    `channels_last` says that headerless files with three to five axes are NFC, NHWC or NDHWC.
    """
    if not folder.is_dir():
        raise CaseError(no_such_path(folder))
    places = _written_by_board(folder, case)
    each = _folders_per_sample(places, case)
    count = len(case.inputs) * each
    for number in (number for number in range(count) if number not in places):
        stored = " The case's own stored answers do not count." if case.expected else ""
        raise CaseError(
            f"{folder}: has no test_data_set_{number} or Result_{number} with outputs from the board, "
            f"and the case has {len(case.inputs)} sample(s), numbered from 0.{stored}"
        )
    if notes is not None:
        spare = [f"result {number}" for number in sorted(places) if number >= count]
        notes.extend(not_used(spare, f"The case has only {len(case.inputs)} sample(s)."))
    groups = ([places[at] for at in range(first, first + each)] for first in range(0, count, each))
    return tuple(_read_sample(group, case, number, channels_last) for number, group in enumerate(groups))


def _folders_per_sample(places: Mapping[int, _Files], case: Case) -> int:
    """snpe-net-run writes a folder for each element of the first input's batch, with its share of every output."""
    batch = next((size for name in case.model.input_names[:1] for size in case.inputs[0][name].shape), 1)
    if batch < 2 or 0 not in places or len(places) <= len(case.inputs):
        return 1
    for name, stem in match_names(places[0], case.model.output_names, "output").items():
        path = places[0][stem]
        if path.suffix.lower() in headerless.SUFFIXES and (shape := _settled_port(case, 0, name).shape) is not None:
            return batch if path.stat().st_size * batch == math.prod(shape) * _FLOAT32_BYTES else 1
    return 1


def _read_sample(group: Sequence[_Files], case: Case, number: int, channels_last: bool) -> Sample:
    names = case.model.output_names
    found: dict[str, Path | Array] = {}
    for stem, path in group[0].items():
        if path.suffix.lower() == ".npz":
            held = arrays.read_npz(path)
            named_by_file = len(held) == 1 and (not held.keys() & names) and match_names({stem: path}, names, "output")
            found.update({stem: next(iter(held.values()))} if named_by_file else held)
        else:
            found[stem] = path
    keys = match_names(found, names, "output")
    if not keys and len(found) == len(names) == 1:
        keys = {names[0]: next(iter(found))}
    if not keys:
        where = next(iter(group[0].values())).parent
        raise CaseError(f"{where}: holds {', '.join(found) or 'nothing'}, and none of the outputs {', '.join(names)}.")
    sample: dict[str, Array] = {}
    for port in (port for port in output_ports(case.model) if port.name in keys):
        key = keys[port.name]
        for stem, source in values.select(found, [key]).items():
            name = port.name + stem.removeprefix(key)
            if not isinstance(source, Path):
                sample[name] = source
            elif source.suffix.lower() == ".pb":
                sample.update(read_port(source, port if stem == key else Port(name, None, None)))
            elif source.suffix.lower() == ".npy":
                sample[name] = arrays.read_npy(source)
            else:
                rest = [files[stem] for files in group[1:] if stem in files]
                sample[name] = _read_raw(source, rest, _settled_port(case, number, port.name), channels_last)
    return values.to_arrays(sample)


def _read_raw(path: Path, rest: Sequence[Path], port: Port, channels_last: bool) -> Array:
    if port.shape is None:
        raise CaseError(f"{path}: has no header, and the shape of {port} cannot be worked out. Bring back .npy files.")
    array = headerless.read_headerless(path, port, strict=False, continued_in=rest)
    is_native = path.stem.endswith("_native") and not port.name.endswith("_native")
    if is_native and array.shape != port.shape and kind_of(array.dtype) == "float":
        raise CaseError(f"{path}: holds the SDK's own type, whose scale is unknown. Have it write float32 outputs.")
    turned = channels_last and array.shape == port.shape
    return headerless.to_channels_first(array, array.shape, layout.IMAGE_RANKS) if turned else array


def _settled_port(case: Case, number: int, name: str) -> Port:
    """The output's type and shape for one sample, which a headerless file does not give."""
    declared = next(port for port in output_ports(case.model) if port.name == name)
    if case.expected and name in case.expected[number]:
        like = _port_like(name, case.expected[number][name])
        return dataclasses.replace(like, dtype=declared.dtype) if declared.is_bfloat16 else like
    sample = case.inputs[number]
    fixed_inputs = all(port_of(value).shape is not None for value in case.model.index.inputs)
    if declared.shape is not None and declared.dtype is not None and fixed_inputs:
        return declared
    shapes = tuple((key, array.shape) for key, array in sample.items())
    inferred = _inferred_ports(case, shapes).get(name, declared)
    if inferred.shape is not None:
        return dataclasses.replace(inferred, dtype=inferred.dtype or declared.dtype)
    computed = _computed_outputs(case, number)
    return _port_like(name, computed[name]) if name in computed else declared


def _port_like(name: str, array: Array) -> Port:
    return Port(name, array.dtype, array.shape)


@functools.lru_cache(maxsize=1)
def _inferred_ports(case: Case, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Mapping[str, Port]:
    if not case.has_onnx:
        return {}
    proto = case.onnx.copy()
    set_input_shapes(proto.graph.input, dict(shapes), {})
    del proto.graph.value_info[:]
    for value in proto.graph.output:
        inner_tensor(value.type).ClearField("shape")
    return {value.name: port_of(value) for value in inferred(proto).output}


@functools.lru_cache(maxsize=1)
def _computed_outputs(case: Case, number: int) -> Sample:
    """The last resort for shapes that depend on values. Slow, but it needs no SDK."""
    from onnx.reference import ReferenceEvaluator

    try:
        with np.errstate(all="ignore"):
            outputs = ReferenceEvaluator(case.onnx.to_bytes()).run(None, dict(case.inputs[number]))
    except Exception:  # Its operators raise whatever numpy does.
        return {}
    return values.to_arrays(dict(zip(case.model.output_names, outputs, strict=True)))


def _written_by_board(folder: Path, case: Case) -> dict[int, _Files]:
    """By the sample's number, its files by stem. An exported case's own inputs and answers are not among them."""
    found: dict[int, _Files] = {}
    places: dict[int, Path] = {}
    for number, place in _places(folder):
        if files := _files_in(place, case, number):
            if places.setdefault(number, place) != place:
                raise CaseError(f"{places[number]} and {place} both hold sample {number}. Remove the stale one.")
            found[number] = files
    return found


def _places(folder: Path) -> Iterator[tuple[int, Path]]:
    inner = [path for name, path in listing(folder).items() if name.lower() in _INNER_FOLDERS and path.is_dir()]
    for parent in (folder, *inner):
        for name, path in listing(parent).items():
            if match := _SAMPLE.fullmatch(name):
                yield int(match[1]), path


def _files_in(place: Path, case: Case, number: int) -> _Files:
    if not place.is_dir():
        return {place.stem: place}
    files = tensor_files(place, arrays.SUFFIXES)
    inputs = {stem for stem in files if _AN_INPUT.fullmatch(stem) and stem not in case.model.output_names}
    exported = {stem for stem, path in files.items() if _is_exported(path)}
    outputs = {stem: path for stem, path in files.items() if stem not in inputs | exported}
    is_a_case = DATA_SET.fullmatch(place.name) and (inputs or not case.model.input_names)
    if is_a_case and (not exported or (case.folder and place.parent.samefile(case.folder))):
        outputs = _without_stored_answers(outputs, case, number)
    # A board's output_0.npy must not be hidden by the case's own output_0.pb.
    others = tensor_files(place, [suffix for suffix in arrays.SUFFIXES if suffix != ".pb"])
    return {**{stem: path for stem, path in others.items() if stem not in inputs}, **outputs}


def _is_exported(path: Path) -> bool:
    return path.suffix.lower() == ".pb" and EXPORTED.encode() in read_bytes(path, limits.SAMPLES_BYTES, "one tensor")


def _without_stored_answers(outputs: _Files, case: Case, number: int) -> _Files:
    """A plain copy of a case has no marks. If it holds every stored answer bit for bit, nothing overwrote them."""
    stored = case.expected[number] if number < len(case.expected) else {}
    ports = {f"output_{at}": port for at, port in enumerate(output_ports(case.model)) if port.name in stored}
    for stem, port in ports.items():
        path = outputs.get(stem)
        if (
            path is None
            or path.suffix.lower() != ".pb"
            or digest(read_port(path, port)) != digest(values.select(stored, [port.name]))
        ):
            return outputs
    return {stem: path for stem, path in outputs.items() if stem not in ports}
