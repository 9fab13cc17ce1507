"""Which release of an SDK broke a case, and which fixed it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import Observation, looked_into, observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.signature import Signature
from sdkdiff._core.errors import SetupError, UsageError
from sdkdiff._core.status import Status
from sdkdiff._diagnose.explanation import NothingFails
from sdkdiff._diagnose.timeline import Mark, Release, Timeline, search
from sdkdiff._toolchains.catalogue import parse_version
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import Toolchain

BISECT_FORMAT = 1
_FIXES_THE_RELEASE = ("python", "image")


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
    on_run: Callable[[int, str], None] | None = None,
) -> Bisection:
    """Searches the first variant that regressed from A to B, else the first in which any release fails.

    Raises NothingFails if there is none. Each variant's sides are A and B.
    """
    versions = versions_between(*variants[0].sides)
    testers: list[_Tester] = []

    def count(version: str) -> None:
        if on_run:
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
        return self.run(self._b).bad and self._oracle is not None and self._oracle.seen.regressed

    def fails_at_an_end(self) -> bool:
        return self.run(self._b).bad or self.run(self._a).bad

    def run(self, version: str) -> Release:
        if version not in self._seen:
            self._on_run(version)
            try:
                self._seen[version] = self._marked(version, toolchain_at(self.variant, version))
            except (SetupError, UsageError) as error:
                self._seen[version] = Release(version, Status.BROKEN, str(error), Mark.SKIPPED)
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
        reason = f"fails in another way: {answer.b.status}: " * answer.b.status.faulty + answer.reason
        return Release(version, answer.b.status, reason, Mark.SKIPPED)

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
        self.runs += checked.runs * (version != self._a or version == self._b)
