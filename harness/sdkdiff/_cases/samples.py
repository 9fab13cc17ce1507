"""Finding a set of samples in whatever holds them: a file, folders of files, or an input list."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sdkdiff._cases import arrays, input_list, limits
from sdkdiff._cases.files import entries_of, leads_back, no_such_path
from sdkdiff._cases.sample_files import SUFFIXES, FileReader, rereadable
from sdkdiff._cases.sample_set import Read, gathered
from sdkdiff._cases.tensor_files import match_names, tensor_files
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample

DATA_SET = re.compile(r"test_data_set_[0-9]+", re.IGNORECASE)
_SAMPLE_FOLDER = re.compile(r"(test_data_set_|result_)[0-9]+", re.IGNORECASE)
_POSITIONAL = re.compile(r"(input|output|arr)_([0-9]{1,9})", re.IGNORECASE)


class SampleReader(FileReader):
    def read(self, path: Path) -> Sequence[Sample]:
        samples = gathered(self._samples_in(path), path)
        if not samples:
            raise CaseError(f"{path}: holds no samples. Expected files ending in {', '.join(SUFFIXES)}.")
        return samples

    def read_data_sets(self, folders: Sequence[Path]) -> Sequence[Sample]:
        """ONNX's own layout, where inputs and outputs share a folder. Empty if none of them has this role."""
        return gathered(self._samples_in_data_sets(folders), folders[0].parent) if folders else ()

    def _samples_in_data_sets(self, folders: Sequence[Path]) -> Iterator[Read]:
        found = [self._in_data_set(folder) for folder in folders]
        for files, folder in zip(found, folders, strict=True) if any(found) else ():
            yield from self.from_files(files, folder)

    def _in_data_set(self, folder: Path) -> dict[str, Path]:
        found = tensor_files(folder, SUFFIXES)
        by_position = {}
        for stem, path in found.items():
            if (match := _POSITIONAL.fullmatch(stem)) and match[1].lower() == self.role:
                if int(match[2]) >= len(self.ports):
                    names = ", ".join(self.names)
                    raise CaseError(f"{path}: the model has only {len(self.ports)} {self.role}(s): {names}.")
                by_position[self.names[int(match[2])]] = path
        named = {stem: path for stem, path in found.items() if not _POSITIONAL.fullmatch(stem)}
        by_name = {name: named[key] for name, key in match_names(named, self.names, self.role).items()}
        return {**by_name, **self._by_stored_name(by_position)}

    def _by_stored_name(self, files: dict[str, Path]) -> dict[str, Path]:
        """As ONNX's test runners do, believe the names inside the files if they are all the model's own."""
        plain = not any(port.containers for port in self.ports)
        if not plain or len(self.ports) == 1 or any(path.suffix.lower() != ".pb" for path in files.values()):
            return files
        stored = {arrays.read_tensor(path).name: path for path in files.values()}
        return stored if len(stored) == len(files) and stored.keys() <= set(self.names) else files

    def _samples_in(self, path: Path) -> Iterator[Read]:
        if path.is_dir():
            yield from self._samples_in_folder(path, ())
        elif not path.exists():
            raise CaseError(no_such_path(path))
        elif path.suffix.lower() == ".npz":
            yield from self.from_npz(path)
        elif path.suffix.lower() in input_list.SUFFIXES:
            for files in input_list.read_input_list(path, self.names):
                yield from self.from_files(files, path, listed=True)
        elif len(self.ports) == 1:
            yield from self.from_files({self.names[0]: path}, path)
        else:
            raise CaseError(
                f"{path}: holds one array, and the model has the {self.role}s {', '.join(self.names)}. "
                "Give each sample as an .npz file or as a folder with one file for each."
            )

    def _samples_in_folder(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Read]:
        if len(trail := (*above, folder)) > limits.FOLDER_DEPTH:
            raise CaseError(f"{trail[0]}: has folders nested over {limits.FOLDER_DEPTH} deep. Give the one to read.")
        entries = entries_of(folder)
        folders = dict.fromkeys(path for path in entries if entries[path] and not leads_back(path, trail))
        files = dict.fromkeys(path for path in entries if path.suffix.lower() in SUFFIXES and not entries[path])
        lists = [path for path in entries if path.suffix.lower() in input_list.SUFFIXES]
        several = len(self.ports) > 1
        if data_sets := [path for path in folders if DATA_SET.fullmatch(path.name)]:
            yield from self._samples_in_data_sets(data_sets)
        elif numbered := [path for path in folders if _SAMPLE_FOLDER.fullmatch(path.name)]:
            yield from (sample for path in numbered for sample in self._from_folder(path))
        elif several and len(lists) == 1 and not any(path.suffix.lower() == ".npz" for path in files):
            yield from self._samples_in(lists[0])
        elif several and self._covers({path.stem: path for path in files}):
            yield from self._from_folder(folder)
        elif not (files or folders or above) and len(lists) == 1:
            yield from self._samples_in(lists[0])
        elif several and not files and self._covers(by_name := {path.name: path for path in folders}):
            yield from self._from_folder_per_tensor(self._named(by_name, folder), folder)
        else:
            for path in entries:
                if path in files:
                    yield from self._samples_in(path)
                elif path in folders:
                    # Other subfolders are free to be anything, such as one for each class.
                    is_one = several and self._is_one_sample(path)
                    yield from self._from_folder(path) if is_one else self._samples_in_folder(path, trail)

    def _covers(self, found: Mapping[str, Path]) -> bool:
        return len(match_names(found, self.names, self.role)) >= (len(self.ports) if self.role == "input" else 1)

    def _is_one_sample(self, folder: Path) -> bool:
        files = tensor_files(folder, SUFFIXES)
        return self._covers(files) or any(p.parent == folder and p.suffix.lower() != ".npz" for p in files.values())

    def _from_folder(self, folder: Path) -> list[Read]:
        files = tensor_files(folder, SUFFIXES)
        if len(files) == 1 and (only := next(iter(files.values()))).suffix.lower() == ".npz":
            return self.from_npz(only)
        return self.from_files(self._named(files, folder), folder)

    def _from_folder_per_tensor(self, folders: Mapping[str, Path], subject: Path) -> Iterator[Read]:
        ports = [port for port in self.ports if port.name in folders]
        columns = {port.name: replace(self, ports=[port]).read(folders[port.name]) for port in ports}

        def read(number: int) -> list[Read]:
            return self.joined({name: [column[number]] for name, column in columns.items()}, subject)

        for number in range(self.count(columns, subject)):
            yield from rereadable(partial(read, number))

    def _named(self, found: Mapping[str, Path], subject: Path) -> dict[str, Path]:
        if len(found) == len(self.ports) == 1:
            return {self.names[0]: next(iter(found.values()))}
        return {name: found[key] for name, key in self.keys(found, subject).items()}
