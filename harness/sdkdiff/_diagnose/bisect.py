"""Which release of an SDK broke a case, and which fixed it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import SetupError, UsageError
from sdkdiff._core.status import Status
from sdkdiff._diagnose.explanation import NothingFails
from sdkdiff._toolchains.catalogue import parse_version
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import Toolchain

BISECT_FORMAT = 1
_FIXES_THE_RELEASE = ("python", "image")


@dataclass(frozen=True)
class Release:
    version: str
    status: Status | None = None
    """None if it was not run."""
    reason: str = ""

    @property
    def good(self) -> bool:
        return bool(self.status and self.status.passing)

    @property
    def bad(self) -> bool:
        return bool(self.status and self.status.faulty)

    @property
    def skipped(self) -> bool:
        """It could not be installed, lacks an option, or refuses the case."""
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


@dataclass(frozen=True)
class Bisection:
    case: str
    variant: Variant
    timeline: Timeline
    runs: int

    def to_data(self) -> dict[str, Any]:
        (a, b), timeline = self.variant.sides, self.timeline
        return {
            "format": BISECT_FORMAT,
            "case": self.case,
            "a": a.name,
            "b": b.name,
            "variant": self.variant.name,
            "emulated": b.emulated,
            "last_good": timeline.last_good,
            "first_bad": timeline.first_bad,
            "fixed_in": timeline.fixed_in,
            "broken_in_one_of": timeline.broken_in_one_of,
            "fixed_in_one_of": timeline.fixed_in_one_of,
            "runs": self.runs,
            "timeline": [vars(release) for release in timeline.releases],
        }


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


def versions_between(a: Toolchain, b: Toolchain) -> list[str]:
    """Both ends included, oldest first whichever of them is A."""
    if a.profile.name != b.profile.name:
        raise UsageError(f"bisect needs two releases of one SDK, and {a.base} and {b.base} are not. Try explain.")
    for side in (a, b):
        if host := next((option for option in _FIXES_THE_RELEASE if option in side.options), None):
            raise UsageError(f"{side.base}: {host}= holds one release, so there is nothing to bisect. Leave it out.")
        if not side.version or not side.releases:
            raise UsageError(f"{side.base} has no list of releases to bisect. Give its profile `releases = [...]`.")
    known = list(dict.fromkeys([*b.releases, a.version, b.version]))
    numbers = {version: number for version in known if (number := parse_version(version))}
    if len(numbers) == len(known):
        known.sort(key=numbers.__getitem__)
    first, last = sorted((known.index(a.version), known.index(b.version)))
    return known[first : last + 1]


def bisect(
    checker: Checker,
    variants: Sequence[Variant],
    case: Case,
    *,
    scan: bool = False,
    on_run: Callable[[int, str], None] | None = None,
) -> Bisection:
    """Searches the first variant that regressed from A to B, else the first in which any release fails.

    Raises NothingFails if there is none. Each variant's sides are A and B.
    """
    versions = versions_between(*variants[0].sides)
    tester = _Tester(checker, case, on_run)

    def ends(variant: Variant) -> list[Release]:
        return [tester.run(variant, side.version) for side in variant.sides]

    regressed = next((variant for variant in variants if ends(variant)[0].good and ends(variant)[1].bad), None)
    for variant in [regressed] if regressed else sorted(variants, key=lambda v: not any(end.bad for end in ends(v))):
        timeline = search(versions, functools.partial(tester.run, variant), scan=scan)
        if timeline.first_bad:
            return Bisection(case.name, variant, timeline, tester.runs)
    raise NothingFails(_nothing_fails(variants[0].sides[1], case, timeline))


def _nothing_fails(b: Toolchain, case: Case, timeline: Timeline) -> str:
    releases = timeline.releases
    span = f"{b.profile.name}{' (emulated)' * b.emulated} from {releases[0].version} to {releases[-1].version}"
    skipped = [release for release in releases if release.skipped]
    if len(skipped) == len(releases):
        return f"no release of {span} can run {case.name}: {skipped[-1].reason}"
    but = f" ({len(skipped)} of {len(releases)} were skipped: {skipped[-1].reason})" if skipped else ""
    return f"no release of {span} fails {case.name}{but}, so there is nothing to bisect."


def toolchain_at(variant: Variant, version: str) -> Toolchain:
    """With B's options, so that only the release changes. Raises UsageError if it lacks one, unless it is A."""
    a, b = variant.sides
    try:
        return b if version == b.version else b.at_version(version)
    except UsageError:
        if version != a.version:
            raise
        return a


class _Tester:
    def __init__(self, checker: Checker, case: Case, on_run: Callable[[int, str], None] | None) -> None:
        self._checker, self._case, self._on_run = checker, case, on_run
        self._seen: dict[str, Release] = {}
        self.runs = 0

    def run(self, variant: Variant, version: str) -> Release:
        a, b = variant.sides
        try:
            toolchain = toolchain_at(variant, version)
        except UsageError as error:
            return Release(version, Status.BROKEN, str(error))
        if toolchain.name not in self._seen:
            if self._on_run:
                self._on_run(self.runs, version)
            self._seen[toolchain.name] = self._checked(toolchain, counts=version != a.version or version == b.version)
        return self._seen[toolchain.name]

    def _checked(self, toolchain: Toolchain, *, counts: bool) -> Release:
        try:
            checked = self._checker.check(toolchain, self._case, confirm=False)
        except SetupError as error:
            return Release(toolchain.version, Status.BROKEN, str(error))
        self.runs += checked.runs * counts
        if checked.status.faulty and not checked.outcome.fresh:
            checked = self._checker.check(toolchain, self._case)
            self.runs += checked.runs * counts
        return Release(toolchain.version, checked.status, checked.verdict.reason)
