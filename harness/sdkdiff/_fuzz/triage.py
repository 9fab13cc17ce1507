"""From a model that looks wrong to a finding, one for each cause, at the least cost when that is known already."""

import dataclasses
import itertools
import re
import textwrap
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.signature import Signature
from sdkdiff._core.errors import CaseError
from sdkdiff._core.status import Status
from sdkdiff._diagnose.explain import QUICK, explain_failure
from sdkdiff._diagnose.explanation import Explanation, NothingFails
from sdkdiff._diagnose.trials import Knob
from sdkdiff._fuzz.cause import FaultCause, Footprint, blames_operators, quantisers_alone
from sdkdiff._fuzz.trial import ModelResult, Suspect, confirm
from sdkdiff._reduce.reduce import NothingToReduce, reduce_case
from sdkdiff._toolchains.toolchain import Toolchain

_LONGEST_NAME = 72
_MOST_OTHER_FORMS = 8
_MOST_SKIPPED = 0.9
_LEAST_VARIANT_WEIGHT = 0.05
_MOST_WORKAROUNDS_TRIED = 3


@dataclass(eq=False)
class FuzzFinding:
    name: str
    cause: FaultCause
    suspect: Suspect
    """The smallest case so far."""
    explanation: Explanation | None
    first_model: int
    reduced: bool = False
    models: int = 1
    """How many of the generated models showed it."""
    other_forms: list[tuple[Suspect, Explanation | None]] = field(default_factory=list)
    """Unreduced models that show it in other operators or in another way. One pass can hold several bugs."""


@dataclass(eq=False)
class Sighting:
    """One form in which a cause was explained."""

    finding: FuzzFinding
    variant: str
    footprint: Footprint
    signature: Signature
    facts: frozenset[str]
    workaround: Toolchain | None
    """Only one that names no node, and so suits any model."""
    tried: int = 1
    failed: int = 1

    @classmethod
    def of(cls, finding: FuzzFinding, suspect: Suspect, explanation: Explanation | None) -> "Sighting":
        footprint = Footprint.of(suspect.case.onnx, explanation.nodes if explanation else ())
        trial = explanation.best_trial if explanation else None
        workaround = trial.toolchain if trial and trial.knob not in (Knob.DENY_NODES, Knob.WIDEN) else None
        facts = frozenset(explanation.facts if explanation else ())
        if facts or (workaround and explanation and explanation.border):
            footprint = Footprint(frozenset(), frozenset())  # A fault on a border needs no operator in particular.
        return cls(finding, suspect.variant.name, footprint, suspect.seen.signature, facts, workaround)

    def fits(self, suspect: Suspect, signature: Signature) -> bool:
        return self.facts.issubset(suspect.failed.outcome.facts) and self.signature.matches(signature)

    def resembles(self, other: "Sighting") -> bool:
        """An error's message tells one bug from another. Without one, only the operators can."""
        mine, theirs = self.footprint.operators, other.footprint.operators
        alike = bool(self.signature.words) or mine <= theirs or theirs <= mine
        return alike and self.signature.matches(other.signature)


