"""From `--cases` arguments to cases."""

import contextlib
import dataclasses
import fnmatch
import functools
import glob
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from sdkdiff._cases import node_tests, rockchip
from sdkdiff._cases.archive import load_archive
from sdkdiff._cases.arrays import ZIP_ERRORS
from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._cases.corpus import builtin_cases, read_corpus_file
from sdkdiff._cases.files import Listed, folded, listing, natural_key, no_such_path, read_limited_text, walk
from sdkdiff._cases.folder import load_location
from sdkdiff._cases.location import (
    MODEL_FILE,
    MODEL_SUFFIXES,
    SIGNS_OF_A_CASE,
    SOURCE_TFLITE,
    TFLITE_FILE,
    CaseLocation,
    fingerprint,
    is_own_output,
    whole_folder,
)
from sdkdiff._cases.settings import CASE_FILE, read_case_file
from sdkdiff._cases.unread import not_used
from sdkdiff._core.arguments import IN_FILE, as_argument, on_disk
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.paths import data_dir
from sdkdiff._core.settings import INPUTS, UserSettings
from sdkdiff._core.textfiles import printable

_TAG = "tag:"
_ARCHIVE = ".zip"
_DESCRIPTIONS = (_ARCHIVE, ".toml", *rockchip.SUFFIXES)
_MOST_NAMES_SHOWN = 3
_Found = CaseRef | CaseLocation
_OTHER_MODEL_FORMATS = (
    *(".ort", ".onnxtxt", ".onnx.gz", ".onnx.xz", ".pt", ".pth", ".safetensors", ".h5", ".keras", ".caffemodel"),
    *(".dlc", ".rknn", ".kmodel", ".nb", ".mlmodel"),
)
_CASE_TABLE = re.compile(r"^\s*\[\[\s*case\s*\]\]", re.MULTILINE)


def find_cases(arguments: Sequence[str], options: UserSettings | None = None) -> list[CaseRef]:
    """With no arguments, the built-in corpus. A case that is named twice is found once. Raises UsageError."""
    options = (options or UserSettings()).about(INPUTS)
    found = [item for argument in arguments for item in _find(argument, options)] if arguments else builtin_cases()
    return _references(found, options)


def load_case(argument: str, options: UserSettings | None = None) -> Case:
    """The one case that `argument` names. A case folder means its own model, whatever else it holds."""
    options = (options or UserSettings()).about(INPUTS)
    found = _find(argument, options)
    refs = _references(found[:1] if _is_case_of(found[0], Path(on_disk(argument))) else found, options)
    if len(refs) > 1:
        examples = " or ".join(ref.argument for ref in refs[:_MOST_NAMES_SHOWN])
        raise UsageError(f"{argument} names {len(refs)} cases, and this command takes one, such as {examples}.")
    return refs[0].load()


def cases_in_folder(folder: Path, options: UserSettings) -> dict[Path, CaseRef]:
    """By their models' files, for a caller that walks the folders itself."""
    found = _cases_under(folder, deep=False)
    return {item.model: _printable(_reference(item, options.about(INPUTS), alone=False)) for item in found}


def _references(items: Sequence[_Found], options: UserSettings) -> list[CaseRef]:
    found = _distinct(items)
    own = sum(isinstance(item, CaseLocation) for item in found)
    _check_options(options, own)
    refs = (item if isinstance(item, CaseRef) else _reference(item, options, alone=own == 1) for item in found)
    return [ref if ref.builtin else _printable(ref) for ref in refs]


def _printable(ref: CaseRef) -> CaseRef:
    """File names need not be UTF-8, and all that is said of a case must be."""
    load = functools.partial(_load_printable, ref.load)
    return dataclasses.replace(ref, name=printable(ref.name), argument=as_argument(ref.argument), load=load)


def _load_printable(load: Callable[[], Case]) -> Case:
    try:
        case = load()
    except CaseError as error:
        raise CaseError(printable(str(error))) from error
    name, notes = printable(case.name), tuple(map(printable, case.notes))
    return case if (name, notes) == (case.name, case.notes) else dataclasses.replace(case, name=name, notes=notes)


