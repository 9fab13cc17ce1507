"""Loading a user's case: a case folder, or a bare `.onnx` file."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._cases.encodings import read_encodings
from sdkdiff._cases.files import check_within, folded, listing, locate
from sdkdiff._cases.model_file import read_model, read_tflite
from sdkdiff._cases.samples import DATA_SET, SampleReader
from sdkdiff._cases.seeded import seeded_inputs
from sdkdiff._cases.settings import CASE_FILE, PATH_KEYS, CaseSettings, InputOptions, read_settings
from sdkdiff._cases.shapes import applicable, with_shapes
from sdkdiff._cases.signature import input_ports, output_ports
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.outcome import Sample
from sdkdiff._graph.model import Model

MODEL_FILE = "model.onnx"
_SAMPLE_FOLDERS = ("inputs", "calibration")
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
    folder = location.model.parent
    entries = _entries(location)
    settings = options.over(read_settings(entries[CASE_FILE]) if CASE_FILE in entries else CaseSettings())
    paths = {key: entries[key] for key in _SAMPLE_FOLDERS if key in entries and _has_content(entries[key])}
    within = folder if location.confined else None
    paths.update({key: locate(written, folder) for key in PATH_KEYS if (written := getattr(settings, key))})
    for path in paths.values():
        check_within(path, within)
    paths.update(options.paths())
    notes: list[str] = []
    model = read_model(location.model, notes)
    flagged = options.parsed_shapes() if alone else applicable(options.parsed_shapes(), model)
    model = with_shapes(model, {**({} if "*" in flagged else settings.shapes), **flagged}, location.model)
    data_sets = [path for name, path in entries.items() if DATA_SET.fullmatch(name) and path.is_dir()]
    if data_sets and not (settings.inputs or options.inputs):
        beside = paths.pop("inputs", None)
    else:
        beside, data_sets = None, []
    samples = _Samples(model, settings, notes, location.model, None if options.paths() else within)
    inputs, expected = samples.inputs_and_outputs(paths.get("inputs"), paths.get("outputs"), data_sets, beside)
    calibration = samples.inputs.read(paths["calibration"]) if "calibration" in paths else ()
    source = paths.get("source_model")
    tflite = _companion(entries, location, ".tflite", other_than=source)
    encodings = paths.get("encodings") or _companion(entries, location, ".encodings")
    tolerances = settings.tolerance.by_output()
    for name in sorted(tolerances.keys() - {"*", *model.output_names}):
        advice = suggest(name, model.output_names)
        raise CaseError(f"{entries[CASE_FILE]}: has a tolerance for {name}, which is not an output. {advice}")
    return Case(
        location.name,
        model,
        inputs,
        calibration,
        expected,
        encodings=_encodings(encodings, model, notes) if encodings else {},
        source_model=_source_model(source, notes) if source else None,
        tflite=read_tflite(tflite) if tflite else None,
        task=settings.task,
        tolerances=tolerances,
        description=settings.description,
        tags=settings.tags,
        link=settings.link,
        notes=tuple(dict.fromkeys(notes)),
        folder=folder if location.owns_folder else None,
    )


def _has_content(path: Path) -> bool:
    return path.is_dir() and bool(listing(path))


def _entries(location: Location) -> dict[str, Path]:
    """The case's files by folded name. A bare model has only those that share its name."""
    if location.owns_folder:
        return {folded(name): path for name, path in listing(location.model.parent).items()}
    # Probed rather than listed, since the folder may hold ten thousand other models.
    suffixes = (".encodings", ".tflite", ".ENCODINGS", ".TFLITE")
    return {folded(path.name): path for suffix in suffixes if (path := location.model.with_suffix(suffix)).is_file()}


def _companion(
    entries: Mapping[str, Path], location: Location, suffix: str, other_than: Path | None = None
) -> Path | None:
    """The file of this kind that has the model's name, or else the only one."""
    if named := entries.get(folded(location.model.stem) + suffix):
        return named
    # AIMET writes a second file, keyed by PyTorch's names, beside the one for ONNX.
    found = [path for name, path in entries.items() if name.endswith(suffix) and not name.endswith(f"_torch{suffix}")]
    if other_than is not None and other_than.name == "source.tflite":
        found = [path for path in found if path != other_than]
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
        self, inputs_at: Path | None, outputs_at: Path | None, data_sets: Sequence[Path], beside: Path | None
    ) -> tuple[tuple[Sample, ...], tuple[Sample, ...]]:
        inputs = self.inputs.read(inputs_at) if inputs_at else self.inputs.read_data_sets(data_sets)
        if beside and inputs:
            self._notes.append(f"{beside.name}/ was not read, since test_data_set folders give the inputs.")
        elif beside:
            inputs = self.inputs.read(beside)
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
