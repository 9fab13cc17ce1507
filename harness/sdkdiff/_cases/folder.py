"""Loading a user's case: a case folder, or a bare model."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sdkdiff._cases import headerless, images, rockchip, unread
from sdkdiff._cases.case import Case, Encoding
from sdkdiff._cases.cut import with_cut
from sdkdiff._cases.dataset_yaml import is_dataset
from sdkdiff._cases.encodings import read_encodings
from sdkdiff._cases.files import check_within, folded, listing, walk
from sdkdiff._cases.labels.geometry import Views
from sdkdiff._cases.labels.scoring_plan import plan_scoring
from sdkdiff._cases.location import MODEL_FILE, MODEL_SUFFIXES, SOURCE_TFLITE, TFLITE_FILE, CaseLocation, is_own_output
from sdkdiff._cases.model_file import read_model
from sdkdiff._cases.preprocess import Preprocessor
from sdkdiff._cases.recording import read_recording
from sdkdiff._cases.resizing import PADDED, Resizing
from sdkdiff._cases.sample_set import SampleSet, in_memory, is_long, origins_of, shapes_of
from sdkdiff._cases.samples import DATA_SET, INPUT_LIST, LIST_SUFFIXES, SUFFIXES, SampleReader
from sdkdiff._cases.seeded import made_up_inputs
from sdkdiff._cases.sequences.loading import Loop
from sdkdiff._cases.settings import CASE_FILE, CaseHeading, read_case_file, read_case_table, tolerances_for
from sdkdiff._cases.shapes import EVERY_INPUT, Shape, applicable, dynamic_inputs, with_shapes
from sdkdiff._cases.signature import UNNAMED, input_ports, output_ports
from sdkdiff._cases.tflite_file import count_signatures, parse_tflite, read_tflite
from sdkdiff._cases.ultralytics import export_of
from sdkdiff._cases.unread import OpenedFiles, not_used
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.outcome import Sample
from sdkdiff._core.settings import INPUTS, SETTINGS, UserSettings
from sdkdiff._core.textfiles import printable
from sdkdiff._graph.model import AnyModel, Model

_SAMPLE_FOLDERS = ("inputs", "calibration")
_USUAL_FILES = {"prompts": "prompts.txt", "tokenizer": "tokenizer.json"}
_NOT_OF_SAMPLES = ("shapes", "cut", "encodings", "source_model", "task")
_AIMET_TWIN = "_torch.encodings"
"""Written beside the file for ONNX, and keyed by PyTorch's names."""
_DATA = (*SUFFIXES, ".encodings", ".csv", ".wav", ".dat", ".list", ".lst", "_list.txt")
"""What in a case's folder was most likely meant to be read. In a folder of samples, everything but prose was."""
_PROSE = ("readme", "licen", "notice")
_SAMPLE_KEYS = ("inputs", "calibration", "outputs")


def load_location(location: CaseLocation, options: UserSettings, *, alone: bool = True) -> Case:
    """`alone` is off when `options` serve other models too. Raises CaseError."""
    try:
        return _load(location, options, alone)
    except CaseError:
        raise
    except UsageError as error:
        raise CaseError(str(error)) from error
    except OSError as error:
        raise CaseError(f"{error.filename or location.model}: cannot be read ({error.strerror}).") from error