def _check_options(options: UserSettings, own_cases: int) -> None:
    """Mistakes on the command line stop the run at once, rather than break every case."""
    for key, path in options.paths().items():
        if not os.path.exists(path):
            raise UsageError(f"--{key.replace('_', '-')} {no_such_path(path)}")
    if not own_cases and options.given:
        raise UsageError("flags such as --inputs and --shape describe your own model. Name its .onnx file or folder.")


def _reference(location: CaseLocation, options: UserSettings, *, alone: bool) -> CaseRef:
    if location.model.suffix.lower() == _ARCHIVE:
        load = functools.partial(load_archive, location.model, location.name, options)
        return CaseRef(location.name, load, _argument(location), takes_flags=True)
    load = functools.partial(load_location, location, options, alone=alone)
    # A shape meant for another model is an error when a model is alone, and ignored when it is not.
    quick = None if alone and options.shapes else functools.partial(fingerprint, location, options)
    return CaseRef(location.name, load, _argument(location), fingerprint=quick, takes_flags=True)


def _argument(item: _Found) -> str:
    if isinstance(item, CaseRef):
        return item.argument
    return str(item.described_in or (item.model.parent if item.owns_folder else item.model))


def _distinct(items: Sequence[_Found]) -> list[_Found]:
    by_name: dict[str, _Found] = {}
    counts = Counter(item.name for item in items)
    rivals = [item for item in items if counts[item.name] > 1]
    places = Counter(name for name, _ in {(item.name, os.path.abspath(_argument(item))) for item in rivals})
    for found in items:
        renamed = isinstance(found, CaseLocation) and found.longer_name and places[found.name] > 1
        item = (
            dataclasses.replace(found, name=found.longer_name) if isinstance(found, CaseLocation) and renamed else found
        )
        first = by_name.setdefault(item.name, item)
        if first is not item and (
            type(first) is not type(item) or os.path.realpath(_argument(first)) != os.path.realpath(_argument(item))
        ):
            both = " and ".join(
                f"the built-in {one.name}" if isinstance(one, CaseRef) and one.builtin else _argument(one)
                for one in (first, item)
            )
            raise UsageError(f"two cases are named {item.name}: {both}. Rename one, or run them apart.")
    return list(by_name.values())


def _find(argument: str, options: UserSettings) -> Sequence[_Found]:
    if not argument.strip():
        raise UsageError("a case's name or path is empty. `sdkdiff cases` lists the built-in ones.")
    if argument.startswith(node_tests.PREFIX):
        pattern = argument.removeprefix(node_tests.PREFIX).removeprefix("test_") or "*"
        pattern = pattern if pattern.startswith(_TAG) else node_tests.NAME_PREFIX + pattern
        return _select(pattern, node_tests.node_tests(), "ONNX has no operator test")
    path = Path(on_disk(argument))
    if os.path.exists(path):
        if found := list(_at(path, options)):
            return found
        # A folder of results, say, may share its name with a built-in case.
        if found := [ref for ref in builtin_cases() if ref.name == argument]:
            return found
        raise UsageError(f"{path}: holds no cases. A case is an .onnx or .tflite file, or a folder with one.")
    file, _, pattern = on_disk(argument).rpartition(IN_FILE)
    if os.path.isfile(file):
        return _select(pattern, list(read_corpus_file(Path(file))), f"{file} has no case")
    if "/" in argument or "\\" in argument or path.suffix.lower() in (*MODEL_SUFFIXES, *_DESCRIPTIONS):
        if found := [item for match in _matching(path) for item in _at(match, options)]:
            return found
        raise UsageError(no_such_path(path))
    if argument.startswith(node_tests.NAME_PREFIX):  # As reports name them.
        return _find(node_tests.PREFIX + argument.removeprefix(node_tests.NAME_PREFIX), options)
    return _select(argument, builtin_cases(), "there is no file, folder or built-in case", nearby=listing(Path()))


