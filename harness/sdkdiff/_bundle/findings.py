"""What is known about the fault in a reproducer, for its report."""

from collections.abc import Mapping
from dataclasses import dataclass

from sdkdiff._bundle.packing import Workaround
from sdkdiff._bundle.reproducer import Reproducer
from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._diagnose.bisect import bisect, bisect_cost, versions_between
from sdkdiff._diagnose.costs import CostExplanation
from sdkdiff._diagnose.explain import QUICK, explain_failure
from sdkdiff._diagnose.patterns import pattern_of
from sdkdiff._diagnose.trials import Trial, with_items
from sdkdiff._toolchains.recorded import is_recorded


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
    oracle = Oracle(checker, seen)
    found = explain_failure(oracle, QUICK)
    workaround = _checked_on_the_original(original, found.best_trial, names) if found.best_trial else None
    return Findings(found.pattern, found.nodes, found.cause, workaround, *_boundary(checker, oracle, search_releases))


def cost_findings(found: CostExplanation, reproducer: Reproducer, *, search_releases: bool) -> Findings:
    """`found` is about the user's own case."""
    original, workaround = found.oracle, None
    nodes = tuple(reproducer.names[node] for node, _ in found.nodes if node in reproducer.names)
    causes = [found.location.cause] if nodes else []
    if found.passes:
        causes.append(f"without {' and '.join(found.passes)} the two are level")
    if found.workaround and not original.ask(reproducer.case, b=found.workaround.toolchain).shows:
        workaround = Workaround(options=dict(found.workaround.options), cures_original=True)
    return Findings("", nodes, "; ".join(causes), workaround, *_boundary(original.checker, original, search_releases))


def _checked_on_the_original(original: Oracle, trial: Trial, names: Mapping[str, str]) -> Workaround:
    """What mends one node cut out may leave thirty more in the real model, or meet another fault there."""
    own = {public: name for name, public in names.items()}
    changes = {
        key: with_items(original.b, key, (own.get(item, item) for item in value)) if isinstance(value, tuple) else value
        for key, value in trial.changes.items()
    }
    answer = original.ask(b=original.b.with_options(changes), confirm=True, layerwise=True)
    return Workaround(options=trial.vendor_options, cures_original=answer.gone)


def _boundary(checker: Checker, oracle: Oracle, search_releases: bool) -> tuple[str | None, str | None]:
    """The last good and the first bad release. Unasked, they are looked for only where that installs nothing."""
    if not oracle.seen.regressed:
        return None, None
    a, b = oracle.variant.sides
    try:
        if len(versions_between(a, b)) <= 2 or b.emulated or search_releases:
            found = bisect_cost(oracle) if oracle.seen.costs.worse else bisect(checker, [oracle.variant], oracle.case)
            return found.timeline.last_good, found.timeline.first_bad
    except UsageError:
        if search_releases:
            raise
    return None, None