def _load(location: CaseLocation, options: UserSettings, alone: bool) -> Case:
    notes: list[str] = []
    with unread.recording() as ledger:
        entries = location.entries()
        whole, tflite = _models(location, entries, notes)
        heading, own = _case_file(location, entries, whole, notes)
        settings = options.over(own)
        if location.confined and own.preprocess and not options.preprocess:
            raise CaseError(
                f"{entries[CASE_FILE]}: names a preprocess function, and code from an archive is never run. "
                "Unpack it, read it, and give the folder."
            )
        paths = _paths(location, entries, own, options)
        declared = with_cut(whole, settings, location.model)
        if tflite and declared is not whole:
            tflite = None
            notes.extend(not_used(["the .tflite model"], "Only the ONNX model can be cut."))
        flagged = options.shapes if alone else applicable(options.shapes, declared)
        typed = UserSettings.shapes.typed(options.given.get("shapes", {}))
        idle = [text for key, text in zip(options.shapes, typed, strict=True) if key not in flagged]
        notes.extend(unread.not_used([f"--shape {text}" for text in idle], "This model has no such dynamic input."))
        model = _shaped(declared, own, flagged, location.model)
        within = location.model.parent if location.confined and not options.paths() else None
        export = export_of(whole, model)
        implied = export.pictures_under(settings) if export else UserSettings()
        samples = _CaseSamples(model, settings, implied, notes, location.model, within)
        data_sets = [path for name, path in entries.items() if DATA_SET.fullmatch(name) and path.is_dir()]
        data_sets = [] if settings.inputs else data_sets
        loop = Loop(model, settings, paths, samples.inputs, entries.get(CASE_FILE, location.model))
        inputs, expected = samples.inputs_and_outputs(paths, data_sets, loop)
        recording = read_recording(heading.recording, entries, samples.origins, options) if heading.recording else None
        encodings = paths.get("encodings") or location.companion(entries, ".encodings", unless=_AIMET_TWIN)
        calibration = loop.calibration(paths["calibration"]) if "calibration" in paths else ()
        implied = implied if ledger.any_ending_in(images.SUFFIXES) else UserSettings()
        scoring = plan_scoring(paths, samples.views(inputs, loop.implied), export, notes)
        paths |= {"labels": scoring.path} if scoring.path else {}
        case = Case(
            location.name,
            model,
            inputs,
            calibration=calibration,
            expected=expected,
            encodings=_encodings(encodings, model, notes) if encodings else {},
            source_model=_source_model(paths["source_model"], notes) if "source_model" in paths else None,
            tflite=tflite,
            task=scoring.task,
            tolerances=tolerances_for(model.output_names, own, entries.get(CASE_FILE)),
            description=heading.description,
            tags=heading.tags,
            link=heading.link,
            folder=location.model.parent if location.owns_folder else None,
            made_up_inputs=samples.made_up or loop.made_up,
            labels=scoring.labels,
            origins=samples.origins if "labels" in paths or is_long(inputs) else (),
            idle_shapes=tuple(idle),
            dynamic_inputs=dynamic_inputs(declared, model),
            sample_settings={} if data_sets or location.confined else _sample_settings(paths, samples.settings),
            options={name: _with_files(table, location) for name, table in heading.options.items()},
            recording=recording,
            as_given=not location.confined,
        )
        case = loop.applied_to(case)
        if export:
            notes = [note for note in notes if not (export.pictures and note == images.SCALED_BY_DEFAULT)]
            notes[:0] = export.note(implied, scoring.task, settings.task, scoring.found)
        notes = [*location.notes, *_leftovers(location, paths, settings.over(implied), options, ledger), *notes]
        notes += ledger.guess_notes()
    return dataclasses.replace(case, notes=tuple(dict.fromkeys(notes))).with_calibration_chosen()


def _case_file(
    location: CaseLocation, entries: Mapping[str, Path], model: AnyModel, notes: list[str]
) -> tuple[CaseHeading, UserSettings]:
    if path := location.described_in:
        return read_case_table(rockchip.case_table(path, model, notes), path)
    return read_case_file(entries[CASE_FILE]) if CASE_FILE in entries else (CaseHeading(), UserSettings())


def _with_files(options: Mapping[str, Any], location: CaseLocation) -> dict[str, Any]:
    """An option may name a file from the case's folder, such as TIDL's description of a detector's head."""
    named = {key: location.model.parent / value for key, value in options.items() if isinstance(value, str)}
    files = {key: str(path.absolute()) for key, path in named.items() if path.suffix and os.path.isfile(path)}
    return {**options, **files}


