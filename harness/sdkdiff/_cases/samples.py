"""Reading a set of samples from whatever holds them: a file, folders of files, or an input list."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sdkdiff._cases import arrays, headerless, images, limits
from sdkdiff._cases.arrays import read_container
from sdkdiff._cases.dataset_yaml import DatasetYaml, is_dataset
from sdkdiff._cases.files import (
    check_within,
    checked_size,
    entries_of,
    leads_back,
    locate,
    natural_key,
    no_such_path,
    read_limited_text,
)
from sdkdiff._cases.preprocess import Preprocessor
from sdkdiff._cases.sample_set import Read, gathered
from sdkdiff._cases.signature import Port, fit, fit_value
from sdkdiff._cases.tensor_files import file_stem, match_names, tensor_files
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.settings import UserSettings
from sdkdiff._worker import values

SUFFIXES = (*arrays.SUFFIXES, *images.SUFFIXES)
_UNNAMED_ARRAY = re.compile(r"arr_[0-9]+")
DATA_SET = re.compile(r"test_data_set_[0-9]+", re.IGNORECASE)
_SAMPLE_FOLDER = re.compile(r"(test_data_set_|result_)[0-9]+", re.IGNORECASE)
_POSITIONAL = re.compile(r"(input|output|arr)_([0-9]{1,9})", re.IGNORECASE)
INPUT_LIST = "input_list.txt"
LIST_SUFFIXES = (".txt", ".list", ".lst")
_OUTPUT_LINE_MARKS = ("#", "%")
_NEXT_ITEM = re.compile(r"\s+(?=\S+:=)")


def _rereadable(source: Callable[[], list[Read]]) -> list[Read]:
    samples = source()
    for row, sample in enumerate(samples):
        sample.source, sample.row = source, row
    return samples


@dataclass(frozen=True)
class SampleReader:
    """For a model's inputs or outputs. A sample needs every input, but only one of the outputs."""

    ports: Sequence[Port]
    role: str
    """`input` or `output`."""
    settings: UserSettings
    notes: list[str]
    within: Path | None = None
    """A folder that no input list may lead out of."""
    other_role: Sequence[str] = ()
    """The names of the outputs if these are the inputs, and the reverse: one file may hold both."""
    preprocessor: Preprocessor | None = None

    @property
    def names(self) -> list[str]:
        return [port.name for port in self.ports]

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
        elif path.suffix.lower() in LIST_SUFFIXES:
            for files in _read_input_list(path, self.names):
                yield from self.from_files(files, path, listed=True)
        elif is_dataset(path):
            for part in DatasetYaml(path).pictures(self.notes):
                check_within(part, self.within)
                if is_dataset(part):
                    raise CaseError(f"{path}: val must name a folder of pictures, or a .txt file that lists them.")
                yield from self._samples_in(part)
        elif len(self.ports) == 1 or self._feeds_all(path):
            yield from self.from_files(dict.fromkeys(self.names, path), path)
        else:
            raise CaseError(
                f"{path}: holds one array, and the model has the {self.role}s {', '.join(self.names)}. "
                "Give each sample as an .npz file or as a folder with one file for each."
            )

    def _feeds_all(self, path: Path) -> bool:
        """The user's function makes all of a model's inputs from one picture."""
        return self.preprocessor is not None and path.suffix.lower() in images.SUFFIXES

    def _samples_in_folder(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Read]:
        if len(trail := (*above, folder)) > limits.FOLDER_DEPTH:
            raise CaseError(f"{trail[0]}: has folders nested over {limits.FOLDER_DEPTH} deep. Give the one to read.")
        entries = entries_of(folder)
        folders = dict.fromkeys(path for path in entries if entries[path] and not leads_back(path, trail))
        files = dict.fromkeys(path for path in entries if path.suffix.lower() in SUFFIXES and not entries[path])
        lists = [path for path in entries if path.suffix.lower() in LIST_SUFFIXES]
        several = len(self.ports) > 1 and not self.preprocessor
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
            yield from _rereadable(partial(read, number))

    def _named(self, found: Mapping[str, Path], subject: Path) -> dict[str, Path]:
        if len(found) == len(self.ports) == 1:
            return {self.names[0]: next(iter(found.values()))}
        return {name: found[key] for name, key in self.keys(found, subject).items()}

    def keys(self, found: Mapping[str, object], subject: Path) -> dict[str, str]:
        """For each tensor that has one, its key in `found`."""
        keys = match_names(found, self.names, self.role)
        missing = [name for name in self.names if name not in keys]
        if missing and (self.role == "input" or self._spare(found, keys) or not keys):
            advice = f"Use the model's names: {', '.join(self.names)}."
            held = ", ".join(found) or "nothing"
            raise CaseError(f"{subject}: holds {held}, but not the {self.role} {missing[0]}. {advice}")
        return keys

    def _spare(self, found: Mapping[str, object], keys: Mapping[str, str]) -> list[str]:
        return [key for key in found if values.owner(key) not in (*keys.values(), *self.other_role)]

    def from_npz(self, path: Path) -> list[Read]:
        return _rereadable(partial(self._from_npz, path))

    def from_files(self, files: Mapping[str, Path], subject: Path, *, listed: bool = False) -> list[Read]:
        """`listed` says that an input list names them."""
        return _rereadable(partial(self._from_files, files, subject, listed))

    def _from_npz(self, path: Path) -> list[Read]:
        held = arrays.read_npz(path)
        if len(self.ports) == 1 and held and all(map(_UNNAMED_ARRAY.fullmatch, held)):
            # numpy.savez(file, *samples)
            (port,), order = self.ports, sorted(held, key=natural_key)
            rows = [row for key in order for row in self._rows_of(held[key], port, f"{path}: {key}")]
            return self.joined({port.name: rows}, path)
        keys = self.keys(held, path)
        self.notes.extend(
            not_used(self._spare(held, keys), f"{path} holds them, and the model has no such {self.role}.")
        )
        ports = [port for port in self.ports if port.name in keys]
        return self.joined({port.name: self._held_rows(held, keys[port.name], port, path) for port in ports}, path)

    def _from_files(self, files: Mapping[str, Path], subject: Path, listed: bool) -> list[Read]:
        for position, name in enumerate(self.names):
            if name not in files and (self.role == "input" or not files):
                raise CaseError(f"{subject}: has no {self.role}_{position}.pb for the {self.role} {name}.")
        ports = [port for port in self.ports if port.name in files]
        columns = {port.name: self._file_rows(files[port.name], port, listed) for port in ports}
        return self.joined(columns, subject, files[ports[0].name] if listed else subject)

    def count(self, columns: Mapping[str, Sequence[Sample]], subject: Path) -> int:
        """Of the samples, of which each tensor must have as many."""
        if len({len(column) for column in columns.values()}) > 1:
            counts = ", ".join(f"{len(column)} for {name}" for name, column in columns.items())
            raise CaseError(f"{subject}: the {self.role}s have different numbers of samples: {counts}.")
        return max(map(len, columns.values()), default=0)

    def joined(self, columns: Mapping[str, Sequence[Sample]], subject: Path, origin: Path | None = None) -> list[Read]:
        """Whole samples, from each tensor's own."""
        self.count(columns, subject)
        samples: list[Read] = []
        for row in zip(*columns.values(), strict=True):
            samples.append(sample := Read((name, array) for part in row for name, array in part.items()))
            sample.origin = origin or getattr(row[0], "origin", subject)
        return samples

    def _held_rows(self, held: Mapping[str, Array], key: str, port: Port, path: Path) -> list[Sample]:
        subject, parts = f"{path}: {key}", values.select(held, [key])
        if not (port.containers and (len(parts) > 1 or ("seq" in port.containers and held[key].shape == (0,)))):
            return self._rows_of(held[key], port, subject)
        try:
            return [fit_value(values.to_values(parts, {key: port.notation})[key], port, subject)]
        except ValueError as error:
            raise CaseError(f"{path}: {error}.") from error

    def _rows_of(self, array: Array, port: Port, subject: object) -> list[Sample]:
        if "map" in port.containers:
            advice = f"Use an .npz file that also holds {port.name}{values.KEYS}, or a .pb file."
            raise CaseError(f"{subject}: holds values without keys, and the model expects {port}. {advice}")
        return [{port.name: each} for each in fit(array, port, subject)]

    def _file_rows(self, path: Path, port: Port, listed: bool) -> Sequence[Sample]:
        check_within(path, self.within)
        suffix = path.suffix.lower()
        if suffix == ".npz":
            return replace(self, ports=[port], other_role=[*self.names, *self.other_role]).from_npz(path)
        if suffix == ".pb" and port.containers:
            return [fit_value(read_container(path, port), port, path)]
        subject = f"{path}, after {self.preprocessor.name}" if self.preprocessor and self._feeds_all(path) else path
        return [row for array in self._arrays(path, port, listed) for row in self._rows_of(array, port, subject)]

    def _arrays(self, path: Path, port: Port, listed: bool) -> list[Array]:
        suffix, settings = path.suffix.lower(), self.settings
        if suffix == ".pb":
            return [arrays.read_pb(path)]
        if suffix == ".npy":
            return [arrays.read_npy(path)]
        if suffix in images.SUFFIXES and self.preprocessor:
            return [self.preprocessor.tensor(path, port.name)]
        if suffix in images.SUFFIXES:
            return images.read_images(path, port, settings, self.notes)
        # An input list names headerless files whatever their extension, and a fixed shape checks their size.
        if suffix in headerless.SUFFIXES or (listed and port.shape is not None):
            last = settings.raw_layout == "nhwc"
            return [headerless.read_headerless(path, port, channels_last=last, stored_as=settings.raw_type or None)]
        checked_size(path, limits.TENSOR_BYTES, "one tensor")
        raise CaseError(
            f"{path}: is not a kind of file that sdkdiff reads ({', '.join(SUFFIXES)}). "
            "Save its values with numpy.save, or end its name in .raw if it holds bare numbers."
        )


