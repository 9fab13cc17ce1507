"""Halving a list of releases, some of which cannot be judged. It knows nothing of toolchains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sdkdiff._core.status import Status


class Mark(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"
    """It could not be installed, lacks an option, refuses the case, or fails in another way."""


@dataclass(frozen=True)
class Release:
    version: str
    status: Status | None = None
    """None if it was not run."""
    reason: str = ""
    mark: Mark | None = None
    """Whether it has the failure that is looked for. By default any fault is that failure."""

    @property
    def good(self) -> bool:
        return self.mark is Mark.GOOD if self.mark else bool(self.status and self.status.passing)

    @property
    def bad(self) -> bool:
        return self.mark is Mark.BAD if self.mark else bool(self.status and self.status.faulty)

    @property
    def skipped(self) -> bool:
        return self.status is not None and not self.good and not self.bad


@dataclass(frozen=True)
class Timeline:
    """Every release in the range, oldest first."""

    releases: tuple[Release, ...]

    @property
    def first_bad(self) -> str | None:
        return next((release.version for release in self.releases if release.bad), None)

    @property
    def last_good(self) -> str | None:
        return next((release.version for release in reversed(self._before) if release.good), None)

    @property
    def fixed_in(self) -> str | None:
        return next((release.version for release in self.releases[len(self._before) :] if release.good), None)

    @property
    def broken_in_one_of(self) -> list[str]:
        """More than `first_bad` when the releases just before it had to be skipped."""
        return self._skipped_before(self.first_bad) if self.last_good else []

    @property
    def fixed_in_one_of(self) -> list[str]:
        return self._skipped_before(self.fixed_in)

    @property
    def _before(self) -> tuple[Release, ...]:
        return self.releases[: next((at for at, item in enumerate(self.releases) if item.bad), len(self.releases))]

    def _skipped_before(self, version: str | None) -> list[str]:
        stretch: list[str] = []
        for release in self.releases:
            if release.version == version:
                return [*stretch, release.version]
            stretch = [*stretch, release.version] if release.skipped else []
        return []


def search(versions: Sequence[str], run: Callable[[str], Release], *, scan: bool = False) -> Timeline:
    """Halves the range if its ends differ. If they agree, or with `scan`, it runs every release."""
    seen: dict[int, Release] = {}

    def first_answer(positions: Sequence[int]) -> int | None:
        for position in positions:
            if position not in seen:
                seen[position] = run(versions[position])
            if not seen[position].skipped:
                return position
        return None

    everything = range(len(versions))
    low, high = first_answer(everything), first_answer(everything[::-1])
    if scan or low is None or high is None or seen[low].bad == seen[high].bad:
        seen = {position: seen.get(position) or run(versions[position]) for position in everything}
    else:
        while middle := first_answer(_from_the_middle(low, high)):
            low, high = (middle, high) if seen[middle].bad == seen[low].bad else (low, middle)
    return Timeline(tuple(seen.get(position) or Release(versions[position]) for position in everything))


def _from_the_middle(low: int, high: int) -> list[int]:
    return sorted(range(low + 1, high), key=lambda position: abs(2 * position - low - high))