def _models(location: CaseLocation, entries: Mapping[str, Path], notes: list[str]) -> tuple[AnyModel, bytes | None]:
    if not location.is_tflite:
        model = read_model(location.model, notes)
        beside = location.companion(entries, ".tflite", unless=SOURCE_TFLITE)
        return model, read_tflite(beside) if beside else None
    data = read_tflite(location.model)
    parsed = parse_tflite(data, location.model)
    if (count := count_signatures(data)) > 1:
        notes.extend(unread.not_used([f"{count - 1} of the model's {count} signatures"], "Only its main graph is run."))
    return parsed, None


def _shaped(model: AnyModel, settings: UserSettings, flagged: Mapping[str, Shape], subject: Path) -> AnyModel:
    if EVERY_INPUT not in flagged:
        return with_shapes(model, {**settings.shapes, **flagged}, subject)
    model = with_shapes(model, flagged, subject)
    return with_shapes(model, applicable(settings.shapes, model), subject)


def _paths(
    location: CaseLocation, entries: Mapping[str, Path], settings: UserSettings, options: UserSettings
) -> dict[str, Path]:
    """Where each part of the case is: by the flags, else by `case.toml`, else by its usual name."""
    folder = location.model.parent
    paths = {key: entries[key] for key in _SAMPLE_FOLDERS if key in entries and _has_content(entries[key])}
    if INPUT_LIST in entries:
        paths.setdefault("inputs", entries[INPUT_LIST])
    if not ("inputs" in paths or settings.inputs or options.inputs) and _USUAL_FILES["prompts"] in entries:
        paths["prompts"] = entries[_USUAL_FILES["prompts"]]
    paths.update(settings.paths())
    for path in paths.values():
        check_within(path, folder if location.confined else None)
    if options.inputs or options.prompts:
        for key in ("inputs", "prompts", "outputs", "labels"):  # They belong to the inputs that were replaced.
            paths.pop(key, None)
    paths |= options.paths()
    if "prompts" in paths and (beside := folder / _USUAL_FILES["tokenizer"]).is_file():
        paths.setdefault("tokenizer", beside)
    if "inputs" not in paths and is_dataset(paths.get("labels")):
        paths["inputs"] = paths["labels"]
    return paths


def _sample_settings(paths: Mapping[str, Path], settings: UserSettings) -> dict[str, Any]:
    files = {key: path.resolve() for key, path in paths.items() if key not in _NOT_OF_SAMPLES}
    if files.keys().isdisjoint(("inputs", "prompts")) or any(
        printable(str(path)) != str(path) for path in files.values()
    ):
        return {}  # TOML holds only UTF-8.
    keys = settings.about(INPUTS).as_keys()
    if settings.preprocess:  # It stays where it is, with the modules that it imports.
        keys["images"]["preprocess"] = printable(os.path.abspath(settings.preprocess))
    return {key: value for key, value in keys.items() if key not in (*_NOT_OF_SAMPLES, *settings.paths())} | files


def _has_content(path: Path) -> bool:
    """A link that leads nowhere counts, so that reading it says so."""
    return bool(listing(path)) if path.is_dir() else not path.exists()


def _source_model(path: Path, notes: list[str]) -> Model | bytes:
    return read_tflite(path) if path.suffix.lower() == ".tflite" else read_model(path, notes)


