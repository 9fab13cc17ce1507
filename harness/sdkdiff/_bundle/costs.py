"""A bundle for a case that B runs rightly, but at a higher cost than A."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from sdkdiff._bundle.anonymise import anonymised, new_names
from sdkdiff._bundle.consent import Consent, require_consent_for_values
from sdkdiff._bundle.contents import Contents, contents_of
from sdkdiff._bundle.disclosure import with_new_names
from sdkdiff._bundle.findings import Findings
from sdkdiff._bundle.manifest import Workaround
from sdkdiff._bundle.packing import write_bundle
from sdkdiff._bundle.reproducer import Reproducer
from sdkdiff._bundle.stand_ins import with_stand_ins
from sdkdiff._cases.archive import load_archive
from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.costs.oracle import CostOracle
from sdkdiff._check.observation import observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._diagnose.bisect import versions_between
from sdkdiff._diagnose.costs.bisect import bisect_cost
from sdkdiff._diagnose.costs.explain import CostExplanation, explain_cost
from sdkdiff._reduce.folder import with_expected
from sdkdiff._reduce.privacy import data_tensors, private_values
from sdkdiff._reduce.target import Target
from sdkdiff._reduce.values import with_made_up_values


def make_cost_bundle(
    checker: Checker, oracle: CostOracle, consent: Consent, path: Path, *, most_runs: int, search_releases: bool
) -> Contents:
    """With `most_runs` of 0 it packs the whole case. Raises UsageError if that takes more than `consent` allows."""
    found = explain_cost(oracle, most_runs, {})
    parts = [*filter(None, [found.location.subgraph]), oracle.case]
    part, reproducer = _first_that_shows(oracle, parts, consent, made_up=bool(most_runs))
    target = Target(Oracle(checker, observe(checker, oracle.a, oracle.b, oracle.case)), oracle.variant.name)
    findings = _findings(oracle, found, reproducer, search_releases)
    contents = contents_of(checker, target, reproducer, findings, consent, reduced=part is not oracle.case)

    def verify(written: Path) -> None:
        assert reproducer.a
        if not oracle.observed(load_archive(written), reproducer.a.toolchain, reproducer.b.toolchain):
            raise UsageError("read back from the bundle, the case was not clearly dearer on B, so none was written.")

    write_bundle(contents.files, path, verify)
    return contents


def _first_that_shows(
    oracle: CostOracle, parts: list[Case], consent: Consent, *, made_up: bool
) -> tuple[Case, Reproducer]:
    old_names = new_names(oracle.case.model)
    for part, case, private in _candidates(parts, made_up=made_up):
        names = new_names(case.model)
        a, b = (with_new_names(side, names, old_names) for side in (oracle.a, oracle.b))
        try:
            seen = oracle.observed(anonymised(with_expected(case, oracle.reference), names), a, b)
        except CaseError:
            continue
        if seen:
            require_consent_for_values(private, "", consent)
            return part, Reproducer(seen, names, has_real_values=bool(private))
    raise UsageError(
        f"B's {oracle.figure.cost} is not clearly worse once the names are replaced, so no bundle was made."
    )


def _candidates(parts: list[Case], *, made_up: bool) -> Iterator[tuple[Case, Case, list[str]]]:
    """Each part with made-up values and then with real ones, and what is left in it of the user's."""
    parts_alone = [dataclasses.replace(part, expected=(), source_model=None) for part in parts]
    for part, alone in zip(parts, parts_alone, strict=True) if made_up else ():
        one_sample = dataclasses.replace(alone, inputs=alone.inputs[:1], calibration=())
        case, _ = with_stand_ins(with_made_up_values(one_sample), lambda candidate: True)
        yield part, case, [f"the encoding of {name}" for name in case.encodings]
    for part, alone in zip(parts, parts_alone, strict=True):
        yield part, alone, private_values(alone, data_tensors(alone))


def _findings(oracle: CostOracle, found: CostExplanation, reproducer: Reproducer, search_releases: bool) -> Findings:
    nodes = tuple(reproducer.names[node] for node, _ in found.nodes if node in reproducer.names)
    passes = f"; without {' and '.join(found.passes)} the two are level" * bool(found.passes)
    findings = Findings("", nodes, (found.location.cause * bool(nodes) + passes).removeprefix("; "))
    if (workaround := found.workaround) and not oracle.observed(reproducer.case, oracle.a, workaround.toolchain):
        findings = dataclasses.replace(
            findings, workaround=Workaround(options=dict(workaround.options), cures_original=True)
        )
    try:
        if len(versions_between(oracle.a, oracle.b)) <= 2 or search_releases:
            timeline = bisect_cost(oracle, scan=False, on_run=lambda runs, version: None).timeline
            return dataclasses.replace(findings, last_good=timeline.last_good, first_bad=timeline.first_bad)
    except UsageError:
        if search_releases:
            raise
    return findings
