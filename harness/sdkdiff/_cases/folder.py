"""Loading a user's case: a case folder, or a bare model."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sdkdiff._cases import unread
from sdkdiff._cases.case import Case, Encoding
from sdkdiff._cases.case_samples import CaseSamples
from sdkdiff._cases.encodings import read_encodings
from sdkdiff._cases.files import check_within, listing
from sdkdiff._cases.input_list import INPUT_LIST
from sdkdiff._cases.leftovers import AIMET_TWIN, leftovers
from sdkdiff._cases.location import SOURCE_TFLITE, Location
from sdkdiff._cases.model_file import read_model
from sdkdiff._cases.sample_set import in_memory, is_long
from sdkdiff._cases.samples import DATA_SET
from sdkdiff._cases.settings import CASE_FILE, CaseHeading, read_case_file, tolerances_for
from sdkdiff._cases.shapes import EVERY_INPUT, Shape, applicable, dynamic_inputs, with_shapes
from sdkdiff._cases.tflite_file import count_signatures, outline, read_tflite
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.settings import INPUTS, UserSettings
from sdkdiff._core.textfiles import printable
from sdkdiff._graph.model import Model

_SAMPLE_FOLDERS = ("inputs", "calibration")
_MOST_NAMES_SHOWN = 3
_NOT_OF_SAMPLES = ("shapes", "encodings", "source_model", "task")


def load_location(location: Location, options: UserSettings, *, alone: bool = True) -> Case:
    """`alone` is off when `options` serve other models too. Raises CaseError."""
    try:
        return _load(location, options, alone)
    except CaseError:
        raise
    except UsageError as error:
        raise CaseError(str(error)) from error
    except OSError as error:
        raise CaseError(f"{error.filename or location.model}: cannot be read ({error.strerror}).") from error


def _load(location: Location, options: UserSettings, alone: bool) -> Case:
    notes: list[str] = []
    with unread.recording() as ledger:
        entries = location.entries()
        heading, own = read_case_file(entries[CASE_FILE]) if CASE_FILE in entries else (CaseHeading(), UserSettings())
        settings = options.over(own)
        paths = _paths(location, entries, own, options)
        declared, tflite = _models(location, entries, notes)
        flagged = options.shapes if alone else applicable(options.shapes, declared)
        idle = UserSettings.shapes.typed(
            {key: options.given["shapes"][key] for key in options.shapes if key not in flagged}
        )
        notes.extend(unread.not_used([f"--shape {text}" for text in idle], "This model has no such dynamic input."))
        model = _shaped(declared, own, flagged, location.model)
        within = location.model.parent if location.confined and not options.paths() else None
        samples = CaseSamples(model, settings, notes, location.model, within)
        data_sets = [path for name, path in entries.items() if DATA_SET.fullmatch(name) and path.is_dir()]
        data_sets = [] if settings.inputs else data_sets
        inputs, expected = samples.inputs_and_outputs(paths, data_sets)
        encodings = paths.get("encodings") or location.companion(entries, ".encodings", unless=AIMET_TWIN)
        case = Case(
            location.name,
            model,
            inputs,
            calibration=in_memory(samples.inputs.read(paths["calibration"])) if "calibration" in paths else (),
            expected=expected,
            encodings=_encodings(encodings, model, notes) if encodings else {},
            source_model=_source_model(paths["source_model"], notes) if "source_model" in paths else None,
            tflite=tflite,
            task=settings.task,
            tolerances=tolerances_for(model.output_names, own, entries.get(CASE_FILE)),
            description=heading.description,
            tags=heading.tags,
            link=heading.link,
            folder=location.model.parent if location.owns_folder else None,
            made_up_inputs=samples.made_up,
            labels=samples.labels(paths, inputs),
            origins=samples.origins if "labels" in paths or is_long(inputs) else (),
            idle_shapes=tuple(idle),
            dynamic_inputs=dynamic_inputs(declared, model),
            sample_settings={} if data_sets or location.confined else _sample_settings(paths, settings),
        )
        notes = [*location.notes, *leftovers(location, paths, settings, options, ledger), *notes]
    return dataclasses.replace(case, notes=tuple(dict.fromkeys(notes))).with_calibration_chosen()


def _models(location: Location, entries: Mapping[str, Path], notes: list[str]) -> tuple[Model, bytes | None]:
    if not location.is_tflite:
        model = read_model(location.model, notes)
        beside = location.companion(entries, ".tflite", unless=SOURCE_TFLITE)
        return model, read_tflite(beside) if beside else None
    data = read_tflite(location.model)
    model = outline(data, location.model)
    if (count := count_signatures(data)) > 1:
        notes.extend(unread.not_used([f"{count - 1} of the model's {count} signatures"], "Only its main graph is run."))
    return model, data


def _shaped(model: Model, settings: UserSettings, flagged: Mapping[str, Shape], subject: Path) -> Model:
    if EVERY_INPUT not in flagged:
        return with_shapes(model, {**settings.shapes, **flagged}, subject)
    model = with_shapes(model, flagged, subject)
    return with_shapes(model, applicable(settings.shapes, model), subject)


def _paths(
    location: Location, entries: Mapping[str, Path], settings: UserSettings, options: UserSettings
) -> dict[str, Path]:
    """Where each part of the case is: by the flags, else by `case.toml`, else by its usual name."""
    folder = location.model.parent
    paths = {key: entries[key] for key in _SAMPLE_FOLDERS if key in entries and _has_content(entries[key])}
    if INPUT_LIST in entries:
        paths.setdefault("inputs", entries[INPUT_LIST])
    paths.update(settings.paths())
    for path in paths.values():
        check_within(path, folder if location.confined else None)
    if options.inputs:
        for key in ("outputs", "labels"):  # They belong to the inputs that were replaced.
            paths.pop(key, None)
    return {**paths, **options.paths()}


def _sample_settings(paths: Mapping[str, Path], settings: UserSettings) -> dict[str, Any]:
    files = {key: path.resolve() for key, path in paths.items() if key not in _NOT_OF_SAMPLES}
    if "inputs" not in files or any(printable(str(path)) != str(path) for path in files.values()):
        return {}  # TOML holds only UTF-8.
    keys = settings.about(INPUTS).as_keys()
    return {key: value for key, value in keys.items() if key not in (*_NOT_OF_SAMPLES, *settings.paths())} | files


def _has_content(path: Path) -> bool:
    """A link that leads nowhere counts, so that reading it says so."""
    return bool(listing(path)) if path.is_dir() else not path.exists()


def _source_model(path: Path, notes: list[str]) -> Model | bytes:
    return read_tflite(path) if path.suffix.lower() == ".tflite" else read_model(path, notes)


def _encodings(path: Path, model: Model, notes: list[str]) -> dict[str, Encoding]:
    encodings = read_encodings(path)
    if not encodings:
        notes.extend(unread.not_used([path], "It lists no tensor: AIMET's version 2.0.0 leaves float16 out."))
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
