"""A case's files in the form that a board's tools take, or as text."""

from collections.abc import Iterator, Sequence

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._cases.samples import INPUT_LIST
from sdkdiff._cases.signature import input_ports, kind_of, output_ports
from sdkdiff._cases.tensor_files import file_stem
from sdkdiff._cases.text_case import case_to_text
from sdkdiff._cases.write import EXPORTED, data_set_files, model_files
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample

CALIBRATION_LIST = "calibration_list.txt"
_EXPECTED = "expected"


def raw_files(case: Case, *, channels_last: bool = False, native: bool = False) -> Iterator[tuple[str, bytes]]:
    """The model, headerless samples and SNPE input lists, with a `case.toml` that makes them a case folder too.

    Values are float32, which SNPE and QNN expect by default, unless `native` keeps each input's own type.
    """
    for port in (port for port in input_ports(case.model) if {"seq", "map", "optional"} & set(port.containers)):
        raise CaseError(f"{case.name}: a .raw file cannot hold the input {port}. Use --format onnx.")
    names = case.model.input_names
    inputs = _paths(names, "inputs", len(case.inputs))
    calibration = _paths(names, "calibration", len(case.calibration))
    for sample, paths in zip((*case.inputs, *case.calibration), inputs + calibration, strict=True):
        yield from _sample_files(case, sample, paths, channels_last, native)
    for list_name, samples in ((INPUT_LIST, inputs), (CALIBRATION_LIST, calibration or inputs)):
        yield list_name, "".join(_line(paths) + "\n" for paths in samples).encode()
    # Kept apart, so that they cannot be mistaken for what the board wrote.
    for name, content in data_set_files(case.expected, output_ports(case.model), "output", EXPORTED):
        yield f"{_EXPECTED}/{name}", content
    shapes = {name: list(case.inputs[0][name].shape) for name in names if _needs_shape(case, name)}
    varying = any(port.shape is None and port.name not in shapes for port in input_ports(case.model))
    keys = {
        "inputs": INPUT_LIST,
        "calibration": case.calibration and CALIBRATION_LIST,
        "outputs": case.expected and _EXPECTED,
        "raw_layout": channels_last and "nhwc",
        "raw_type": ("native" if native else "float32") if varying else None,
        "shapes": shapes,
    }
    yield from model_files(case, {key: value for key, value in keys.items() if value})


def text_files(case: Case) -> Iterator[tuple[str, bytes]]:
    """A corpus file of this one case, which a person can read and diff."""
    try:
        text = case_to_text(case)
    except ValueError as error:
        raise CaseError(f"{error}. Export it with --format onnx.") from error
    yield f"{case.name}.toml", f"format = 1\n\n{text}".encode()


def _needs_shape(case: Case, name: str) -> bool:
    """Headerless files do not say their shape, so one that the model leaves open is written down if it is constant."""
    declared = next(port for port in input_ports(case.model) if port.name == name)
    shapes = {sample[name].shape for sample in (*case.inputs, *case.calibration)}
    return declared.shape is None and len(shapes) == 1 and all(shapes.pop())


def _paths(names: Sequence[str], folder: str, count: int) -> list[dict[str, str]]:
    if len(names) == 1:
        return [{names[0]: f"{folder}/{number}.raw"} for number in range(count)]
    stems = [file_stem(name) for name in names]
    if len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"input_{position}" for position in range(len(names))]
    return [
        {name: f"{folder}/{number}/{stem}.raw" for name, stem in zip(names, stems, strict=True)}
        for number in range(count)
    ]


def _line(files: dict[str, str]) -> str:
    if len(files) == 1 or any(len(name.split()) != 1 for name in files):  # A name with a space cannot be written.
        return " ".join(files.values())
    return " ".join(f"{name}:={path}" for name, path in files.items())


def _sample_files(
    case: Case, sample: Sample, paths: dict[str, str], channels_last: bool, native: bool
) -> Iterator[tuple[str, bytes]]:
    types = {port.name: port.dtype for port in input_ports(case.model)}
    for name, path in paths.items():
        array = sample[name].transpose(0, 2, 3, 1) if channels_last and sample[name].ndim == 4 else sample[name]
        if kind_of(array.dtype) == "string":
            raise CaseError(f"{case.name}: input {name} holds strings, which a .raw file cannot. Use --format onnx.")
        yield (
            path,
            (array.astype(types[name]) if native else _as_float32(array, f"{case.name}: input {name}")).tobytes(),
        )


def _as_float32(array: Array, subject: str) -> Array:
    floats = array.astype("<f4")
    if kind_of(array.dtype) == "integer" and not np.array_equal(floats, array):
        raise CaseError(f"{subject} holds integers too large for float32. Add --native.")
    return floats
