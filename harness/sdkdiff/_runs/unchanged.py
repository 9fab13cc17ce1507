"""Remembering that a case passed everywhere, so that while nothing changes it need not even be read."""

import dataclasses
import functools
from collections.abc import Mapping
from importlib.metadata import version

from sdkdiff._cases.case import CaseRef
from sdkdiff._check.checker import Checker
from sdkdiff._core.digest import code_digest, digest
from sdkdiff._runs.folder import case_from_json, case_to_json
from sdkdiff._runs.plan import Plan
from sdkdiff._runs.records import CaseRecord
from sdkdiff._verdict import workers


class PastPass:
    """The cache's entry for one case under one plan."""

    def __init__(self, checker: Checker, plan: Plan, ref: CaseRef, strict: bool) -> None:
        self._cache = checker.cache
        self._outcomes = checker.outcomes
        self._ref = ref
        rules = _rules(checker, plan) if ref.fingerprint else None
        self._content = ref.fingerprint() if rules and ref.fingerprint else None
        self._key = self._content and digest(f"passed {rules} {self._content.digest} {strict}")

    def recall(self, position: int) -> tuple[CaseRecord, dict[int, str]] | None:
        """The record, and the version that each side's SDK reported."""
        stored = self._cache.get(self._key) if self._key else None
        if stored is None:
            return None
        record = dataclasses.replace(case_from_json(stored["record"]), position=position, argument=self._ref.argument)
        if any(self._outcomes.distrusted(run.cache_key) for run in record.runs):
            return None
        return record, dict(stored["versions"])

    def remember(self, record: CaseRecord, versions: Mapping[int, str]) -> None:
        if not (self._key and all(run.cache_key and not (run.faults or run.verdict.lost) for run in record.runs)):
            return
        if self._content and self._content.still_holds():  # Or else its files changed while it ran.
            runs = tuple(dataclasses.replace(run, cached=True) for run in record.runs)
            text = case_to_json(dataclasses.replace(record, runs=runs))
            self._cache.put(self._key, {"record": text, "versions": list(versions.items())})


def _rules(checker: Checker, plan: Plan) -> str | None:
    """All that decides a record besides the case. None if that cannot be known."""
    settings, policy = checker.settings, checker.settings.policy
    if not checker.cache.enabled or settings.repeat > 1:
        return None
    toolchains = [*(slot.swept for slot in plan.slots), *filter(None, [policy.reference])]
    identities = [checker.runner.identity(toolchain) for toolchain in toolchains]
    slots = [(slot.variant, slot.side, plan.sides[slot.side].group) for slot in plan.slots]
    rules = (identities, slots, policy.exact, sorted(policy.tolerances.items()), settings.timeout, _own_code())
    return repr(rules) if all(identities) else None


@functools.cache
def _own_code() -> str:
    return digest(workers.identity(), version("numpy"), code_digest("_cases", "_check", "_core", "_runs"))
