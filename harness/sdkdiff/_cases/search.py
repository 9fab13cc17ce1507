"""Every model in and below a folder, as cases."""

import contextlib
import dataclasses
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sdkdiff._cases.arrays import ZIP_ERRORS
from sdkdiff._cases.files import Listed, folded, natural_key, read_limited_text, walk
from sdkdiff._cases.location import (
    MODEL_FILE,
    MODEL_SUFFIXES,
    SIGNS_OF_A_CASE,
    SOURCE_TFLITE,
    TFLITE_FILE,
    Location,
    whole_folder,
)
from sdkdiff._cases.settings import CASE_FILE, read_case_file
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import UsageError
from sdkdiff._core.outdir import MANIFEST

_OTHER_MODEL_FORMATS = (
    *(".ort", ".onnxtxt", ".onnx.gz", ".onnx.xz", ".pt", ".pth", ".safetensors", ".h5", ".keras", ".caffemodel"),
    *(".dlc", ".rknn", ".kmodel", ".nb", ".mlmodel"),
)
_CASE_TABLE = re.compile(r"^\s*\[\[\s*case\s*\]\]", re.MULTILINE)


def is_own_output(folder: Path) -> bool:
    return os.access(f"{folder}/{MANIFEST}", os.F_OK, follow_symlinks=False)


def cases_under(top: Path, source_models: Iterable[Path] = (), *, deep: bool = True) -> list[Location]:
    """A case's source model is part of it. What looks like a case and is not taken for one is named in a note."""
    sources = set(map(os.path.realpath, source_models))
    in_a_case: set[Path] = set()
    found: list[Location] = []
    left_out: list[Path] = []
    # What sdkdiff wrote into a case's folder, such as a reduced copy, is not another model of the user's.
    for listed in walk(top, lambda folder: deep and not (folder.parent in in_a_case and is_own_output(folder))):
        sources.update(_source_named_in(listed))
        models = [path for path in listed.files if _is_model(path, sources)]
        own = _own_model(listed, models)
        if own or listed.folder.parent in in_a_case:
            in_a_case.add(listed.folder)
        found.extend([whole_folder(own)] if own else [])
        for path in _bare(models, own):
            may_be_renamed = listed.folder in in_a_case or path.suffix.lower() == ".tflite"
            longer = "-".join((os.path.basename(os.path.abspath(top)), *path.relative_to(top).parts))
            found.append(Location(path.stem, path, owns_folder=False, longer_name=longer if may_be_renamed else ""))
        left_out.extend(path for path in listed.files if _might_be_a_case(path, listed.folder in in_a_case))
    found.sort(key=lambda item: [*map(natural_key, (item.model.parent if item.owns_folder else item.model).parts)])
    why = "A search of a folder takes only .onnx and .tflite models. Give a bundle or a corpus file by its own name."
    if found and left_out:
        found[0] = dataclasses.replace(found[0], notes=tuple(not_used(left_out, why)))
    return found


def _is_model(path: Path, sources: set[str]) -> bool:
    if path.suffix.lower() not in MODEL_SUFFIXES:
        return False
    return folded(path.name) in (MODEL_FILE, TFLITE_FILE) or not sources or os.path.realpath(path) not in sources


def _source_named_in(listed: Listed) -> Iterator[str]:
    for path in (path for path in listed.files if folded(path.name) == CASE_FILE):
        with contextlib.suppress(UsageError):  # Loading the case will report it.
            if source := read_case_file(path)[1].source_model:
                yield os.path.realpath(source)


def _own_model(listed: Listed, models: Sequence[Path]) -> Path | None:
    """The model that the folder's samples and settings belong to."""
    names = {folded(path.name) for path in (*listed.files, *listed.folders)}
    rivals = [path for path in models if path.suffix.lower() == ".onnx"] or models
    if named := [path for path in rivals if folded(path.name) in (MODEL_FILE, TFLITE_FILE)]:
        return named[0]
    if len(rivals) == 1 and names.intersection(SIGNS_OF_A_CASE):
        return rivals[0]
    # Reported as broken: a case that lost its model, or cannot be looked into, must not vanish.
    has_inputs = "test_data_set_0" in names and os.path.exists(listed.folder / "test_data_set_0" / "input_0.pb")
    lost = not models and (CASE_FILE in names or has_inputs or not listed.readable)
    return listed.folder / MODEL_FILE if lost else None


def _bare(models: Sequence[Path], own: Path | None) -> list[Path]:
    """Those that are cases by themselves: not the folder's own, nor the `.tflite` form of another."""
    stems = {folded(path.stem) for path in models if path.suffix.lower() == ".onnx"}
    tflites = [path for path in models if path.suffix.lower() == ".tflite"]
    taken = {own, *(path for path in tflites if folded(path.stem) in stems)}
    if own and own.suffix.lower() == ".onnx" and all(folded(path.stem) != folded(own.stem) for path in tflites):
        taken.update(path for path in tflites if folded(path.name) != SOURCE_TFLITE)
    return [path for path in models if path not in taken]


def _might_be_a_case(path: Path, in_a_case: bool) -> bool:
    """A case's folder is free to hold the checkpoint that it came from."""
    name = folded(path.name)
    if in_a_case and not name.endswith((".zip", ".toml")):
        return False
    with contextlib.suppress(UsageError, *ZIP_ERRORS):
        if name.endswith(".zip") and os.path.isfile(path):
            with zipfile.ZipFile(path) as archive:
                return any(member.lower().endswith(MODEL_SUFFIXES) for member in archive.namelist())
        if name.endswith(".toml") and name != CASE_FILE:
            return bool(_CASE_TABLE.search(read_limited_text(path)))
    leads_nowhere = not name.endswith(MODEL_SUFFIXES) and not os.path.exists(path)
    return not in_a_case and (name.endswith(_OTHER_MODEL_FORMATS) or leads_nowhere)