def _select(pattern: str, refs: Sequence[CaseRef], problem: str, nearby: Iterable[str] = ()) -> list[CaseRef]:
    if pattern.startswith(_TAG):
        return _tagged(pattern.removeprefix(_TAG).split("+"), refs)
    if chosen := [ref for ref in refs if fnmatch.fnmatchcase(ref.name, pattern)]:
        return chosen
    tags = sorted({_TAG + tag for ref in refs for tag in ref.tags})
    raise UsageError(f"{problem} named {pattern}. {suggest(pattern, [*(ref.name for ref in refs), *tags, *nearby])}")


def _tagged(wanted: Sequence[str], refs: Sequence[CaseRef]) -> list[CaseRef]:
    known = sorted({tag for ref in refs for tag in ref.tags})
    for tag in wanted:
        if not fnmatch.filter(known, tag):
            raise UsageError(f"no case has the tag {tag}. {suggest(tag, known)}")
    if chosen := [ref for ref in refs if all(fnmatch.filter(ref.tags, tag) for tag in wanted)]:
        return chosen
    raise UsageError(f"no case has all of the tags {', '.join(wanted)}. `sdkdiff cases` lists each case's tags.")


def _at(path: Path, options: UserSettings) -> Iterator[_Found]:
    name, suffix = folded(path.name), path.suffix.lower()
    sources = [options.source_model] if options.source_model else []
    if path.is_dir():
        is_corpus = path.resolve() == data_dir("cases").resolve()
        yield from builtin_cases() if is_corpus else _cases_under(path, sources)
    elif name == CASE_FILE:
        found = _cases_under(path.parent, sources)
        yield from found[:1] if found and _is_case_of(found[0], path.parent) else found
    elif name == MODEL_FILE or (name == TFLITE_FILE and not _holds_onnx(path.parent)):
        yield whole_folder(path)
    elif suffix == ".toml":
        yield from read_corpus_file(path, builtin=path.resolve().is_relative_to(data_dir("cases").resolve()))
    elif suffix in rockchip.SUFFIXES:
        model = rockchip.model_file(path)
        yield CaseLocation(model.stem, model, owns_folder=False, longer_name=path.stem, described_in=path)
    elif suffix in (*MODEL_SUFFIXES, _ARCHIVE):
        yield CaseLocation(path.stem, path, owns_folder=False)
    else:
        raise UsageError(f"{path}: is not an .onnx or .tflite file, a case folder or a bundle. Give one of those.")


def _holds_onnx(folder: Path) -> bool:
    return any(folded(name).endswith(".onnx") for name in listing(folder))


def _is_case_of(item: _Found, folder: Path) -> bool:
    return isinstance(item, CaseLocation) and item.owns_folder and item.model.parent == folder


def _matching(pattern: Path) -> list[Path]:
    """The folders and models that a glob matches. A `.tflite` file beside its ONNX model is part of that case."""
    matches = [Path(match) for match in sorted(glob.glob(str(pattern).replace("\\", "/"), recursive=True))]
    paired = {match.with_suffix("") for match in matches if match.suffix.lower() == ".onnx"}
    kinds = (*MODEL_SUFFIXES, pattern.suffix)
    kept = (match for match in matches if match.is_dir() or match.suffix.lower() in kinds)
    return [match for match in kept if not (match.suffix.lower() == ".tflite" and match.with_suffix("") in paired)]


def _cases_under(top: Path, source_models: Iterable[Path] = (), *, deep: bool = True) -> list[CaseLocation]:
    """Every model in and below a folder, but for a case's source model, which is part of it.

    What looks like a case and is not taken for one is named in a note.
    """
    sources = set(map(os.path.realpath, source_models))
    in_a_case: set[Path] = set()
    found: list[CaseLocation] = []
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
            found.append(CaseLocation(path.stem, path, owns_folder=False, longer_name=longer if may_be_renamed else ""))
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
