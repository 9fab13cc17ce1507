"""Which release of an SDK broke a case or made it dearer, and which fixed it. Some releases cannot be judged."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.records import Standing
from sdkdiff._check.observation import Observation, looked_into, observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.signature import Signature
from sdkdiff._core.errors import SetupError, UsageError
from sdkdiff._core.status import Status
from sdkdiff._diagnose.explanation import NothingFails
from sdkdiff._toolchains.catalogue import parse_version
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import Toolchain

BISECT_FORMAT = 1
_FIXES_THE_RELEASE = ("python", "image")

OnRelease = Callable[[int, str], None]
"""Takes the runs so far, and the version that is next."""


class Mark(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"
    """It could not be installed, lacks an option, refuses the case, or fails in another way."""


_MARKS_OF_COSTS = {Standing.WITHIN: Mark.GOOD, Standing.WORSE: Mark.BAD, Standing.UNRESOLVED: Mark.SKIPPED}


@dataclass(frozen=True)
class Release:
    version: str
    status: Status | None = None
    """None if it was not run."""
    reason: str = ""
    mark: Mark | None = None
    """Whether it has the failure that is looked for."""


@dataclass(frozen=True)
class Timeline:
    """Every release in the range, oldest first."""

    releases: tuple[Release, ...]

    @property
    def first_bad(self) -> str | None:
        return _first(Mark.BAD, self.releases)

    @property
    def last_good(self) -> str | None:
        return _first(Mark.GOOD, self._before[::-1])

    @property
    def fixed_in(self) -> str | None:
        return _first(Mark.GOOD, self.releases[len(self._before) :])

    @property
    def broken_in_one_of(self) -> list[str]:
        """More than `first_bad` when the releases just before it had to be skipped."""
        return self._skipped_before(self.first_bad) if self.last_good else []

    @property
    def fixed_in_one_of(self) -> list[str]:
        return self._skipped_before(self.fixed_in)

    @property
    def _before(self) -> tuple[Release, ...]:
        return tuple(itertools.takewhile(lambda release: release.mark is not Mark.BAD, self.releases))

    def _skipped_before(self, version: str | None) -> list[str]:
        stretch: list[str] = []
        for release in self.releases:
            if release.version == version:
                return [*stretch, release.version]
            stretch = [*stretch, release.version] if release.mark is Mark.SKIPPED else []
        return []


def _first(mark: Mark, releases: Sequence[Release]) -> str | None:
    return next((release.version for release in releases if release.mark is mark), None)


def search(versions: Sequence[str], run: Callable[[str], Release], *, scan: bool = False) -> Timeline:
    """Halves the range if its ends differ. If they agree, or with `scan`, it runs every release."""
    seen: dict[int, Release] = {}

    def first_answer(positions: Sequence[int]) -> int | None:
        for position in positions:
            if position not in seen:
                seen[position] = run(versions[position])
            if seen[position].mark is not Mark.SKIPPED:
                return position
        return None

    everything = range(len(versions))
    low, high = first_answer(everything), first_answer(everything[::-1])
    if scan or low is None or high is None or seen[low].mark is seen[high].mark:
        seen = {position: seen.get(position) or run(versions[position]) for position in everything}
    else:
        while middle := first_answer(_from_the_middle(low, high)):
            low, high = (middle, high) if seen[middle].mark is seen[low].mark else (low, middle)
    return Timeline(tuple(seen.get(position) or Release(versions[position]) for position in everything))


def _from_the_middle(low: int, high: int) -> list[int]:
    return sorted(range(low + 1, high), key=lambda position: abs(2 * position - low - high))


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
    on_run: OnRelease = lambda runs, version: None,
) -> Bisection:
    """Searches the first variant that regressed from A to B, else the first in which any release fails.

    Raises NothingFails if there is none. Each variant's sides are A and B.
    """
    versions = versions_between(*variants[0].sides)
    testers: list[_Tester] = []

    def count(version: str) -> None:
        on_run(sum(tester.runs for tester in testers), version)

    for variant in variants:
        testers.append(_Tester(checker, variant, case, count))
        if testers[-1].regressed():
            break
    for tester in sorted(testers, key=lambda tester: (not tester.regressed(), not tester.fails_at_an_end())):
        timeline = search(versions, tester.run, scan=scan)
        if timeline.first_bad:
            return Bisection(case.name, tester.variant, timeline, sum(tester.runs for tester in testers))
    raise NothingFails(_nothing_fails(variants[0].sides[1], case, timeline))


def bisect_cost(oracle: Oracle, *, scan: bool = False, on_run: OnRelease = lambda runs, version: None) -> Bisection:
    """Each release is measured side by side with A, so small rises add up."""
    a, b = oracle.variant.sides

    def marked(version: str, toolchain: Toolchain) -> Release:
        if toolchain.name == a.name:
            return Release(version, Status.PASS, mark=Mark.GOOD)
        found = oracle.seen.costs if toolchain.name == b.name else oracle.measure(b=toolchain)
        figure = found.figure(oracle.dearer.cost)
        if figure is None or found.failure:
            return Release(version, Status.BROKEN, found.failure or found.notes[-1], Mark.SKIPPED)
        return Release(version, Status.PASS, figure.text, _MARKS_OF_COSTS[figure.standing])

    def run(version: str) -> Release:
        on_run(oracle.runs, version)
        return _release(oracle.variant, version, marked)

    timeline = search(versions_between(a, b), run, scan=scan)
    return Bisection(oracle.case.name, oracle.variant, timeline, oracle.runs)


def _release(variant: Variant, version: str, marked: Callable[[str, Toolchain], Release]) -> Release:
    try:
        return marked(version, toolchain_at(variant, version))
    except UsageError as error:  # It cannot be installed, or lacks an option.
        return Release(version, Status.BROKEN, str(error), Mark.SKIPPED)


def _nothing_fails(b: Toolchain, case: Case, timeline: Timeline) -> str:
    releases = timeline.releases
    span = f"{sdk_label(b)} from {releases[0].version} to {releases[-1].version}"
    skipped = [release for release in releases if release.mark is Mark.SKIPPED]
    if len(skipped) == len(releases):
        return f"no release of {span} can run {case.name}: {skipped[-1].reason}"
    but = f" ({len(skipped)} of {len(releases)} were skipped: {skipped[-1].reason})" if skipped else ""
    return f"no release of {span} fails {case.name}{but}, so there is nothing to bisect."


def sdk_label(toolchain: Toolchain) -> str:
    """Without a release."""
    return f"{toolchain.profile.name} (emulated)" if toolchain.emulated else toolchain.profile.name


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
    """Runs each release of one variant once, and marks it by one failure.

    That is B's. If B has none it is A's, and if neither has one it is the first that a release between them shows.
    The oracle is made from it and never changes, so a second fault in the range cannot draw the search away.
    """

    def __init__(self, checker: Checker, variant: Variant, case: Case, on_run: Callable[[str], None]) -> None:
        self.variant, self.runs = variant, 0
        self._checker, self._case, self._on_run = checker, case, on_run
        self._a, self._b = (side.version for side in variant.sides)
        self._oracle: Oracle | None = None
        self._seen: dict[str, Release] = {}

    def regressed(self) -> bool:
        return self.run(self._b).mark is Mark.BAD and self._oracle is not None and self._oracle.seen.regressed

    def fails_at_an_end(self) -> bool:
        return any(self.run(end).mark is Mark.BAD for end in (self._b, self._a))

    def run(self, version: str) -> Release:
        if version not in self._seen:
            self._on_run(version)
            self._seen[version] = _release(self.variant, version, self._marked)
        return self._seen[version]

    def _marked(self, version: str, toolchain: Toolchain) -> Release:
        if not self._oracle:
            return self._before_any_failure(version, toolchain)
        layerwise = bool(self._oracle.failure.nodes)
        answer = self._oracle.ask(b=toolchain, layerwise=layerwise)
        self._count(version, answer.b)
        if answer.b.status.faulty and not answer.b.outcome.fresh:
            answer = self._oracle.ask(b=toolchain, layerwise=layerwise, confirm=True)
            self._count(version, answer.b)
        if answer.shows or answer.gone or self._fails_as_a_does(answer):
            return Release(version, answer.b.status, answer.reason, Mark.BAD if answer.shows else Mark.GOOD)
        way = f"fails in another way: {answer.b.status}: " if answer.b.status.faulty else ""
        return Release(version, answer.b.status, way + answer.reason, Mark.SKIPPED)

    def _before_any_failure(self, version: str, toolchain: Toolchain) -> Release:
        try:
            control = None if version == self._a else toolchain_at(self.variant, self._a)
            seen = looked_into(self._checker, observe(self._checker, control, toolchain, self._case))
        except SetupError:
            seen = observe(self._checker, None, toolchain, self._case)  # If it was not A's, this raises it again.
        self._count(version, seen.b)
        # A release between the ends may well refuse a model. Only from B is that a regression to look for.
        if seen.b.status.faulty or seen.worse or (seen.regressed and version == self._b):
            self._oracle = Oracle(self._checker, seen)
            return Release(version, seen.b.status, seen.reason, Mark.BAD)
        return Release(version, seen.b.status, seen.reason, Mark.GOOD if seen.b.status.passing else Mark.SKIPPED)

    def _fails_as_a_does(self, answer: Observation) -> bool:
        """Where A is at fault too and B more gravely, the releases that are like A are the good side."""
        failure = self._oracle and self._oracle.failure
        if not (failure and failure.regressed and failure.a and not failure.a.status.passing):
            return False
        return answer.has(Signature.of(self._case, failure.a))

    def _count(self, version: str, checked: Checked) -> None:
        if version != self._a or version == self._b:
            self.runs += checked.runs
