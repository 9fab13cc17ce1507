"""Labels that are too large to hold, such as 5,000 masks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import overload

from sdkdiff._cases import limits
from sdkdiff._core.outcome import Array


class OnDemand(Sequence[Array | None]):
    """Each sample's label is read when it is asked for, which raises CaseError if its file has changed."""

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
