"""A build as a case folder."""

import dataclasses
import itertools
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from sdkdiff._cases import limits
from sdkdiff._cases.cut import with_cut
from sdkdiff._cases.location import MODEL_FILE, TFLITE_FILE
from sdkdiff._cases.model_file import read_model
from sdkdiff._cases.recording import RECORDED_FOLDER
from sdkdiff._cases.settings import CASE_FILE, CASE_FORMAT, read_case_file
from sdkdiff._cases.shapes import Shape, applicable, set_input_shapes, with_shapes
from sdkdiff._cases.signature import input_ports
from sdkdiff._cases.tflite_file import parse_tflite, read_tflite
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.outcome import Sample
from sdkdiff._core.outdir import OutDir
from sdkdiff._core.settings import UserSettings
from sdkdiff._core.textfiles import printable
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._record.samples import RecordedSamples
from sdkdiff._record.spool import Build
from sdkdiff._toolchains.options import LIBRARY
from sdkdiff._worker.files import write_npz

_PARTS = (MODEL_FILE, TFLITE_FILE, CASE_FILE, "source.onnx", "inputs", "calibration", RECORDED_FOLDER)
_NUMBERS = re.compile(r"\[\n[\s\d.,e+\[\]-]*?\n\]")
_SAY_NOTHING = ("model", "inference", "best", "last", "-c", "__main__", "")


@dataclass(frozen=True)
class Written:
    folder: Path
    build: Build
    """With all that could not be replayed."""
    calls: int
    sequences: int
    calibration: int


class _Shaped(NamedTuple):
    model: AnyModel
    """As the case will have it."""
    shapes: Mapping[str, Shape]
    """What its `case.toml` must give for that."""
    resized: Model | None
    """What takes the place of the user's file, if that declares other sizes."""


def write_build(build: Build, out: Path, command: str, most_calls: int, taken: Collection[Path]) -> Written:
    """Raises UsageError."""
    model, shapes, resized = _model_of(build)
    build, samples = _with_options_for(model, build), RecordedSamples(build, model)
    folder = next(_folders_for(build, out, command, taken))
    with folder.writing() as staging:
        _copy_model(build, staging)
        if resized:
            (staging / MODEL_FILE).write_bytes(resized.to_bytes())
        calibration = sum(_write(staging / "calibration", *item) for item in enumerate(_calibration(samples)))
        sequences = {f"{number}": steps for number, steps in enumerate(samples.sequences(most_calls))}
        calls = 0
        for name, steps in (sequences or {"": samples.calls(most_calls)}).items():
            for number, (inputs, outputs) in enumerate(steps):
                _write(staging / "inputs" / name, number, inputs)
                _write(staging / RECORDED_FOLDER / name, number, outputs)
                calls += 1
        for item in enumerate(() if calls else samples.calibration(most_calls)):
            _write(staging / "inputs", *item)
        build = dataclasses.replace(build, not_replayed=[*build.not_replayed, *samples.not_replayed])
        table = _case_table(build, shapes, samples.links, command)
        (staging / CASE_FILE).write_text(_compact(tomli_w.dumps(table)), encoding="utf-8")
    return Written(folder.path, build, calls, len(sequences), calibration)


def name_of(build: Build) -> str:
    """The model's file, unless that is called as most are."""
    path = Path(build.path)
    names = (path.stem, path.parent.name, build.script) if build.path else (build.script,)
    return re.sub(r"[^\w.-]+", "-", next((name for name in names if name.lower() not in _SAY_NOTHING), "model"))


def _folders_for(build: Build, out: Path, command: str, taken: Collection[Path]) -> Iterator[OutDir]:
    """A new one, or one that holds the same command's recording or this build's first step, as sdkdiff left it."""
    stem = name_of(build).lstrip(".") or "model"
    for path in (out / (stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1)):
        if not path.exists():
            yield OutDir(path, "record")
        elif path not in taken:
            try:
                earlier = read_case_file(path / CASE_FILE)[0].recording
                is_first_step = path == build.case_folder and not (path / RECORDED_FOLDER).exists()
                if earlier and (earlier.command == command or is_first_step):
                    yield OutDir(path, "record", _PARTS)
            except UsageError:
                continue


