"""Looking at every sample's outputs once, as they go by, for those that must be judged.

A sample is kept if it is among the worst in any one way: for a pair of toolchains or for one, in any output, by any
measure. Each way has its own places, so that a hundred samples that B mends cannot crowd out the one that it breaks.
"""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from sdkdiff._cases.case import Case, Tolerance
from sdkdiff._check.agreement import agreement, rank
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.status import Agreement
from sdkdiff._verdict import limits
from sdkdiff._verdict.error_size import Gap, gap, nans_in
from sdkdiff._verdict.statistics import Target
from sdkdiff._verdict.tasks.marks import Marks
from sdkdiff._verdict.verdict import Policy, Verdict

Pair = tuple[int, int]
Sides = Mapping[int, Sample]
"""One sample's outputs, by the position of each toolchain that gave any."""

_MOST_DIFFERENT = 3
_MOST_LOST = 12
"""Twice what the paired test needs, so that they show the drop by themselves."""


class Screening:
    def __init__(self, case: Case, policy: Policy, pairs: Sequence[Pair]) -> None:
        self._pairs = pairs
        self._nodes = len(case.model.index.live_nodes)
        self._exact, self._tolerances = policy.exact, policy.tolerances_for(case)
        self._suspects, self._lost = _Shortlist(), _Shortlist()
        self._squares: dict[Pair, dict[str, Array]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
        self._largest: dict[tuple[int, str], dict[int, float]] = defaultdict(dict)
        """By side and output, the largest error of each sample that was held to the reference."""
        self._nans = Counter[int]()
        self.changed = dict.fromkeys(pairs, 0)
        """How many samples each pair is apart on, beyond float32 rounding."""

    @property
    def candidates(self) -> set[int]:
        return {*self._suspects.numbers(), *self._lost.numbers()}

    def suspects(self) -> list[int]:
        """Those on which a pair differs most come first."""
        most = itertools.zip_longest(*map(self.most_different, self._pairs))
        return list(dict.fromkeys([*(at for row in most for at in row if at is not None), *self._suspects.numbers()]))

    def most_different(self, pair: Pair) -> list[int]:
        return self._suspects.leaders(pair)

    def lost(self, pair: Pair) -> list[int]:
        return self._lost.leaders(pair)

    def difference(self, pair: Pair) -> float:
        """The RMS of B - A over the RMS of A, over all samples, for the worst output."""
        sums = self._squares[pair].values()
        return max((math.sqrt(noise / signal) if signal else math.inf for noise, signal in sums if noise), default=0.0)

    def compare(self, number: int, sides: Sides) -> None:
        for pair in (pair for pair in self._pairs if sides.keys() >= set(pair)):
            self._compare(pair, number, sides[pair[0]], sides[pair[1]])

    def _compare(self, pair: Pair, number: int, a: Sample, b: Sample) -> None:
        apart = agreement([a], [b], self._nodes)
        identical = apart.outputs in (Agreement.IDENTICAL, None)
        for name, old in a.items():
            found = Gap(0.0, 0.0, 0.0) if identical else gap(b.get(name), old)
            scale = 1.0 if old.dtype.kind in "bOUS" else Target([old]).rms
            self._squares[pair][name] += (old.size * found.rms * found.rms, old.size * scale * scale)
            self._offer(("apart", pair, name), found, number)
        if not identical:
            self._suspects.offer(pair, rank(apart), number, _MOST_DIFFERENT)
        self.changed[pair] += apart.outputs is Agreement.CHANGED

    def hold_to(self, right: Sample, number: int, sides: Sides) -> None:
        for name, want in right.items():
            errors = {at: gap(side.get(name), want) for at, side in sides.items()}
            for at, error in errors.items():
                self._offer(("wrong", at, name), error, number)
                self._largest[at, name][number] = error.largest
                self._nans[at] += nans_in(sides[at].get(name), want) if math.isinf(error.largest) else 0
                if math.isfinite(error.largest) and (excess := self._over_the_users_limit(name, sides[at][name], want)):
                    self._suspects.offer(("over the limit", at, name), excess, number)
            # Both ways, so that the choice favours neither side.
            for one, other in (way for pair in self._pairs if errors.keys() >= set(pair) for way in (pair, pair[::-1])):
                worse = Gap(*(ours - theirs for ours, theirs in zip(errors[one], errors[other], strict=True)))
                self._offer(("worse", one, other, name), worse, number)

    def with_counts(self, side: int, verdict: Verdict) -> Verdict:
        """Of the wrong samples and NaNs in the whole set, and not among the few that were judged."""
        if not verdict.wrong_samples:
            return verdict
        errors = ((output, self._largest[side, name]) for name, output in verdict.outputs.items())
        wrong = {number for output, own in errors for number, error in own.items() if output.is_wrong_at(error)}
        samples, nans = max(len(wrong), verdict.wrong_samples), max(self._nans[side], verdict.nans)
        return dataclasses.replace(verdict, wrong_samples=samples, nans=nans)

    def note_marks(self, marks: Mapping[int, Marks | None]) -> None:
        """Of one batch."""
        for pair in self._pairs:
            if (before := marks.get(pair[0])) and (after := marks.get(pair[1])) and before.items == after.items:
                drops = before.item_scores() - after.item_scores()
                for at in np.flatnonzero(drops > 0):
                    self._lost.offer(pair, float(drops[at]), int(before.samples[at]), _MOST_LOST)

    def _offer(self, way: tuple[object, ...], found: Gap, number: int) -> None:
        for measure, size in enumerate(found):
            if size > 0:
                self._suspects.offer((*way, measure), size, number)

    def _over_the_users_limit(self, name: str, got: Array, want: Array) -> float:
        """0 if it is within it, or there is none."""
        tolerance: Tolerance | None = self._tolerances.get(name, self._tolerances.get("*"))
        if self._exact:
            return float(limits.by_equality(name, [got.reshape(want.shape)], [want]).failed)
        finding = tolerance and limits.by_tolerance(name, [got.reshape(want.shape)], [want], tolerance)
        return (finding.ratio or math.inf) if finding and finding.failed else 0.0


class _Shortlist:
    """Keeps, out of any number of samples, the few that stand out in any of several ways."""

    def __init__(self) -> None:
        self._best: dict[Hashable, list[tuple[float | tuple[int, float], int]]] = defaultdict(list)

    def offer(self, way: Hashable, score: float | tuple[int, float], number: int, places: int = 1) -> None:
        """Each `way` keeps the samples with its highest scores, and of equals the earliest."""
        best = self._best[way]
        best.append((score, number))
        best.sort(key=lambda entry: entry[0], reverse=True)
        del best[places:]

    def leaders(self, way: Hashable) -> list[int]:
        return [number for _, number in self._best.get(way, ())]

    def numbers(self) -> list[int]:
        return list(dict.fromkeys(number for best in self._best.values() for _, number in best))
