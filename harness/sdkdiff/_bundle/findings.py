"""What is known about the fault in a specimen, for its report."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sdkdiff._bundle.specimen import Specimen
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import UsageError
from sdkdiff._diagnose.bisect import bisect, versions_between
from sdkdiff._diagnose.explain import QUICK, explain, explain_failure
from sdkdiff._diagnose.patterns import pattern_of
from sdkdiff._reduce.target import Target
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.sweeps import Variant


@dataclass(frozen=True)
class Findings:
    pattern: str
    nodes: tuple[str, ...] = ()
    cause: str = ""
    workaround: Mapping[str, str] = field(default_factory=dict)
    """Options in the vendor's spelling, seen to cure the specimen."""
    last_good: str | None = None
    first_bad: str | None = None


def diagnose(checker: Checker, target: Target, specimen: Specimen, *, search_releases: bool) -> Findings:
    case, b = specimen.case, specimen.b
    pattern = pattern_of(checker.reference, case, b).text
    if is_recorded(b.toolchain):
        # A board's layer dumps go by the user's own names.
        found = explain_failure(target.oracle, QUICK)
        return Findings(pattern, tuple(specimen.names[node] for node in found.nodes if node in specimen.names))
    a = specimen.a.toolchain if specimen.a and not is_recorded(specimen.a.toolchain) else None
    found = explain(checker, a, b.toolchain, case, QUICK)
    workaround = found.best_trial.vendor_options if found.best_trial else {}
    versions = _boundary(checker, specimen, search_releases)
    return Findings(found.pattern, found.nodes, found.cause, workaround, *versions)


def _boundary(checker: Checker, specimen: Specimen, search_releases: bool) -> tuple[str | None, str | None]:
    """The last good and the first bad release. Unasked, they are looked for only where that installs nothing."""
    if specimen.a is None or not specimen.a.status.passing:
        return None, None
    a, b = specimen.a.toolchain, specimen.b.toolchain
    try:
        if len(versions_between(a, b)) <= 2 or b.emulated or search_releases:
            timeline = bisect(checker, [Variant({}, (a, b))], specimen.case).timeline
            return timeline.last_good, timeline.first_bad
    except UsageError:
        if search_releases:
            raise
    return None, None