def _encodings(path: Path, model: AnyModel, notes: list[str]) -> dict[str, Encoding]:
    encodings = read_encodings(path)
    if not encodings:
        notes.extend(unread.not_used([path], "It lists no tensor: AIMET's version 2.0.0 leaves float16 out."))
    tensors = dict.fromkeys([*model.input_names, *model.index.producer, *model.index.initializers])
    unknown = [name for name in encodings if name not in tensors]
    if unknown and len(unknown) == len(encodings):
        raise CaseError(f"{path}: names no tensor of the model, such as {unknown[0]}. {suggest(unknown[0], tensors)}")
    notes.extend(unread.not_used(unknown, f"{path.name} has encodings for them, and the model has no such tensors."))
    for name, weights in model.index.initializers.items():
        count, shape = len(encodings[name].scales) if name in encodings else 0, list(weights.dims)
        # A grouped ConvTranspose has a multiple of its second axis as output channels.
        if count > 1 and count not in shape and (len(shape) < 3 or count % max(shape[1], 1)):
            raise CaseError(f"{path}: has {count} scales for {name}, of shape {shape}. Give one, or one per channel.")
    return {name: encoding for name, encoding in encodings.items() if name in tensors}


class _CaseSamples:
    """A case's inputs paired with its stored outputs. If it has no inputs, they are made up."""

    def __init__(
        self,
        model: AnyModel,
        settings: UserSettings,
        implied: UserSettings,
        notes: list[str],
        subject: Path,
        within: Path | None,
    ) -> None:
        """`implied` is what the model's metadata adds to the user's settings for pictures."""
        self._model, self._settings, self._implied = model, settings, implied
        self._notes, self._subject = notes, subject
        self.made_up = False
        self.origins: tuple[Path, ...] = ()
        function = Preprocessor(settings.preprocess) if settings.preprocess else None
        ports, fed = input_ports(model), settings.over(implied)
        self.inputs = SampleReader(ports, "input", fed, notes, within, model.output_names, function)
        ports = output_ports(model)
        if any(port.shape is None for port in self.inputs.ports):
            # Exporters leave the sizes of their trace in the outputs of a dynamic model.
            ports = [dataclasses.replace(port, dims=port.dims and (UNNAMED,) * len(port.dims)) for port in ports]
        self._outputs = SampleReader(ports, "output", settings, notes, within, model.input_names)

    def inputs_and_outputs(
        self, paths: Mapping[str, Path], data_sets: Sequence[Path], loop: Loop
    ) -> tuple[Sequence[Sample], Sequence[Sample]]:
        def whole_samples() -> Sequence[Sample]:
            samples = self.inputs.read_data_sets(data_sets)
            return self.inputs.read(paths["inputs"]) if not samples and "inputs" in paths else samples

        inputs = loop.steps(whole_samples)
        self.origins = origins_of(inputs)
        outputs_at = paths.get("outputs")
        expected = self._outputs.read(outputs_at) if outputs_at else self._outputs.read_data_sets(data_sets)
        if not self.inputs.ports:
            inputs = ({},) * (len(expected) or 1)
        if expected and len(expected) != len(inputs):
            where = outputs_at or self._subject.parent
            raise CaseError(
                f"{where}: has outputs for {len(expected)} sample(s), and the case has {len(inputs)} input(s)."
            )
        stored = shapes_of(expected)
        wanted = (name for name in self._model.output_names if name not in self._settings.state.values())
        if lacking := [name for name in wanted if any(name not in row for row in stored)]:
            self._notes.append(f"No answer is stored for {', '.join(lacking)}, so the reference has to give it.")
        return _plain(inputs) or self._made_up(), _plain(expected)

    @property
    def settings(self) -> UserSettings:
        """Those by which the inputs were made. The metadata says nothing of how a user made their arrays."""
        has_pictures = any(origin.suffix.lower() in images.SUFFIXES for origin in self.origins)
        return self._settings.over(self._implied) if has_pictures else self._settings

    def views(self, inputs: Sequence[Sample], implied: UserSettings) -> Views:
        first = [shapes.get(self._model.input_names[0], ()) for shapes in shapes_of(inputs)] if self.origins else []
        places = self.inputs.preprocessor.places if self.inputs.preprocessor else {}
        return Views(first, self.origins, self.settings.over(implied), places)

    def _made_up(self) -> tuple[Sample, ...]:
        self.made_up = True
        try:
            return made_up_inputs(self._model, self._notes)
        except CaseError as error:
            raise CaseError(f"{self._subject}: {error}") from error


