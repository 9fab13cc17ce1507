"""From a failure to a zip file that was seen to show it."""

from pathlib import Path

from sdkdiff._bundle.consent import Consent
from sdkdiff._bundle.contents import Contents, contents_of
from sdkdiff._bundle.findings import diagnose
from sdkdiff._bundle.packing import read_manifest, write_bundle
from sdkdiff._bundle.replay import shows_fault
from sdkdiff._bundle.reproducer import make_reproducer
from sdkdiff._cases.archive import load_archive
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import observe
from sdkdiff._core.errors import UsageError
from sdkdiff._reduce.reduce import Reduction
from sdkdiff._reduce.target import Target
from sdkdiff._verdict.verdict import Policy


def make_bundle(
    checker: Checker,
    target: Target,
    reduction: Reduction,
    consent: Consent,
    path: Path,
    *,
    search_releases: bool = False,
) -> Contents:
    """Raises UsageError, and writes nothing, if the fault needs more of the user's than `consent` allows."""
    reproducer = make_reproducer(checker, target.oracle, reduction, consent)
    findings = diagnose(checker, target.oracle, reproducer, search_releases=search_releases)
    contents = contents_of(checker, target, reproducer, findings, consent, reduced=reduction.case is not target.case)

    def verify(written: Path) -> None:
        """As a replay would: from the file alone, and with none of this run's flags."""
        case, manifest = load_archive(written), read_manifest(written)
        if manifest.verified:
            a = reproducer.a.toolchain if manifest.worse and reproducer.a else None
            seen = observe(checker.with_policy(Policy()), a, reproducer.b.toolchain, case, confirm=False)
            if not shows_fault(manifest, seen):
                raise UsageError(f"read back from the bundle, the case gave {seen.headline}, so none was written.")

    write_bundle(contents.files, path, verify)
    return contents
