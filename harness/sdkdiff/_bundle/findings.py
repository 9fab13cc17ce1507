"""What is known about the fault in a reproducer, for its report."""

from collections.abc import Mapping
from dataclasses import dataclass

from sdkdiff._bundle.manifest import Workaround
from sdkdiff._bundle.reproducer import Reproducer
from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._diagnose.bisect import bisect, versions_between
from sdkdiff._diagnose.explain import QUICK, explain_failure
from sdkdiff._diagnose.patterns import pattern_of
from sdkdiff._diagnose.trials import Trial
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.sweeps import Variant


@dataclass(frozen=True)
class Findings:
    pattern: str
    nodes: tuple[str, ...] = ()
    cause: str = ""
    workaround: Workaround | None = None
    last_good: str | None = None
    first_bad: str | None = None


def diagnose(checker: Checker, original: Oracle, reproducer: Reproducer, *, search_releases: bool) -> Findings:
    """`original` is about the user's own case."""
    seen, names = reproducer.seen, reproducer.names
    if is_recorded(seen.b.toolchain):
        # A board's layer dumps go by the user's own names.
        nodes = tuple(names[node] for node in explain_failure(original, QUICK).nodes if node in names)
        return Findings("" if seen.worse else pattern_of(checker.reference, seen.case, seen.b).text, nodes)
    found = explain_failure(Oracle(checker, seen), QUICK)
    workaround = _checked_on_the_original(original, found.best_trial, names) if found.best_trial else None
    return Findings(
        found.pattern, found.nodes, found.cause, workaround, *_boundary(checker, reproducer, search_releases)
    )


def _checked_on_the_original(original: Oracle, trial: Trial, names: Mapping[str, str]) -> Workaround:
    """What mends one node cut out may leave thirty more in the real model, or meet another fault there."""
    own = {public: name for name, public in names.items()}
    changes = {}
    for key, value in trial.changes.items():
        if isinstance(value, tuple):
            already = original.b.options.get(key)
            listed = (*(already if isinstance(already, tuple) else ()), *(own.get(item, item) for item in value))
            value = tuple(dict.fromkeys(listed))
        changes[key] = value
    answer = original.ask(b=original.b.with_options(changes), confirm=True, layerwise=True)
    return Workaround(options=trial.vendor_options, cures_original=answer.gone)


def _boundary(checker: Checker, reproducer: Reproducer, search_releases: bool) -> tuple[str | None, str | None]:
    """The last good and the first bad release. Unasked, they are looked for only where that installs nothing."""
    if reproducer.a is None or not reproducer.seen.regressed:
        return None, None
    a, b = reproducer.a.toolchain, reproducer.b.toolchain
    try:
        if len(versions_between(a, b)) <= 2 or b.emulated or search_releases:
            timeline = bisect(checker, [Variant({}, (a, b))], reproducer.case).timeline
            return timeline.last_good, timeline.first_bad
    except UsageError:
        if search_releases:
            raise
    return None, None
