"""From `--cases` arguments to cases."""

import fnmatch
import functools
import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sdkdiff._cases import node_tests
from sdkdiff._cases.archive import load_archive
from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._cases.corpus import builtin_cases, read_corpus_file
from sdkdiff._cases.files import folded, listing, no_such_path
from sdkdiff._cases.fingerprint import fingerprint
from sdkdiff._cases.folder import MODEL_FILE, Location, load_location
from sdkdiff._cases.input_list import INPUT_LIST
from sdkdiff._cases.settings import CASE_FILE, CaseSettings, InputOptions
from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.paths import data_dir

__all__ = ["InputOptions", "find_cases", "load_case"]

_TAG = "tag:"
_ARCHIVE = ".zip"
_IN_FILE = "::"
_SIGNS_OF_A_CASE = frozenset({CASE_FILE, "inputs", "calibration", INPUT_LIST, "test_data_set_0"})
_MOST_NAMES_SHOWN = 3
_Found = CaseRef | Location


def find_cases(arguments: Sequence[str], options: InputOptions | None = None) -> list[CaseRef]:
    """With no arguments, the built-in corpus. A case that is named twice is found once. Raises UsageError."""
    options = options or InputOptions()
    found = _distinct([item for argument in arguments for item in _find(argument)] if arguments else builtin_cases())
    own = sum(isinstance(item, Location) for item in found)
    _check_options(options, own)
    return [item if isinstance(item, CaseRef) else _reference(item, options, alone=own == 1) for item in found]


def load_case(argument: str, options: InputOptions | None = None) -> Case:
    """The one case that `argument` names. Raises UsageError."""
    refs = find_cases([argument], options)
    if len(refs) > 1:
        examples = " or ".join(ref.argument for ref in refs[:_MOST_NAMES_SHOWN])
        raise UsageError(f"{argument} names {len(refs)} cases, and this command takes one, such as {examples}.")
    return refs[0].load()


def _check_options(options: InputOptions, own_cases: int) -> None:
    """Mistakes on the command line stop the run at once, rather than break every case."""
    options.parsed_shapes()
    options.over(CaseSettings())
    for key, path in options.paths().items():
        if not os.path.exists(path):
            raise UsageError(f"--{key.replace('_', '-')} {no_such_path(path)}")
    if not own_cases and options != InputOptions():
        raise UsageError("flags such as --inputs and --shape describe your own model. Name its .onnx file or folder.")


def _reference(location: Location, options: InputOptions, *, alone: bool) -> CaseRef:
    if location.model.suffix.lower() == _ARCHIVE:
        load = functools.partial(load_archive, location.model, location.name, options)
        return CaseRef(location.name, load, _argument(location))
    load = functools.partial(load_location, location, options, alone=alone)
    # A shape meant for another model is an error when a model is alone, and ignored when it is not.
    quick = None if alone and options.shapes else functools.partial(fingerprint, location, options)
    return CaseRef(location.name, load, _argument(location), fingerprint=quick)


def _argument(item: _Found) -> str:
    if isinstance(item, CaseRef):
        return item.argument
    return str(item.model.parent if item.owns_folder else item.model)


def _distinct(items: Sequence[_Found]) -> list[_Found]:
    by_name: dict[str, _Found] = {}
    for item in items:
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


def _find(argument: str) -> Sequence[_Found]:
    if not argument.strip():
        raise UsageError("a case's name or path is empty. `sdkdiff cases` lists the built-in ones.")
    if argument.startswith(node_tests.PREFIX):
        pattern = argument.removeprefix(node_tests.PREFIX).removeprefix("test_") or "*"
        pattern = pattern if pattern.startswith(_TAG) else node_tests.NAME_PREFIX + pattern
        return _select(pattern, node_tests.node_tests(), "ONNX has no operator test")
    path = Path(os.path.expanduser(argument))
    if os.path.exists(path):
        if found := list(_at(path)):
            return found
        # A folder of results, say, may share its name with a built-in case.
        if found := [ref for ref in builtin_cases() if ref.name == argument]:
            return found
        raise UsageError(f"{path}: holds no cases. A case is an .onnx file, or a folder with {MODEL_FILE} in it.")
    file, _, pattern = argument.rpartition(_IN_FILE)
    if os.path.isfile(file):
        return _select(pattern, list(read_corpus_file(Path(file))), f"{file} has no case")
    if "/" in argument or "\\" in argument or path.suffix.lower() in (".onnx", ".zip", ".toml"):
        matches = [Path(match) for match in sorted(glob.glob(str(path).replace("\\", "/"), recursive=True))]
        models = [match for match in matches if match.is_dir() or match.suffix.lower() in (".onnx", path.suffix)]
        if found := [item for match in models for item in _at(match)]:
            return found
        raise UsageError(no_such_path(path))
    if argument.startswith(node_tests.NAME_PREFIX):  # As reports name them.
        return _find(node_tests.PREFIX + argument.removeprefix(node_tests.NAME_PREFIX))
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


def _at(path: Path) -> Iterator[_Found]:
    name, suffix = folded(path.name), path.suffix.lower()
    if path.is_dir():
        if path.resolve() == data_dir("cases").resolve():
            yield from builtin_cases()
        else:
            yield from _in_folder(path, set())
    elif name == CASE_FILE:
        yield from _in_folder(path.parent, set())
    elif name == MODEL_FILE:
        yield _whole_folder(path)
    elif suffix == ".toml":
        yield from read_corpus_file(path, builtin=path.resolve().is_relative_to(data_dir("cases").resolve()))
    elif suffix in (".onnx", _ARCHIVE):
        yield Location(path.stem, path, owns_folder=False)
    else:
        advice = "Convert it to ONNX, and keep it beside the result." if suffix == ".tflite" else "Give one of those."
        raise UsageError(f"{path}: is not an .onnx file, a case folder or a bundle. {advice}")


def _whole_folder(model: Path) -> Location:
    return Location(os.path.basename(os.path.abspath(model.parent)), model, owns_folder=True)


def _in_folder(folder: Path, visited: set[tuple[int, int]]) -> Iterator[Location]:
    status = folder.stat()
    if (identity := (status.st_dev, status.st_ino)) in visited:  # A link back to a folder above.
        return
    entries = {folded(name): path for name, path in listing(folder).items()}
    models = [path for name, path in entries.items() if name.endswith(".onnx") and not path.is_dir()]
    if MODEL_FILE in entries:
        yield _whole_folder(entries[MODEL_FILE])
    elif len(models) == 1 and _SIGNS_OF_A_CASE & entries.keys():
        yield _whole_folder(models[0])
    elif not models and (CASE_FILE in entries or (folder / "test_data_set_0" / "input_0.pb").exists()):
        yield _whole_folder(folder / MODEL_FILE)  # Reported as broken: a case that lost its model must not vanish.
    else:
        for path in listing(folder).values():
            if path.is_dir():
                yield from _in_folder(path, visited | {identity})
            elif path.suffix.lower() == ".onnx":
                yield Location(path.stem, path, owns_folder=False)
