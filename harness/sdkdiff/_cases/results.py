"""Reading the outputs that a board wrote for a case.

What a faulty board would write (a missing output, a wrong type, shape or size) is passed on for the verdict to call.
What says nothing about the board (a missing sample, a file that cannot be read) raises CaseError.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx

from sdkdiff._cases import arrays
from sdkdiff._cases.case import Case
from sdkdiff._cases.files import listing, no_such_path
from sdkdiff._cases.shapes import set_input_shapes
from sdkdiff._cases.signature import Port, kind_of, output_ports, port_of
from sdkdiff._cases.tensor_files import match_names, tensor_files
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample

_SAMPLE = re.compile(r"(?:test_data_set_|result_)?([0-9]+)(?:\.np[yz])?", re.IGNORECASE)
_INNER_FOLDERS = ("outputs", "output")
_NOT_AN_OUTPUT = re.compile(r"input_[0-9]+", re.IGNORECASE)


def read_results(folder: Path, case: Case, *, channels_last: bool = False) -> tuple[Sample, ...]:
    """One sample per input sample. A missing sample raises CaseError; an output missing from one is left out.

    `channels_last` says that headerless files with four axes are NHWC.
    """
    if not folder.is_dir():
        raise CaseError(no_such_path(folder))
    places = _sample_places(folder)
    for number in range(len(case.inputs)):
        if number not in places:
            raise CaseError(
                f"{folder}: has no test_data_set_{number} or Result_{number}, "
                f"and the case has {len(case.inputs)} sample(s), numbered from 0."
            )
    return tuple(_read_sample(places[number], case, number, channels_last) for number in range(len(case.inputs)))


def _sample_places(folder: Path) -> dict[int, Path]:
    entries = listing(folder)
    places: dict[int, Path] = {}
    for name, path in entries.items():
        if match := _SAMPLE.fullmatch(name):
            rival = places.get(int(match[1]))
            # An exported case may have had a board's Result folders put beside its own inputs.
            if rival is None or not _holds_outputs(rival):
                places[int(match[1])] = path
    inner = [path for name, path in entries.items() if name.lower() in _INNER_FOLDERS and path.is_dir()]
    return _sample_places(inner[0]) if inner and not any(map(_holds_outputs, places.values())) else places


def _holds_outputs(place: Path) -> bool:
    return not place.is_dir() or any(not _NOT_AN_OUTPUT.fullmatch(path.stem) for path in listing(place).values())


def _read_sample(place: Path, case: Case, number: int, channels_last: bool) -> Sample:
    names = case.model.output_names
    files = tensor_files(place, arrays.SUFFIXES) if place.is_dir() else {place.stem: place}
    found: dict[str, Path | Array] = {}
    for stem, path in files.items():
        if path.suffix.lower() == ".npz":
            held = arrays.read_npz(path)
            named_by_file = len(held) == 1 and (not held.keys() & names) and match_names({stem: path}, names, "output")
            found.update({stem: next(iter(held.values()))} if named_by_file else held)
        elif stem in names or not _NOT_AN_OUTPUT.fullmatch(stem):
            found[stem] = path
    keys = match_names(found, names, "output")
    if not keys and len(found) == len(names) == 1:
        keys = {names[0]: next(iter(found))}
    port = functools.partial(_settled_port, case, number)
    return {name: _read(found[key], name, port, channels_last) for name, key in keys.items()}


def _read(source: Path | Array, name: str, port_named: Callable[[str], Port], channels_last: bool) -> Array:
    if not isinstance(source, Path):
        return source
    if source.suffix.lower() == ".pb":
        return arrays.read_pb(source)[1]
    if source.suffix.lower() == ".npy":
        return arrays.read_npy(source)
    port = port_named(name)
    if port.shape is None:
        raise CaseError(
            f"{source}: has no header, and the shape of {port} cannot be worked out. Bring back .npy files."
        )
    values = arrays.read_headerless(source, port, channels_last=channels_last, strict=False)
    is_native = source.stem.endswith("_native") and not name.endswith("_native")
    if is_native and values.shape != port.shape and kind_of(values.dtype) == "float":
        raise CaseError(f"{source}: holds the SDK's own type, whose scale is unknown. Have it write float32 outputs.")
    return values


def _settled_port(case: Case, number: int, name: str) -> Port:
    """The output's type and shape for one sample, which a headerless file does not give."""
    if case.expected and name in case.expected[number]:
        return _port_like(name, case.expected[number][name])
    sample = case.inputs[number]
    declared = next(port for port in output_ports(case.model) if port.name == name)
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
    proto = case.model.copy()
    set_input_shapes(proto, dict(shapes), {})
    del proto.graph.value_info[:]
    for value in proto.graph.output:
        value.type.tensor_type.ClearField("shape")
    try:
        inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    return {value.name: port_of(value) for value in inferred.graph.output}


@functools.lru_cache(maxsize=1)
def _computed_outputs(case: Case, number: int) -> Sample:
    """The last resort for shapes that depend on values. Slow, but it needs no SDK."""
    from onnx.reference import ReferenceEvaluator

    try:
        with np.errstate(all="ignore"):
            outputs = ReferenceEvaluator(case.model.copy()).run(None, dict(case.inputs[number]))
    except Exception:  # Its operators raise whatever numpy does.
        return {}
    return {name: np.asarray(array) for name, array in zip(case.model.output_names, outputs, strict=True)}
