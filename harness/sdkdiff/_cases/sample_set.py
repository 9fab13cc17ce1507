"""Samples and labels that are too large to hold. They are read once to check them, and again whenever needed."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

from sdkdiff._cases import limits
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample, array_shapes
from sdkdiff._core.progress import activity

Shapes = Mapping[str, tuple[int, ...]]

_FEW = 48
"""No more than might be chosen from a long set."""
_MANY = 2000
_MANY_BYTES = 32 << 20


class Read(dict[str, Array]):
    """A sample, with the file or folder that it came from."""

    origin: Path
    source: Callable[[], Sequence[Sample]]
    """Reads it again, with the other samples of its file."""
    row: int


@dataclass(frozen=True, slots=True)
class _SampleOnDisk:
    origin: Path
    source: Callable[[], Sequence[Sample]]
    row: int
    digest: str
    shapes: Shapes


class SampleSet(Sequence[Sample]):
    """It holds the samples of the file that was read last, and no others. Raises CaseError if a file has changed."""

    def __init__(self, subject: Path) -> None:
        self.subject = subject
        self.entries: list[_SampleOnDisk] = []
        self.size = 0
        self._shapes: dict[object, Shapes] = {}
        self._last: tuple[object, Sequence[Sample]] = (None, ())

    def add(self, sample: Read) -> None:
        shapes: Shapes = array_shapes(sample)
        shapes = self._shapes.setdefault(tuple(shapes.items()), shapes)
        self.entries.append(_SampleOnDisk(sample.origin, sample.source, sample.row, digest(sample), shapes))
        self.size += _size(sample)

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._read, self.entries)

    @overload
    def __getitem__(self, number: int) -> Sample: ...
    @overload
    def __getitem__(self, number: slice) -> tuple[Sample, ...]: ...
    def __getitem__(self, number: int | slice) -> Sample | tuple[Sample, ...]:
        if isinstance(number, slice):
            return tuple(dict(self._read(entry)) for entry in self.entries[number])
        return self._read(self.entries[number])

    def _read(self, entry: _SampleOnDisk) -> Sample:
        source, samples = self._last
        if source is not entry.source:
            try:
                self._last = _, samples = entry.source, entry.source()
            except OSError as error:
                raise CaseError(f"{entry.origin}: cannot be read ({error.strerror}).") from error
        if entry.row >= len(samples) or digest(samples[entry.row]) != entry.digest:
            raise CaseError(f"{entry.origin}: it changed while it was being run. Run it again.")
        return samples[entry.row]


def gathered(samples: Iterable[Read], subject: Path) -> Sequence[Sample]:
    """A tuple, unless they are many and large."""
    held: list[Read] = []
    size, unread = 0, iter(samples)
    for sample in unread:
        held.append(sample)
        size += _size(sample)
        if len(held) > _FEW and size > _MANY_BYTES:
            break
        _check_size(f"{subject}, by sample {len(held)}", size)
    else:
        return tuple(held)
    found = SampleSet(subject)
    with activity(f"Reading {subject}") as update, contextlib.suppress(StopIteration):
        while True:
            found.add(held.pop(0) if held else next(unread))
            update(len(found), f"{len(found):,} samples")
    return found


def in_memory(samples: Sequence[Sample]) -> tuple[Sample, ...]:
    """Raises CaseError if they are too large for that."""
    if isinstance(samples, SampleSet):
        _check_size(samples.subject, samples.size)
    return tuple(map(dict, samples))


def is_long(samples: Sequence[Sample]) -> bool:
    return len(samples) > _MANY or (len(samples) > _FEW and size_of(samples) > _MANY_BYTES)


def size_of(samples: Sequence[Sample]) -> int:
    """In bytes. Like the functions below, it reads no file."""
    return samples.size if isinstance(samples, SampleSet) else sum(map(_size, samples))


def shapes_of(samples: Sequence[Sample]) -> list[Shapes]:
    return (
        [entry.shapes for entry in samples.entries] if isinstance(samples, SampleSet) else [*map(array_shapes, samples)]
    )


def digests_of(samples: Sequence[Sample]) -> list[str]:
    return [entry.digest for entry in samples.entries] if isinstance(samples, SampleSet) else [*map(digest, samples)]


def origins_of(samples: Sequence[Sample]) -> tuple[Path, ...]:
    if isinstance(samples, SampleSet):
        return tuple(entry.origin for entry in samples.entries)
    return tuple(sample.origin for sample in samples if isinstance(sample, Read))


def evenly_spread(count: int, among: int) -> list[int]:
    """The numbers of `count` samples, from the first to the last. A set is often sorted by class."""
    return sorted({step * (among - 1) // max(count - 1, 1) for step in range(count)})


def _check_size(subject: object, size: int) -> None:
    limits.check_size(subject, size, limits.SAMPLES_BYTES, "one set of samples in memory")


def _size(sample: Sample) -> int:
    return sum(array.nbytes for array in sample.values())


class OnDemand(Sequence[Array | None]):
    """Labels such as 5,000 masks. Each is read when it is asked for, which raises CaseError if its file has changed."""

    def __init__(self, subject: Path, readers: Iterable[Callable[[], Array] | None]) -> None:
        self._subject, self._readers = subject, tuple(readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __iter__(self) -> Iterator[Array | None]:
        return (read() if read else None for read in self._readers)

    @overload
    def __getitem__(self, number: int) -> Array | None: ...
    @overload
    def __getitem__(self, number: slice) -> "OnDemand": ...
    def __getitem__(self, number: int | slice) -> "Array | OnDemand | None":
        if isinstance(number, slice):
            return self.only(range(len(self))[number])
        return read() if (read := self._readers[number]) else None

    def only(self, numbers: Iterable[int]) -> "OnDemand":
        return OnDemand(self._subject, (self._readers[number] for number in numbers))

    def in_memory(self) -> tuple[Array | None, ...]:
        """Raises CaseError if they are too large for that."""
        held, size = [], 0
        for own in self:
            held.append(own)
            size += 0 if own is None else own.nbytes
            limits.check_size(self._subject, size, limits.SAMPLES_BYTES, "one set of labels in memory")
        return tuple(held)
