"""From a failure to a zip file that was seen to show it."""

from pathlib import Path

from sdkdiff._bundle.consent import Consent
from sdkdiff._bundle.contents import Contents, contents_of
from sdkdiff._bundle.findings import diagnose
from sdkdiff._bundle.packing import read_manifest, write_bundle
from sdkdiff._bundle.specimen import make_specimen
from sdkdiff._cases.archive import load_archive
from sdkdiff._check.checker import Checker
from sdkdiff._check.signature import Signature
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
    specimen = make_specimen(checker, target, reduction, consent)
    findings = diagnose(checker, target, specimen, search_releases=search_releases)
    reduced = reduction.case is not target.case
    contents = contents_of(checker, target, specimen, findings, consent, reduced=reduced)

    def verify(written: Path) -> None:
        """As a replay would: from the file alone, and with none of this run's flags."""
        case = load_archive(written)
        if read_manifest(written).verified:
            checked = checker.with_policy(Policy()).check(specimen.b.toolchain, case, confirm=False)
            if not Signature.of(specimen.case, specimen.b).matches(Signature.of(case, checked)):
                raise UsageError(f"read back from the bundle, the case gave {checked.status}, so none was written.")

    write_bundle(contents.files, path, verify)
    return contents