class FindingLedger:
    """The findings, and what they teach about the models still to be tried. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._findings: list[FuzzFinding] = []
        self._sightings: list[Sighting] = []
        self._tried: Counter[str] = Counter()
        self._repeats: Counter[str] = Counter()

    def findings(self) -> list[FuzzFinding]:
        with self._lock:
            return list(self._findings)

    def knows(self, cause: FaultCause) -> bool:
        return any(cause.overlaps(finding.cause) for finding in self.findings())

    def has_seen_the_like(self, suspect: Suspect) -> bool:
        """Whether any finding fails in the same way."""
        signature = suspect.seen.signature
        with self._lock:
            return any(seen.fits(suspect, signature) for seen in self._sightings)

    def record(
        self, cause: FaultCause, suspect: Suspect, explanation: Explanation | None, model: int
    ) -> tuple[FuzzFinding, bool]:
        """The finding for this cause, and whether it is new."""
        with self._lock:
            if finding := next((known for known in self._findings if cause.overlaps(known.cause)), None):
                finding.models += 1
                self._repeats[suspect.variant.name] += 1
                return finding, False
            self._findings.append(FuzzFinding(self._free_name(cause.text), cause, suspect, explanation, model))
            return self._findings[-1], True

    def learn(self, finding: FuzzFinding, suspect: Suspect, explanation: Explanation | None) -> None:
        sighting = Sighting.of(finding, suspect, explanation)
        with self._lock:
            known = [seen for seen in self._sightings if seen.finding is finding]
            self._sightings.append(sighting)
            if known and len(finding.other_forms) < _MOST_OTHER_FORMS and not any(map(sighting.resembles, known)):
                finding.other_forms.append((suspect, explanation))

    def sightings_in(self, variant: str, footprint: Footprint) -> list[Sighting]:
        """The known forms that a model holds, the most telling first."""
        with self._lock:
            held = [seen for seen in self._sightings if seen.variant == variant and seen.footprint.within(footprint)]
        return sorted(held, key=lambda seen: -len(seen.footprint.edges))

    def count_try(self, variant: str, held: list[Sighting]) -> None:
        with self._lock:
            self._tried[variant] += 1
            for sighting in held:
                sighting.tried += 1

    def count_repeat(self, sighting: Sighting) -> None:
        with self._lock:
            sighting.failed += 1
            sighting.finding.models += 1
            self._repeats[sighting.variant] += 1

    def variant_weight(self, variant: str) -> float:
        """Low for a variant in which most models show a cause that is known."""
        return max(1 - 2 * self._repeats[variant] / (self._tried[variant] + 5), _LEAST_VARIANT_WEIGHT)

    def _free_name(self, cause: str) -> str:
        words = " ".join(re.findall(r"[a-z0-9]+", cause.lower()))
        stem = textwrap.shorten(words, _LONGEST_NAME, placeholder="").replace(" ", "-") or "finding"
        taken = {finding.name for finding in self._findings}
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in taken)


def share_to_skip(held: list[Sighting]) -> float:
    """Models that hold a known form are skipped the more, the more often that form has failed; never all of them."""
    rates = (2 * (seen.failed - 1) / (seen.tried + 1) for seen in held if seen.footprint.operators)
    return min(max(rates, default=0), _MOST_SKIPPED)


class Triage:
    """Safe to share between threads."""

    def __init__(
        self,
        checker: Checker,
        ledger: FindingLedger,
        seconds_left: Callable[[], float],
        on_finding: Callable[[FuzzFinding], None],
    ) -> None:
        self._checker = checker
        self._ledger = ledger
        self._seconds_left = seconds_left
        self._on_finding = on_finding
        self.open: dict[int, tuple[Suspect, Explanation | None]] = {}
        """By model number, the confirmed faults still being worked on, so that stopping loses none."""

    def consider(self, suspect: Suspect, held: list[Sighting], model: int) -> ModelResult:
        """`held` are the known forms that its model holds."""
        if sighting := self._recognise(suspect, held):
            self._ledger.count_repeat(sighting)
            return ModelResult.FAULT
        confirmed = confirm(self._checker, suspect.variant, suspect.case)
        if not confirmed:
            return ModelResult.UNCONFIRMED
        self.open[model] = confirmed, None
        self._investigate(confirmed, model)
        del self.open[model]
        return ModelResult.FAULT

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
        if not self._ledger.knows(FaultCause.of(found, first)) and (reduced := self._reduce(found)):
            # A large model can hide what the reduced one makes plain, so the reduced one names the cause.
            smallest, explanation = reduced, self._explain(reduced)
        finding, new = self._ledger.record(FaultCause.of(smallest, explanation), smallest, explanation, model)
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
