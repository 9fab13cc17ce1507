"""From a model that looks wrong to a finding, at the least cost when its cause is known already."""

import dataclasses
from collections.abc import Callable

from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._core.status import Status
from sdkdiff._diagnose.explain import QUICK, explain_failure
from sdkdiff._diagnose.explanation import Explanation, NothingFails
from sdkdiff._fuzz.bystanders import quantisers_alone
from sdkdiff._fuzz.cause import Cause, blames_operators
from sdkdiff._fuzz.ledger import Finding, Ledger, Sighting
from sdkdiff._fuzz.trial import Result, Suspect, confirm
from sdkdiff._reduce.reduce import NothingToReduce, reduce_case

_MOST_WORKAROUNDS_TRIED = 3


class Triage:
    """Safe to share between threads."""

    def __init__(
        self, checker: Checker, ledger: Ledger, seconds_left: Callable[[], float], on_finding: Callable[[Finding], None]
    ) -> None:
        self._checker = checker
        self._ledger = ledger
        self._seconds_left = seconds_left
        self._on_finding = on_finding
        self.open: dict[int, tuple[Suspect, Explanation | None]] = {}
        """By model number, the confirmed faults still being worked on, so that stopping loses none."""

    def consider(self, suspect: Suspect, held: list[Sighting], model: int) -> Result:
        """`held` are the known forms that its model holds."""
        if sighting := self._recognise(suspect, held):
            self._ledger.count_repeat(sighting)
            return Result.FAULT
        confirmed = confirm(self._checker, suspect.variant, suspect.case)
        if not confirmed:
            return Result.UNCONFIRMED
        self.open[model] = confirmed, None
        self._investigate(confirmed, model)
        del self.open[model]
        return Result.FAULT

    def _recognise(self, suspect: Suspect, held: list[Sighting]) -> Sighting | None:
        """The same nodes, the same kind of failure, and the same workaround if there is one."""
        signature = suspect.seen.signature
        alike = {
            seen.workaround and seen.workaround.name: seen for seen in reversed(held) if seen.fits(suspect, signature)
        }
        for seen in sorted(alike.values(), key=lambda seen: seen.workaround is None)[:_MOST_WORKAROUNDS_TRIED]:
            if not seen.workaround or Oracle(self._checker, suspect.seen).ask(b=seen.workaround).gone:
                return seen
        return None

    def _investigate(self, found: Suspect, model: int) -> None:
        first = self._explain(found)
        if first and blames_operators(first) and (alone := quantisers_alone(self._checker, found)):
            found, first = alone, self._explain(alone)
        self.open[model] = found, first
        smallest, explanation = found, first
        if not self._ledger.knows(Cause.of(found, first)) and (reduced := self._reduce(found)):
            # A large model can hide what the reduced one makes plain, so the reduced one names the cause.
            smallest, explanation = reduced, self._explain(reduced)
        finding, new = self._ledger.record(Cause.of(smallest, explanation), smallest, explanation, model)
        self._ledger.learn(finding, smallest, explanation)
        if new:
            finding.reduced = smallest is not found
            self._on_finding(finding)

    def _explain(self, suspect: Suspect) -> Explanation | None:
        try:
            return explain_failure(Oracle(self._checker, suspect.seen), QUICK)
        except (NothingFails, CaseError):
            return None

    def _reduce(self, found: Suspect) -> Suspect | None:
        if found.failed.status is Status.FLAKY:
            return None
        try:
            reduction = reduce_case(Oracle(self._checker, found.seen), seconds=self._seconds_left())
        except (NothingToReduce, CaseError):
            return None
        # A copy, so that a case that was as small as can be still counts as reduced.
        return confirm(self._checker, found.variant, dataclasses.replace(reduction.case))
