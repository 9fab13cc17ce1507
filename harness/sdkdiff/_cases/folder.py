"""Loading a user's case: a case folder, or a bare `.onnx` file."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._cases.case import Case, Encoding, Tolerance
from sdkdiff._cases.encodings import read_encodings
from sdkdiff._cases.files import check_within, folded, listing, locate
from sdkdiff._cases.input_list import INPUT_LIST
from sdkdiff._cases.model_file import read_model, read_tflite
from sdkdiff._cases.samples import DATA_SET, SampleReader
from sdkdiff._cases.seeded import seeded_inputs
from sdkdiff._cases.settings import CASE_FILE, PATH_KEYS, CaseSettings, InputOptions, read_settings
from sdkdiff._cases.shapes import EVERY_INPUT, applicable, with_shapes
from sdkdiff._cases.signature import input_ports, output_ports
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.outcome import Sample
from sdkdiff._graph.model import Model

MODEL_FILE = "model.onnx"
SOURCE_TFLITE = "source.tflite"
"""A source model that is not also the case's own `.tflite` model."""
_AIMET_TWIN = "_torch.encodings"  # Written beside the file for ONNX, and keyed by PyTorch's names.
_SAMPLE_FOLDERS = ("inputs", "calibration")
COMPANION_SUFFIXES = (".encodings", ".tflite", ".ENCODINGS", ".TFLITE")
_MOST_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Location:
    """Where a user's case is."""

    name: str
    model: Path
    owns_folder: bool
    """Whether the other files in the model's folder belong to this case."""
    confined: bool = False
    """Someone else made the folder, so it may not name any file outside itself."""


def load_location(location: Location, options: InputOptions, *, alone: bool = True) -> Case:
    """`alone` is off when `options` serve other models too. Raises CaseError."""
    try:
        return _load(location, options, alone)
    except CaseError:
        raise
    except UsageError as error:
        raise CaseError(str(error)) from error
    except OSError as error:
        raise CaseError(f"{error.filename or location.model}: cannot be read ({error.strerror}).") from error


def _load(location: Location, options: InputOptions, alone: bool) -> Case:
    entries = _entries(location)
    settings = options.over(read_settings(entries[CASE_FILE]) if CASE_FILE in entries else CaseSettings())
    paths = _paths(location, entries, settings, options)
    notes: list[str] = []
    model = read_model(location.model, notes)
    flagged = options.parsed_shapes() if alone else applicable(options.parsed_shapes(), model)
    model = with_shapes(model, {**({} if EVERY_INPUT in flagged else settings.shapes), **flagged}, location.model)
    within = location.model.parent if location.confined and not options.paths() else None
    samples = _Samples(model, settings, notes, location.model, within)
    data_sets = [path for name, path in entries.items() if DATA_SET.fullmatch(name) and path.is_dir()]
    inputs, expected = samples.inputs_and_outputs(paths, [] if settings.inputs or options.inputs else data_sets)
    source = paths.get("source_model")
    tflite = _companion(entries, location, ".tflite", unless=SOURCE_TFLITE)
    encodings = paths.get("encodings") or _companion(entries, location, ".encodings", unless=_AIMET_TWIN)
    return Case(
        location.name,
        model,
        inputs,
        calibration=samples.inputs.read(paths["calibration"]) if "calibration" in paths else (),
        expected=expected,
        encodings=_encodings(encodings, model, notes) if encodings else {},
        source_model=_source_model(source, notes) if source else None,
        tflite=read_tflite(tflite) if tflite else None,
        task=settings.task,
        tolerances=_tolerances(settings, model, entries.get(CASE_FILE)),
        description=settings.description,
        tags=settings.tags,
        link=settings.link,
        notes=tuple(dict.fromkeys(notes)),
        folder=location.model.parent if location.owns_folder else None,
    )


def _paths(
    location: Location, entries: Mapping[str, Path], settings: CaseSettings, options: InputOptions
) -> dict[str, Path]:
    """Where each part of the case is: by the flags, else by `case.toml`, else by its usual name."""
    folder = location.model.parent
    paths = {key: entries[key] for key in _SAMPLE_FOLDERS if key in entries and _has_content(entries[key])}
    if INPUT_LIST in entries:
        paths.setdefault("inputs", entries[INPUT_LIST])
    paths.update({key: locate(written, folder) for key in PATH_KEYS if (written := getattr(settings, key))})
    for path in paths.values():
        check_within(path, folder if location.confined else None)
    if options.inputs:
        paths.pop("outputs", None)  # They belong to the inputs that were replaced.
    return {**paths, **options.paths()}


def _tolerances(settings: CaseSettings, model: Model, subject: object) -> dict[str, Tolerance]:
    for name in settings.tolerance.outputs:
        if name not in model.output_names:
            advice = suggest(name, model.output_names)
            raise CaseError(f"{subject}: has a tolerance for {name}, which is not an output. {advice}")
    return settings.tolerance.by_output()


