"""A campaign: threads that generate, try and triage models until the time is up."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._fuzz.cause import FaultCause, Footprint
from sdkdiff._fuzz.generate import Generator
from sdkdiff._fuzz.scope import Scope
from sdkdiff._fuzz.triage import FindingLedger, FuzzFinding, Sighting, Triage, share_to_skip
from sdkdiff._fuzz.trial import ModelResult, Suspect, screen
from sdkdiff._toolchains.pool import PoolClosed
from sdkdiff._toolchains.sweeps import Variant

GRACE_SECONDS = 5.0
"""How long the work in hand may go on after the time is up."""
_SECONDS_BETWEEN_UPDATES = 0.25


@dataclass(frozen=True)
class Limits:
    seconds: float
    models: int | None = None
    jobs: int = 1


class Campaign:
    def __init__(
        self,
        checker: Checker,
        variants: Sequence[Variant],
        scope: Scope,
        seed: int,
        limits: Limits,
        on_finding: Callable[[FuzzFinding], None] = lambda finding: None,
    ) -> None:
        """`on_finding` is called from the campaign's threads."""
        self.variants, self.scope, self.seed, self.limits = variants, scope, seed, limits
        self.ledger = FindingLedger()
        self.generator = Generator(seed, scope)
        self.results: Counter[ModelResult] = Counter()
        self.seconds = 0.0
        self.interrupted = False
        self._checker = checker
        self._triage = Triage(checker, self.ledger, self._seconds_to_reduce, on_finding)
        self._dice = random.Random(f"steering {seed}")
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._started = 0.0
        self._drawn = 0
        self._errors: list[BaseException] = []

    def run(self, update: Callable[["Campaign"], None] = lambda campaign: None) -> None:
        """Returns after Ctrl-C too, with `interrupted` set. Closes the checker if runs are left to be cut short."""
        self._started = time.monotonic()
        threads = [threading.Thread(target=self._work, daemon=True) for _ in range(self.limits.jobs)]
        try:
            for thread in threads:
                thread.start()
            while (busy := [t for t in threads if t.is_alive()]) and self._seconds_left() > -GRACE_SECONDS:
                busy[0].join(_SECONDS_BETWEEN_UPDATES)
                self.seconds = time.monotonic() - self._started
                update(self)
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            self._wind_up(threads)
        if self._errors:
            raise self._errors[0]

    def _wind_up(self, threads: Sequence[threading.Thread]) -> None:
        self._stop.set()
        if busy := [thread for thread in threads if thread.is_alive()]:
            self._checker.close()
            for thread in busy:
                thread.join(1)
        self.seconds = time.monotonic() - self._started
        for model, (suspect, explanation) in sorted(self._triage.open.items()):
            self.results[ModelResult.FAULT] += 1
            # One that looks like a cause already found, and is not yet known to be another, is taken for it.
            if explanation or not self.ledger.has_seen_the_like(suspect):
                self.ledger.record(FaultCause.of(suspect, explanation), suspect, explanation, model)

    def _seconds_left(self) -> float:
        return self._started + self.limits.seconds - time.monotonic()

    def _seconds_to_reduce(self) -> float:
        return max(self._seconds_left() + GRACE_SECONDS / 2, 0.001)

    def _work(self) -> None:
        try:
            while drawn := self._draw():
                number, case, variant, held = drawn
                seen = screen(self._checker, variant, case)
                result = self._triage.consider(seen, held, number) if isinstance(seen, Suspect) else seen
                with self._lock:
                    self.results[result] += 1
        except PoolClosed:
            pass
        except BaseException as error:
            if not self._stop.is_set():
                self._errors.append(error)
            self._stop.set()

    def _draw(self) -> tuple[int, Case, Variant, list[Sighting]] | None:
        with self._lock:
            if self._stop.is_set() or self._seconds_left() <= 0 or self._drawn == self.limits.models:
                return None
            weights = [self.ledger.variant_weight(variant.name) for variant in self.variants]
            variant = self._dice.choices(self.variants, weights)[0]
            while True:
                case = self.generator.next_case()
                held = self.ledger.sightings_in(variant.name, Footprint.of(case.onnx))
                if self._dice.random() >= share_to_skip(held):
                    break
            self.ledger.count_try(variant.name, held)
            self._drawn += 1
            return self._drawn, case, variant, held
