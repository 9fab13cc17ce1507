"""The findings of a campaign, one for each cause, and what they teach about the models still to be tried."""

import itertools
import re
import textwrap
import threading
from collections import Counter
from dataclasses import dataclass, field

from sdkdiff._check.signature import Signature
from sdkdiff._diagnose.explanation import Explanation
from sdkdiff._diagnose.trials import Knob
from sdkdiff._fuzz.cause import Cause
from sdkdiff._fuzz.footprint import Footprint
from sdkdiff._fuzz.trial import Suspect
from sdkdiff._toolchains.toolchain import Toolchain

_LONGEST_NAME = 72
_MOST_OTHER_FORMS = 8
_MOST_SKIPPED = 0.9
_LEAST_VARIANT_WEIGHT = 0.05


@dataclass(eq=False)
class Finding:
    name: str
    cause: Cause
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

    finding: Finding
    variant: str
    footprint: Footprint
    signature: Signature
    facts: frozenset[str]
    workaround: Toolchain | None
    """Only one that names no node, and so suits any model."""
    tried: int = 1
    failed: int = 1

    @classmethod
    def of(cls, finding: Finding, suspect: Suspect, explanation: Explanation | None) -> "Sighting":
        footprint = Footprint.of(suspect.case.model, explanation.nodes if explanation else ())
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


class Ledger:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._findings: list[Finding] = []
        self._sightings: list[Sighting] = []
        self._tried: Counter[str] = Counter()
        self._repeats: Counter[str] = Counter()

    def findings(self) -> list[Finding]:
        with self._lock:
            return list(self._findings)

    def knows(self, cause: Cause) -> bool:
        return any(cause.overlaps(finding.cause) for finding in self.findings())

    def has_seen_the_like(self, suspect: Suspect) -> bool:
        """Whether any finding fails in the same way."""
        signature = suspect.seen.signature
        with self._lock:
            return any(seen.fits(suspect, signature) for seen in self._sightings)

    def record(
        self, cause: Cause, suspect: Suspect, explanation: Explanation | None, model: int
    ) -> tuple[Finding, bool]:
        """The finding for this cause, and whether it is new."""
        with self._lock:
            if finding := next((known for known in self._findings if cause.overlaps(known.cause)), None):
                finding.models += 1
                self._repeats[suspect.variant.name] += 1
                return finding, False
            self._findings.append(Finding(self._free_name(cause.text), cause, suspect, explanation, model))
            return self._findings[-1], True

    def learn(self, finding: Finding, suspect: Suspect, explanation: Explanation | None) -> None:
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
