"""From a failure to a zip file that was seen to show it."""

from pathlib import Path

from sdkdiff._bundle.consent import Consent
from sdkdiff._bundle.contents import Contents, contents_of
from sdkdiff._bundle.findings import cost_findings, diagnose
from sdkdiff._bundle.packing import read_manifest, write_bundle
from sdkdiff._bundle.replay import replayed, shows_fault
from sdkdiff._bundle.reproducer import Reproducer, make_cost_reproducer, make_reproducer
from sdkdiff._cases.archive import load_archive
from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._diagnose.costs import explain_cost
from sdkdiff._reduce.reduce import Reduction
from sdkdiff._verdict.verdict import Policy


def make_bundle(
    checker: Checker,
    oracle: Oracle,
    reduction: Reduction,
    consent: Consent,
    path: Path,
    *,
    search_releases: bool = False,
) -> Contents:
    """Raises UsageError, and writes nothing, if the fault needs more of the user's than `consent` allows."""
    reproducer = make_reproducer(checker, oracle, reduction, consent)
    findings = diagnose(checker, oracle, reproducer, search_releases=search_releases)
    return _written(checker, reproducer, contents_of(checker, oracle, reproducer, findings, consent), path)


def make_cost_bundle(
    checker: Checker, oracle: Oracle, consent: Consent, path: Path, *, most_runs: int, search_releases: bool
) -> Contents:
    """As `make_bundle`, for a case that B runs rightly but at a higher cost. With `most_runs` of 0 it is kept whole."""
    found = explain_cost(oracle, most_runs, {})
    reproducer = make_cost_reproducer(oracle, found.location.subgraph, consent, made_up=bool(most_runs))
    findings = cost_findings(found, reproducer, search_releases=search_releases)
    return _written(checker, reproducer, contents_of(checker, oracle, reproducer, findings, consent), path)


def _written(checker: Checker, reproducer: Reproducer, contents: Contents, path: Path) -> Contents:
    def verify(written: Path) -> None:
        """As a replay would: from the file alone, and with none of this run's flags."""
        case, manifest = load_archive(written), read_manifest(written)
        if manifest.verified:
            a = reproducer.a.toolchain if manifest.worse and reproducer.a else None
            seen = replayed(checker.with_policy(Policy()), manifest, a, reproducer.b.toolchain, case, confirm=False)
            if not shows_fault(manifest, seen):
                how = "was not clearly dearer on B" if manifest.dearer else f"gave {seen.headline}"
                raise UsageError(f"read back from the bundle, the case {how}, so none was written.")

    write_bundle(contents.files, path, verify)
    return contents
