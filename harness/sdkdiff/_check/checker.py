"""Running a case on a toolchain and judging it, with the cache and the confirmation of failures."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import NodePlacement, Outcome
from sdkdiff._core.outcome_codec import outcome_from_data, outcome_to_data
from sdkdiff._core.status import Status
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT, Runner
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.judge import Judge
from sdkdiff._verdict.verdict import Policy, Verdict


@dataclass(frozen=True)
class Settings:
    timeout: float = DEFAULT_TIMEOUT
    use_cache: bool = True
    repeat: int = 1
    """Run every case this many times, to find toolchains that fail only now and then."""
    policy: Policy = field(default_factory=Policy)


@dataclass(frozen=True)
class Checked:
    toolchain: Toolchain
    outcome: Outcome
    verdict: Verdict
    runs: int = 1
    """The compiles that it took on this toolchain, cached or not: confirmations and pieces count."""
    cached: bool = False
    cache_key: str = ""

    @property
    def status(self) -> Status:
        return self.verdict.status

    @property
    def placement(self) -> Mapping[str, NodePlacement]:
        return self.outcome.placement


class Checker:
    """Use it as a context manager. Safe to share between threads."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.cache = Cache.in_home() if self.settings.use_cache else Cache(None)
        self.runner = Runner(self.settings.timeout)
        self.judge = Judge(self.runner, self.cache, self.settings.policy)
        self.reference = self.judge.reference

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self.runner.close()
        self.cache.prune()

    def with_policy(self, policy: Policy) -> "Checker":
        """A view that judges by other rules. It shares this checker's workers, so close only the original."""
        view = copy.copy(self)
        view.settings = dataclasses.replace(self.settings, policy=policy)
        view.judge = Judge(self.runner, self.cache, policy)
        view.reference = view.judge.reference
        return view

    def check(self, toolchain: Toolchain, case: Case, *, confirm: bool = True, pieces: bool = True) -> Checked:
        """Raises SetupError if the toolchain cannot be installed or started; all else is in the result.

        Searches turn `confirm` and `pieces` off, so that one check is one run, and confirm only their answer.
        """
        key = self._key(toolchain, case)
        stored = self.cache.get(key) if key and self.settings.repeat == 1 else None
        first = self._judged(toolchain, case, outcome_from_data(stored["outcome"]) if stored else None, pieces=pieces)
        confirmed = bool(stored and stored["confirmed"])
        repeats = self.settings.repeat - 1 if confirm else 0
        # Recorded outputs cannot be run again, and the emulator gives the same bits every time.
        if confirm and first.status.faulty and not (confirmed or is_recorded(toolchain) or toolchain.emulated):
            repeats = max(repeats, 1)
        if stored and not repeats:
            return dataclasses.replace(first, cached=True, cache_key=key or "")
        result = self._repeated(first, case, repeats, pieces=pieces) if repeats else first
        if key and _is_lasting(result):
            self.cache.put(key, {"outcome": outcome_to_data(result.outcome), "confirmed": repeats > 0})
        return dataclasses.replace(result, cache_key=key or "")

    def cached_outcome(self, key: str | None) -> Outcome | None:
        stored = self.cache.get(key) if key else None
        return outcome_from_data(stored["outcome"]) if stored else None

    def _key(self, toolchain: Toolchain, case: Case) -> str | None:
        identity = self.runner.identity(toolchain) if self.cache.enabled else None
        return identity and digest("outcome", identity, case.run_digest)

    def _judged(self, toolchain: Toolchain, case: Case, outcome: Outcome | None, *, pieces: bool) -> Checked:
        runs = 1

        def run_piece(piece: Case) -> Outcome:
            nonlocal runs
            runs += 1
            key = self._key(toolchain, piece)
            if stored := self.cached_outcome(key):
                return stored
            result = self.runner.run(toolchain, piece)
            if key and not result.failure:
                self.cache.put(key, {"outcome": outcome_to_data(result), "confirmed": False})
            return result

        outcome = outcome or self.runner.run(toolchain, case)
        verdict = self.judge.judge(case, outcome, run_piece if pieces and toolchain.profile.takes_any_model else None)
        return Checked(toolchain, outcome, verdict, runs)

    def _repeated(self, first: Checked, case: Case, repeats: int, *, pieces: bool) -> Checked:
        """One case can damage a worker's heap for the next, so only what fresh workers show is held against an SDK."""
        tries = [first, *(self._again(first, case, pieces=pieces) for _ in range(repeats))]
        if not first.outcome.fresh and tries[1].status is not first.status:
            tries.append(self._again(first, case, pieces=pieces))
            trusted = tries[1:]
        else:
            trusted = tries
        runs = sum(attempt.runs for attempt in tries)
        if len({attempt.status.passing or attempt.status for attempt in trusted}) == 1:
            return dataclasses.replace(trusted[-1], runs=runs)
        shown = next((attempt for attempt in trusted if not attempt.status.passing), first)
        seen = ", ".join(f"{count} x {status}" for status, count in Counter(t.status for t in trusted).items())
        reason = f"repeated runs disagree ({seen}): {shown.verdict.reason}"
        flaky = dataclasses.replace(shown.verdict, status=Status.FLAKY, reason=reason)
        return Checked(first.toolchain, shown.outcome, flaky, runs)

    def _again(self, first: Checked, case: Case, *, pieces: bool) -> Checked:
        outcome = self.runner.run(first.toolchain, case, fresh=True)
        if (
            not outcome.failure
            and not first.outcome.failure
            and digest(outcome.outputs) == digest(first.outcome.outputs)
        ):
            return Checked(first.toolchain, outcome, first.verdict)
        return self._judged(first.toolchain, case, outcome, pieces=pieces)


def _is_lasting(result: Checked) -> bool:
    failure = result.outcome.failure
    return result.status not in (Status.FLAKY, Status.BROKEN) and not (failure and failure.transient)