def _has_content(path: Path) -> bool:
    return path.is_dir() and bool(listing(path))


def _entries(location: Location) -> dict[str, Path]:
    """The case's files by folded name. A bare model has only those that share its name."""
    if location.owns_folder:
        return {folded(name): path for name, path in listing(location.model.parent).items()}
    # Probed rather than listed, since the folder may hold ten thousand other models.
    companions = (location.model.with_suffix(suffix) for suffix in COMPANION_SUFFIXES)
    return {folded(path.name): path for path in companions if path.is_file()}


def _companion(entries: Mapping[str, Path], location: Location, suffix: str, unless: str) -> Path | None:
    """The file of this kind that has the model's name, or else the only one whose name does not end in `unless`."""
    if named := entries.get(folded(location.model.stem) + suffix):
        return named
    found = [path for name, path in entries.items() if name.endswith(suffix) and not name.endswith(unless)]
    if len(found) > 1:
        names = " and ".join(path.name for path in found)
        raise CaseError(f"{location.model.parent}: holds {names}. Rename the one to use {location.model.stem}{suffix}.")
    return found[0] if found else None


def _source_model(path: Path, notes: list[str]) -> Model | bytes:
    return read_tflite(path) if path.suffix.lower() == ".tflite" else read_model(path, notes)


def _encodings(path: Path, model: Model, notes: list[str]) -> dict[str, Encoding]:
    encodings = read_encodings(path)
    tensors = dict.fromkeys([*model.input_names, *model.index.producer, *model.index.initializers])
    unknown = [name for name in encodings if name not in tensors]
    if unknown and len(unknown) == len(encodings):
        raise CaseError(f"{path}: names no tensor of the model, such as {unknown[0]}. {suggest(unknown[0], tensors)}")
    if unknown:
        shown = ", ".join(unknown[:_MOST_NAMES_SHOWN])
        notes.append(f"{path.name} has {len(unknown)} encoding(s) for tensors that the model lacks, such as {shown}.")
    for name, weights in model.index.initializers.items():
        count, shape = len(encodings[name].scales) if name in encodings else 0, list(weights.dims)
        # A grouped ConvTranspose has a multiple of its second axis as output channels.
        if count > 1 and count not in shape and (len(shape) < 3 or count % max(shape[1], 1)):
            raise CaseError(f"{path}: has {count} scales for {name}, of shape {shape}. Give one, or one per channel.")
    return {name: encoding for name, encoding in encodings.items() if name in tensors}


class _Samples:
    """Pairs a case's inputs with its stored outputs, and makes up inputs if there are none."""

    def __init__(
        self, model: Model, settings: CaseSettings, notes: list[str], subject: Path, within: Path | None
    ) -> None:
        self._model, self._notes, self._subject = model, notes, subject
        self.inputs = SampleReader(input_ports(model), "input", settings, notes, within)
        ports = output_ports(model)
        if any(port.shape is None for port in self.inputs.ports):
            # Exporters leave the sizes of their trace in the outputs of a dynamic model.
            ports = [dataclasses.replace(port, dims=port.dims and ("?",) * len(port.dims)) for port in ports]
        self._outputs = SampleReader(ports, "output", settings, notes, within)

    def inputs_and_outputs(
        self, paths: Mapping[str, Path], data_sets: Sequence[Path]
    ) -> tuple[tuple[Sample, ...], tuple[Sample, ...]]:
        inputs = self.inputs.read_data_sets(data_sets)
        if inputs and "inputs" in paths:
            self._notes.append(f"{paths['inputs'].name} was not read, since test_data_set folders give the inputs.")
        elif "inputs" in paths:
            inputs = self.inputs.read(paths["inputs"])
        outputs_at = paths.get("outputs")
        expected = self._outputs.read(outputs_at) if outputs_at else self._outputs.read_data_sets(data_sets)
        if not self.inputs.ports:
            inputs = ({},) * (len(expected) or 1)
        if expected and len(expected) != len(inputs):
            where = outputs_at or self._subject.parent
            raise CaseError(
                f"{where}: has outputs for {len(expected)} sample(s), and the case has {len(inputs)} input(s)."
            )
        return inputs or self._made_up(), expected

    def _made_up(self) -> tuple[Sample, ...]:
        try:
            inputs = seeded_inputs(self._model)
        except CaseError as error:
            raise CaseError(f"{self._subject}: {error}") from error
        self._notes.append("No inputs were given, so seeded random ones were made. Real ones (--inputs) test more.")
        for port in (port for port in self.inputs.ports if port.shape is None):
            guess = "x".join(map(str, inputs[0][port.name].shape))
            self._notes.append(f"The shape of {port.name} is dynamic, and {guess} was guessed. Set it with --shape.")
        return inputs