def _read_input_list(path: Path, names: Sequence[str]) -> list[dict[str, Path]]:
    """SNPE's and QNN's format: one sample a line, as a bare path or as `name:=path` items.

    Lines that choose the outputs are skipped: all outputs are compared.
    """
    samples = []
    for number, line in enumerate(read_limited_text(path).split("\n"), start=1):
        if (text := line.strip()) and not text.startswith(_OUTPUT_LINE_MARKS):
            where = f"{path}, line {number}"
            items = _listed_items(text, names, where)
            samples.append({name: _listed_file(items[name], path, where) for name in names})
    if not samples:
        raise CaseError(f"{path}: lists no samples. Write the path of one on each line.")
    return samples


def _listed_items(text: str, names: Sequence[str], where: str) -> dict[str, str]:
    if ":=" not in text:
        paths = [text] if len(names) == 1 else text.split()
        if len(paths) != len(names):
            raise CaseError(f"{where}: has {len(paths)} path(s) for {', '.join(names)}. Write NAME:=PATH for each.")
        return dict(zip(names, paths, strict=True))
    spellings = {**{file_stem(name): name for name in names}, **{name: name for name in names}}
    items = {}
    for item in _NEXT_ITEM.split(re.sub(r"\s*:=\s*", ":=", text)):
        name, _, written = item.partition(":=")
        if name not in spellings:
            raise CaseError(f"{where}: the model has no input {name}. {suggest(name, names)}")
        if spellings[name] in items:
            raise CaseError(f"{where}: gives the input {name} twice.")
        items[spellings[name]] = written
    if missing := [name for name in names if name not in items]:
        raise CaseError(f"{where}: gives no file for {', '.join(missing)}. Add {missing[0]}:=PATH.")
    return items


def _listed_file(written: str, listed_in: Path, where: str) -> Path:
    """SNPE reads paths from where it is started, and lists often keep the absolute paths of the board."""
    written = written.strip("\"'").replace("\0", "")
    parts = written.replace("\\", "/").split("/")
    is_absolute = not parts[0] or parts[0].endswith(":")
    tails = ["/".join(parts[start:]) for start in range(1, len(parts))] if is_absolute else []
    places = [(written, listed_in.parent), (written, Path()), (written, listed_in.absolute().parent.parent)]
    for candidate, base in [*places, *((tail, listed_in.parent) for tail in tails)]:
        if os.path.isfile(found := locate(candidate, base)):
            return found
    raise CaseError(f"{where}: {no_such_path(locate(written, listed_in.parent))}")
