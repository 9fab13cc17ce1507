"""Keeping, out of any number of samples, the few that stand out in any of several ways."""

from collections import defaultdict
from collections.abc import Hashable

Score = float | tuple[int, float]


class Shortlist:
    def __init__(self) -> None:
        self._best: dict[Hashable, list[tuple[Score, int]]] = defaultdict(list)

    def offer(self, way: Hashable, score: Score, number: int, places: int = 1) -> None:
        """Each `way` keeps the samples with its highest scores, and of equals the earliest."""
        best = self._best[way]
        best.append((score, number))
        best.sort(key=lambda entry: entry[0], reverse=True)
        del best[places:]

    def leaders(self, way: Hashable) -> list[int]:
        return [number for _, number in self._best.get(way, ())]

    def numbers(self) -> list[int]:
        return list(dict.fromkeys(number for best in self._best.values() for _, number in best))
