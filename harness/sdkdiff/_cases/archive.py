"""Zip files that hold a case folder, such as bundles. They come from other people, so nothing in one is trusted."""

import contextlib
import dataclasses
import re
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from sdkdiff._cases import limits
from sdkdiff._cases.arrays import ZIP_ERRORS
from sdkdiff._cases.case import Case
from sdkdiff._cases.files import checked_size
from sdkdiff._cases.folder import load_location
from sdkdiff._cases.location import MODEL_FILE, TFLITE_FILE, CaseLocation
from sdkdiff._cases.settings import PLUGIN_KEY
from sdkdiff._core.errors import CaseError
from sdkdiff._core.settings import UserSettings
from sdkdiff._graph.model import Model

BUNDLE_CASE = "case"
"""The folder in which a bundle keeps its case."""


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    checked_size(path, limits.ARCHIVE_BYTES, "an archive")
    try:
        with zipfile.ZipFile(path) as archive:
            _check_members(archive.infolist(), path)
            yield archive
    except ZIP_ERRORS as error:
        if isinstance(error, OSError) and error.strerror:
            raise CaseError(f"{path}: cannot be unpacked ({error.strerror}).") from error
        raise CaseError(f"{path}: is damaged or not a zip file ({error}). Copy it again.") from error


def _check_members(members: list[zipfile.ZipInfo], path: Path) -> None:
    if len(members) > limits.ARCHIVE_FILES:
        raise CaseError(f"{path}: holds {len(members)} files, and the limit is {limits.ARCHIVE_FILES}.")
    # zipfile never yields more than a member declares, so these sizes can be relied on.
    limits.check_size(f"{path}, unpacked", sum(item.file_size for item in members), limits.ARCHIVE_BYTES, "an archive")
    for item in members:
        name = _name(item)
        if name.is_absolute() or ".." in name.parts or (name.parts and name.parts[0][1:2] == ":"):
            raise CaseError(f"{path}: holds {item.filename!r}, a path outside the archive. It was not unpacked.")
        if stat.S_ISLNK(item.external_attr >> 16):
            raise CaseError(f"{path}: holds the link {item.filename!r}. Pack the file itself.")
        if item.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CaseError(f"{path}: {item.filename!r} is not stored or deflated. Pack it again with plain zip.")


def _name(member: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(member.filename.replace("\\", "/"))


def unpack(path: Path, folder: Path, under: str = "") -> None:
    """Write the archive's files, or only those in its folder `under`, to `folder`. Raises CaseError."""
    with _opened(path) as archive:
        for item in archive.infolist():
            if not item.filename.endswith(("/", "\\")) and _name(item).is_relative_to(under):
                target = folder / _name(item)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(item) as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)


def read_member(path: Path, name: str) -> bytes | None:
    """One small file of the archive, such as a manifest, or None if it has none of that name. Raises CaseError."""
    with _opened(path) as archive:
        for item in archive.infolist():
            if _name(item) == PurePosixPath(name):
                limits.check_size(f"{path}: {name}", item.file_size, limits.TEXT_BYTES, "a text file")
                return archive.read(item)
    return None


def model_in(path: Path) -> PurePosixPath:
    """Where the archive keeps its case's model. Raises CaseError."""
    with _opened(path) as archive:
        names = list(map(_name, archive.infolist()))
    models = [name for name in names if name.name == MODEL_FILE] or [name for name in names if name.name == TFLITE_FILE]
    chosen = [model for model in models if model.parent.name == BUNDLE_CASE] or models
    if len(chosen) != 1:
        advice = "Unpack it and give the folder." if chosen else "Give a bundle, or a zipped case folder."
        raise CaseError(f"{path}: holds {len(chosen) or 'no'} folders with a {MODEL_FILE}, not one. {advice}")
    return chosen[0]


def load_archive(path: Path, name: str | None = None, options: UserSettings | None = None) -> Case:
    """The archive's case, whole in memory and by default named after the file. Raises CaseError."""
    model = model_in(path)
    try:
        temporary = tempfile.TemporaryDirectory(prefix="sdkdiff-")
    except OSError as error:
        raise CaseError(f"{path}: cannot be unpacked ({error.strerror}).") from error
    with temporary as scratch:
        unpack(path, Path(scratch), str(model.parent))
        location = CaseLocation(name or path.stem, Path(scratch, model), owns_folder=True, confined=True)
        try:
            case = _detached(load_location(location, options or UserSettings()).without_files())
        except CaseError as error:
            raise CaseError(str(error).replace(scratch, str(path))) from error
    return dataclasses.replace(case, notes=tuple(note.replace(scratch, str(path)) for note in case.notes))


def _is_plain(option: object, *, in_table: bool = False) -> bool:
    """An SDK may take a path in an option, or any text in a table, for a library to load or a file to write."""
    if isinstance(option, dict):
        return all(_is_plain(value, in_table=True) for value in option.values())
    if isinstance(option, list):
        return all(_is_plain(item, in_table=in_table) for item in option)
    return not isinstance(option, str) or (not in_table and bool(re.fullmatch(r"[\w-]*", option)))


def _detached(case: Case) -> Case:
    """The case without its ties to the unpacked files, and without anything that names code to run."""
    source = case.source_model.in_memory() if isinstance(case.source_model, Model) else case.source_model
    case = dataclasses.replace(case, model=case.model.in_memory(), source_model=source, folder=None)
    for name, value in (item for options in case.options.values() for item in options.items()):
        if not _is_plain(value):
            raise CaseError(f"its option {name} holds a path or free text. Unpack it, read it, and give the folder.")
    if PLUGIN_KEY not in case.task:
        return case
    note = "The task was dropped: it names a post-processing function, and code from an archive is never run."
    return dataclasses.replace(case, task={}, notes=(*case.notes, note))
