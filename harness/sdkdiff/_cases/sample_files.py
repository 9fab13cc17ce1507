"""Reading samples from files that are already known to hold them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sdkdiff._cases import arrays, headerless, images
from sdkdiff._cases.containers import read_container
from sdkdiff._cases.files import check_within, checked_size, natural_key
from sdkdiff._cases.limits import TENSOR_BYTES
from sdkdiff._cases.sample_set import Read
from sdkdiff._cases.signature import Port, fit, fit_value
from sdkdiff._cases.tensor_files import match_names
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.settings import UserSettings
from sdkdiff._worker import values

SUFFIXES = (*arrays.SUFFIXES, *images.SUFFIXES)
_UNNAMED_ARRAY = re.compile(r"arr_[0-9]+")


def rereadable(source: Callable[[], list[Read]]) -> list[Read]:
    samples = source()
    for row, sample in enumerate(samples):
        sample.source, sample.row = source, row
    return samples


@dataclass(frozen=True)
class FileReader:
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

    @property
    def names(self) -> list[str]:
        return [port.name for port in self.ports]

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
        return rereadable(partial(self._from_npz, path))

    def from_files(self, files: Mapping[str, Path], subject: Path, *, listed: bool = False) -> list[Read]:
        """`listed` says that an input list names them."""
        return rereadable(partial(self._from_files, files, subject, listed))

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
        return [row for array in self._arrays(path, port, listed) for row in self._rows_of(array, port, path)]

    def _arrays(self, path: Path, port: Port, listed: bool) -> list[Array]:
        suffix, settings = path.suffix.lower(), self.settings
        if suffix == ".pb":
            return [arrays.read_pb(path)]
        if suffix == ".npy":
            return [arrays.read_npy(path)]
        if suffix in images.SUFFIXES:
            return images.read_images(path, port, settings, self.notes)
        # An input list names headerless files whatever their extension, and a fixed shape checks their size.
        if suffix in headerless.SUFFIXES or (listed and port.shape is not None):
            last = settings.raw_layout == "nhwc"
            return [headerless.read_headerless(path, port, channels_last=last, stored_as=settings.raw_type or None)]
        checked_size(path, TENSOR_BYTES, "one tensor")
        raise CaseError(
            f"{path}: is not a kind of file that sdkdiff reads ({', '.join(SUFFIXES)}). "
            "Save its values with numpy.save, or end its name in .raw if it holds bare numbers."
        )