def _plain(samples: Sequence[Sample]) -> Sequence[Sample]:
    return samples if isinstance(samples, SampleSet) else in_memory(samples)


def _leftovers(
    location: CaseLocation,
    paths: Mapping[str, Path],
    settings: UserSettings,
    options: UserSettings,
    ledger: OpenedFiles,
) -> list[str]:
    """Notes on the files and settings that had no effect. `paths` says where the case's parts were taken from."""
    given = [paths[key] for key in _SAMPLE_KEYS if key in paths and paths[key].is_dir()]
    among_samples = ledger.unread(path for folder in given for path in _all_but_prose(folder))
    notes = not_used(among_samples, f"Samples end in {', '.join(SUFFIXES)}, and one folder holds them in one way.")
    # With --inputs, the folder's own samples were set aside on purpose.
    idle = (
        []
        if options.inputs or options.prompts
        else [*location.stray_parts(), *ledger.unread(_data_in_folder(location))]
    )
    named = set(among_samples)
    why = f"No part of the case is read from there: name it in a {CASE_FILE} beside a {MODEL_FILE}, or with a flag."
    notes += not_used([path for path in idle if path not in named], why)
    if "images" in settings.as_keys() and not ledger.any_ending_in(images.SUFFIXES):
        notes += not_used(["the settings for pictures"], "No sample is a picture, and arrays are fed as they are.")
    else:
        notes += _overruled(settings)
    is_raw = ledger.any_ending_in((*headerless.SUFFIXES, *LIST_SUFFIXES))
    if (settings.raw_layout == "nhwc" or settings.raw_type) and not is_raw:
        notes += not_used(["the settings for .raw files"], "No sample is one, and arrays are fed as they are.")
    return notes


def _overruled(settings: UserSettings) -> list[str]:
    """Notes on the settings for pictures that others leave no part to."""
    given = [name for name in settings.given if SETTINGS[name].key.startswith("images.")]
    if settings.preprocess:
        return not_used([name for name in given if name not in ("preprocess", "layout")], "preprocess does it all.")
    way = Resizing.of(settings).way
    idle = {"crop_from": way != "crop", "pad_colour": way not in PADDED}
    return not_used([name for name in given if idle.get(name)], f"The pictures are resized by {way}.")


def _all_but_prose(folder: Path) -> Iterator[Path]:
    for listed in walk(folder, lambda inner: not is_own_output(inner)):
        names = ((path, folded(path.name)) for path in listed.files)
        yield from (path for path, name in names if not (name.startswith(_PROSE) or name.endswith(MODEL_SUFFIXES)))


def _data_in_folder(location: CaseLocation) -> Iterator[Path]:
    """Other models are cases of their own, except in an archive."""
    if not location.owns_folder:
        return
    top = location.model.parent
    kinds = (*_DATA, *MODEL_SUFFIXES) if location.confined else _DATA
    for listed in walk(top, lambda inner: not (is_own_output(inner) or _is_another_case(inner, location))):
        others = {
            path.stem for path in listed.files if path.suffix.lower() in MODEL_SUFFIXES and path != location.model
        }
        for path in listed.files:
            name = folded(path.name)
            is_theirs = not location.confined and path.stem in others - {location.model.stem}
            is_misnamed = listed.folder == top and name.startswith("case") and ".toml" in name
            is_data = DATA_SET.fullmatch(listed.folder.name) or (name.endswith(kinds) and not is_theirs)
            if (is_data or is_misnamed) and not name.endswith(_AIMET_TWIN):
                yield path


def _is_another_case(folder: Path, location: CaseLocation) -> bool:
    names = (MODEL_FILE, TFLITE_FILE, CASE_FILE)
    return not location.confined and any(os.access(f"{folder}/{name}", os.F_OK) for name in names)
