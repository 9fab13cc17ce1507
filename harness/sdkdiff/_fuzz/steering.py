"""The memory of a campaign: what has been tried, so that the next model tries something else."""

import random
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


class Coverage:
    """Counts of the operator pairs and attribute values in the models made so far."""

    def __init__(self) -> None:
        self.pairs: Counter[tuple[str, str]] = Counter()
        self._values: Counter[tuple[Hashable, Hashable]] = Counter()

    def fresher_value(self, dice: random.Random, context: Hashable, options: Sequence[T]) -> T:
        """An option never taken in this context if there is one, else the less used of two."""
        untried = [option for option in options if not self._values[context, option]]
        chosen = min(dice.choices(untried or options, k=2), key=lambda option: self._values[context, option])
        self._values[context, chosen] += 1
        return chosen

    def fresher_follower(self, before: str, candidates: Sequence[str]) -> str:
        """The first candidate that has never followed `before`, else the first. Weights thus rule in the long run."""
        return next((name for name in candidates if not self.pairs[before, name]), candidates[0])
