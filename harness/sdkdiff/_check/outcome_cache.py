"""Outcomes in the cache, and the toolchains that were caught giving different ones for the same case."""

from dataclasses import dataclass

from sdkdiff._core.cache import Cache
from sdkdiff._core.outcome import Outcome, outcome_from_data, outcome_to_data


@dataclass(frozen=True)
class Stored:
    outcome: Outcome
    confirmed: bool = False
    """A second run, in a fresh process, had the same status."""


class OutcomeCache:
    """An empty key stands for an outcome that may not be cached."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def get(self, key: str) -> Stored | None:
        stored = self._cache.get(key) if key else None
        return Stored(outcome_from_data(stored["outcome"]), stored["confirmed"]) if stored else None

    def put(self, key: str, stored: Stored) -> None:
        failure = stored.outcome.failure
        if key and not (failure and failure.transient):
            self._cache.put(key, {"outcome": outcome_to_data(stored.outcome), "confirmed": stored.confirmed})

    def distrust(self, key: str, reason: str) -> None:
        """From now on this case is run every time, so that a lucky pass is not served for ever."""
        if key:
            self._cache.put(f"{key}.distrusted", reason)
            self._cache.drop(key)

    def distrusted(self, key: str) -> str:
        """The failure that was seen, or nothing."""
        return str((key and self._cache.get(f"{key}.distrusted")) or "")
