"""Which files in a case's folder of results a board wrote, and for which sample."""

import re
from collections.abc import Iterator
from pathlib import Path

from sdkdiff._cases import arrays, limits
from sdkdiff._cases.case import Case
from sdkdiff._cases.containers import read_port
from sdkdiff._cases.files import listing, read_bytes
from sdkdiff._cases.samples import DATA_SET
from sdkdiff._cases.signature import output_ports
from sdkdiff._cases.tensor_files import tensor_files
from sdkdiff._cases.write import EXPORTED
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError
from sdkdiff._worker import values

_SAMPLE = re.compile(r"(?:test_data_set_|result_)?([0-9]{1,9})(?:\.np[yz])?", re.IGNORECASE)
_INNER_FOLDERS = ("outputs", "output")
_AN_INPUT = re.compile(r"input_[0-9]+", re.IGNORECASE)
Files = dict[str, Path]


def written_by_board(folder: Path, case: Case) -> dict[int, Files]:
    """By the sample's number, its files by stem. An exported case's own inputs and answers are not among them."""
    found: dict[int, Files] = {}
    places: dict[int, Path] = {}
    for number, place in _places(folder):
        if files := _files_in(place, case, number):
            if places.setdefault(number, place) != place:
                raise CaseError(f"{places[number]} and {place} both hold sample {number}. Remove the stale one.")
            found[number] = files
    return found


def _places(folder: Path) -> Iterator[tuple[int, Path]]:
    inner = [path for name, path in listing(folder).items() if name.lower() in _INNER_FOLDERS and path.is_dir()]
    for parent in (folder, *inner):
        for name, path in listing(parent).items():
            if match := _SAMPLE.fullmatch(name):
                yield int(match[1]), path


def _files_in(place: Path, case: Case, number: int) -> Files:
    if not place.is_dir():
        return {place.stem: place}
    files = tensor_files(place, arrays.SUFFIXES)
    inputs = {stem for stem in files if _AN_INPUT.fullmatch(stem) and stem not in case.model.output_names}
    exported = {stem for stem, path in files.items() if _is_exported(path)}
    outputs = {stem: path for stem, path in files.items() if stem not in inputs | exported}
    is_a_case = DATA_SET.fullmatch(place.name) and (inputs or not case.model.input_names)
    if is_a_case and (not exported or (case.folder and place.parent.samefile(case.folder))):
        outputs = _without_stored_answers(outputs, case, number)
    # A board's output_0.npy must not be hidden by the case's own output_0.pb.
    others = tensor_files(place, [suffix for suffix in arrays.SUFFIXES if suffix != ".pb"])
    return {**{stem: path for stem, path in others.items() if stem not in inputs}, **outputs}


def _is_exported(path: Path) -> bool:
    return path.suffix.lower() == ".pb" and EXPORTED.encode() in read_bytes(path, limits.SAMPLES_BYTES, "one tensor")


def _without_stored_answers(outputs: Files, case: Case, number: int) -> Files:
    """A plain copy of a case has no marks. If it holds every stored answer bit for bit, nothing overwrote them."""
    stored = case.expected[number] if number < len(case.expected) else {}
    ports = {f"output_{at}": port for at, port in enumerate(output_ports(case.model)) if port.name in stored}
    for stem, port in ports.items():
        path = outputs.get(stem)
        if (
            path is None
            or path.suffix.lower() != ".pb"
            or digest(read_port(path, port)) != digest(values.select(stored, [port.name]))
        ):
            return outputs
    return {stem: path for stem, path in outputs.items() if stem not in ports}
