"""Reading a set of samples from whatever holds them: files, folders of files, or an input list."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sdkdiff._cases import arrays, images, input_list, limits
from sdkdiff._cases.files import check_within, listing, no_such_path
from sdkdiff._cases.settings import CaseSettings
from sdkdiff._cases.signature import Port, fit
from sdkdiff._cases.tensor_files import match_names, tensor_files
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample

DATA_SET = re.compile(r"test_data_set_[0-9]+", re.IGNORECASE)
_SAMPLE_FOLDER = re.compile(r"(test_data_set_|result_)[0-9]+", re.IGNORECASE)
_SUFFIXES = (*arrays.SUFFIXES, *images.SUFFIXES)


@dataclass(frozen=True)
class SampleReader:
    """Reads samples for a model's inputs or outputs. A sample needs every input, but only one of the outputs."""

    ports: Sequence[Port]
    role: str
    """`input` or `output`."""
    settings: CaseSettings
    notes: list[str]
    within: Path | None = None
    """A folder that no input list may lead out of."""

    @property
    def _names(self) -> list[str]:
        return [port.name for port in self.ports]

    def read(self, path: Path) -> tuple[Sample, ...]:
        samples = self._within_limit(self._samples_in(path), path)
        if not samples:
            raise CaseError(f"{path}: holds no samples. Expected files ending in {', '.join(_SUFFIXES)}.")
        return samples

    def read_data_sets(self, folders: Sequence[Path]) -> tuple[Sample, ...]:
        """ONNX's own layout, where inputs and outputs share a folder. Empty if none of them has this role."""
        found = [self._by_position(folder) for folder in folders]
        if not any(found):
            return ()
        samples = (self._from_files(files, folder) for files, folder in zip(found, folders, strict=True))
        return self._within_limit((sample for group in samples for sample in group), folders[0].parent)

    def _by_position(self, folder: Path) -> dict[str, Path]:
        files = {}
        for path in listing(folder).values():
            role, _, position = path.stem.lower().partition("_")
            if role == self.role and re.fullmatch("[0-9]+", position) and path.suffix.lower() in _SUFFIXES:
                if int(position) >= len(self.ports):
                    names = ", ".join(self._names)
                    raise CaseError(f"{path}: the model has only {len(self.ports)} {self.role}(s): {names}.")
                files[self._names[int(position)]] = path
        return files

    def _within_limit(self, samples: Iterable[Sample], subject: Path) -> tuple[Sample, ...]:
        kept: list[Sample] = []
        size = 0
        for sample in samples:
            size += sum(array.nbytes for array in sample.values())
            limits.check_size(f"{subject}, by sample {len(kept) + 1}", size, limits.SAMPLES_BYTES, "one set of samples")
            kept.append(sample)
        return tuple(kept)

    def _samples_in(self, path: Path) -> Iterator[Sample]:
        if path.is_dir():
            yield from self._samples_in_folder(path)
        elif not path.exists():
            raise CaseError(no_such_path(path))
        elif path.suffix.lower() == ".npz":
            yield from self._from_npz(path)
        elif path.suffix.lower() in input_list.SUFFIXES:
            for files in input_list.read_input_list(path, self._names):
                yield from self._from_files(files, path)
        elif len(self.ports) == 1:
            yield from self._from_files({self._names[0]: path}, path)
        else:
            raise CaseError(
                f"{path}: holds one array, and the model has the {self.role}s {', '.join(self._names)}. "
                "Give each sample as an .npz file or as a folder with one file for each."
            )

    def _samples_in_folder(self, folder: Path) -> Iterator[Sample]:
        entries = list(listing(folder).values())
        folders = [path for path in entries if path.is_dir()]
        files = [path for path in entries if path.suffix.lower() in _SUFFIXES and path not in folders]
        lists = [path for path in entries if path.suffix.lower() in input_list.SUFFIXES]
        several = len(self.ports) > 1
        if data_sets := [path for path in folders if DATA_SET.fullmatch(path.name)]:
            yield from self.read_data_sets(data_sets)
        elif numbered := [path for path in folders if _SAMPLE_FOLDER.fullmatch(path.name)]:
            yield from (sample for path in numbered for sample in self._from_folder(path))
        elif several and len(lists) == 1 and not any(path.suffix.lower() == ".npz" for path in files):
            yield from self._samples_in(lists[0])
        elif several and self._covers({path.stem: path for path in files}):
            yield from self._from_folder(folder)
        elif files:
            yield from (sample for path in files for sample in self._samples_in(path))
        elif len(lists) == 1 and not folders:
            yield from self._samples_in(lists[0])
        elif several and self._covers(by_name := {path.name: path for path in folders}):
            yield from self._from_folder_per_tensor(self._named(by_name, folder), folder)
        else:
            # With one tensor, subfolders are free to be anything, such as one for each class.
            read = self._from_folder if several else self._samples_in_folder
            yield from (sample for path in folders if several or not path.is_symlink() for sample in read(path))

    def _covers(self, found: Mapping[str, Path]) -> bool:
        return len(match_names(found, self._names, self.role)) >= (len(self.ports) if self.role == "input" else 1)

    def _from_folder(self, folder: Path) -> list[Sample]:
        files = tensor_files(folder, _SUFFIXES)
        if len(files) == 1 and (only := next(iter(files.values()))).suffix.lower() == ".npz":
            return self._from_npz(only)
        return self._from_files(self._named(files, folder), folder)

    def _from_folder_per_tensor(self, folders: Mapping[str, Path], subject: Path) -> list[Sample]:
        columns = {}
        for port in (port for port in self.ports if port.name in folders):
            alone = replace(self, ports=[port])
            columns[port.name] = [sample[port.name] for sample in alone.read(folders[port.name])]
        return self._rows(columns, subject)

    def _named(self, found: Mapping[str, Path], subject: Path) -> dict[str, Path]:
        if len(found) == len(self.ports) == 1:
            return {self._names[0]: next(iter(found.values()))}
        return {name: found[key] for name, key in self._keys(found, subject).items()}

    def _keys(self, found: Mapping[str, object], subject: Path) -> dict[str, str]:
        keys = match_names(found, self._names, self.role)
        missing = [name for name in self._names if name not in keys]
        spare = [key for key in found if key not in keys.values()]
        if missing and (self.role == "input" or spare or not keys):
            advice = f"Use the model's names: {', '.join(self._names)}."
            held = ", ".join(found) or "nothing"
            raise CaseError(f"{subject}: holds {held}, but not the {self.role} {missing[0]}. {advice}")
        return keys

    def _from_npz(self, path: Path) -> list[Sample]:
        held = arrays.read_npz(path)
        keys = self._keys(held, path)
        ports = [port for port in self.ports if port.name in keys]
        return self._rows({p.name: fit(held[keys[p.name]], p, f"{path}: {keys[p.name]}") for p in ports}, path)

    def _from_files(self, files: Mapping[str, Path], subject: Path) -> list[Sample]:
        for position, name in enumerate(self._names):
            if name not in files and (self.role == "input" or not files):
                raise CaseError(f"{subject}: has no {self.role}_{position}.pb for the {self.role} {name}.")
        ports = [port for port in self.ports if port.name in files]
        return self._rows({p.name: fit(self._array(files[p.name], p), p, files[p.name]) for p in ports}, subject)

    def _rows(self, columns: Mapping[str, Sequence[Array]], subject: Path) -> list[Sample]:
        if len({len(column) for column in columns.values()}) > 1:
            counts = ", ".join(f"{len(column)} for {name}" for name, column in columns.items())
            raise CaseError(f"{subject}: the {self.role}s have different numbers of samples: {counts}.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _array(self, path: Path, port: Port) -> Array:
        check_within(path, self.within)
        suffix = path.suffix.lower()
        if suffix == ".pb":
            return arrays.read_pb(path)[1]
        if suffix == ".npy":
            return arrays.read_npy(path)
        if suffix == ".npz":
            (sample, *_) = replace(self, ports=[port])._from_npz(path)
            return sample[port.name]
        if suffix in images.SUFFIXES:
            if note := images.assumption(port, self.settings.images):
                self.notes.append(note)
            return images.read_image(path, port, self.settings.images)
        return arrays.read_headerless(path, port, channels_last=self.settings.raw_layout == "nhwc")