def _model_of(build: Build) -> _Shaped:
    path = Path(build.model)
    try:
        cut = UserSettings.of("--", **{f"cut_{end}": names for end, names in build.cut.items()})
        if path.name == TFLITE_FILE:
            return _Shaped(with_cut(parse_tflite(read_tflite(path), path), cut, path), {}, None)
        model = with_cut(whole := read_model(path, []), cut, path)
        ports = {key: port for at, port in enumerate(input_ports(model)) for key in (f"#{at}", port.name)}
        shapes = {ports[key].name if key in ports else key: tuple(shape) for key, shape in build.shapes.items()}
        fits = all(ports[name].accepts(shape) for name, shape in shapes.items() if name in ports)
        resized = None if fits else _resized(whole, shapes)
        model = with_cut(resized, cut, path) if resized else model
        shapes = {} if "dynamic_input" in build.options.get("config", {}) else applicable(shapes, model)
        return _Shaped(with_shapes(model, shapes, path), shapes, resized)
    except CaseError as error:
        raise CaseError(str(error).replace(str(path), build.path or "the model")) from error


def _resized(model: Model, shapes: Mapping[str, Shape]) -> Model:
    """RKNN and OpenVINO can compile a model for another size than the fixed one that it declares."""
    proto = model.copy()
    set_input_shapes(proto.graph.input, shapes, {})
    del proto.graph.value_info[:]
    for value in proto.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return Model.from_proto(proto)


def _with_options_for(model: AnyModel, build: Build) -> Build:
    options, in_name = dict(build.options), dict(build.in_name)
    for name, table in build.options.items():
        loaded = {key: it for key, it in table.items() if LIBRARY.fullmatch(str(it))} if isinstance(table, dict) else {}
        if loaded:
            options[name] = {key: value for key, value in table.items() if key not in loaded}
            in_name[name] = "+".join(f"{key}={value}" for key, value in loaded.items())
    if build.toolchain == "qnn" and not model.is_quantised:
        options["precision"] = "float16"  # Or sdkdiff would quantise it, which the script did not.
        options.setdefault("soc_model", 0)  # The provider's own default.
    options.update({key: Path(file).name for key, file in build.files.items()})
    return dataclasses.replace(
        build, options={key: it for key, it in options.items() if it not in ({}, [])}, in_name=in_name
    )


def _copy_model(build: Build, folder: Path) -> None:
    """With the files that hold its weights. The source model goes as one file, since theirs may be named alike."""
    ignored = shutil.ignore_patterns(".*", *_PARTS[2:]) if build.case_folder else None
    shutil.copytree(Path(build.model).parent, folder, ignore=ignored, dirs_exist_ok=True)
    for file in build.files.values():
        shutil.copyfile(file, folder / Path(file).name)
    if build.source_model:
        (folder / "source.onnx").write_bytes(read_model(Path(build.source_model), []).to_bytes())


def _calibration(samples: RecordedSamples) -> Iterator[Sample]:
    size = 0
    for count, sample in enumerate(samples.calibration()):
        if (size := size + sum(array.nbytes for array in sample.values())) > limits.SAMPLES_BYTES:
            samples.not_replayed[f"the calibration samples after the first {count:,}, for which a case has no room"] = (
                None
            )
            return
        yield sample


def _write(folder: Path, number: int, sample: Sample) -> bool:
    if sample:
        folder.mkdir(parents=True, exist_ok=True)
        write_npz(str(folder / f"{number}.npz"), dict(sample))
    return bool(sample)


def _compact(toml: str) -> str:
    """Users read and edit it, and the writer gives each number of a list its own line."""
    return _NUMBERS.sub(lambda found: "".join(found[0].split()).replace(",]", "]").replace(",", ", "), toml)


def _case_table(build: Build, shapes: Mapping[str, Shape], links: Mapping[str, str], command: str) -> dict[str, Any]:
    recording = {
        "toolchain": "@".join(filter(None, (build.toolchain, build.release))),
        "command": command,
        "cpu": cpu_description(),
        "calls": build.call_count,
        "not_replayed": list(map(printable, build.not_replayed)),
        "made": list(build.made),
    }
    table = {
        "format": CASE_FORMAT,
        "source_model": build.source_model and "source.onnx",
        "cut": {end: list(names) for end, names in build.cut.items() if names},
        "shapes": shapes,
        "state": links,
        "options": {build.toolchain: build.options},
        "recording": {key: value for key, value in recording.items() if value},
    }
    return {key: value for key, value in table.items() if value}
