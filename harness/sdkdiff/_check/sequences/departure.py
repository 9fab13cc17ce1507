"""The step from which B is worse: its error beside A's, as each builds up.

1. `error_curves` gives each step's error against the reference, for each output and for the state.
2. `departure` holds B's mean error to A's in windows of every length, since a fault may be brief or slow.
3. Twins of A, whose state is rounded otherwise, show how far apart chance takes two sound runs. They widen the limit.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sdkdiff._check.sequences.rollout import Rollout, Step
from sdkdiff._check.worse import MODEL_FACTOR
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.statistics import distance

_LUCK = 3.0
"""Standard errors. A step's values move together, so only the steps that carry the error count."""
_RUINED = 1e3
"""As a multiple of the signal. NaN and another shape count as this, so that sums stay finite."""
_NEARBY = 2
_MASKED = -6e4
_SOME_LABELS = 0.05
"""Labels flip at near ties, so this share of them is always allowed."""


@dataclass(frozen=True)
class Curves:
    """By output, the mean squared error of every step in order, as a share of the right values' mean square."""

    errors: Mapping[str, Array]
    steps: Sequence[Step]
    spans: Mapping[str, float]
    """The range of the right values over their RMS, from which a fixed-point format's rounding follows."""
    labels: frozenset[str]

    def size(self, output: str) -> float:
        return math.sqrt(float(self.errors[output].mean()))

    def of(self, sequence: int) -> slice:
        places = [at for at, step in enumerate(self.steps) if step.sequence == sequence]
        return slice(places[0], places[-1] + 1)


def error_curves(rollout: Rollout, right: Callable[[Step], Sample]) -> Curves:
    steps = list(rollout)
    errors: dict[str, Array] = defaultdict(lambda: np.zeros(len(steps)))
    powers: dict[str, list[float]] = defaultdict(list)
    ends: dict[str, tuple[float, float]] = {}
    labels = set()
    with np.errstate(all="ignore"):
        for at, step in enumerate(steps):
            got = rollout[step]
            for name, want in ((name, want) for name, want in right(step).items() if want.size):
                fits = name in got and got[name].size == want.size
                if want.dtype.kind != "f" and (want.dtype.kind in "bOUS" or want.itemsize > 2):
                    labels.add(name)
                    errors[name][at] = np.mean(got[name].ravel() != want.ravel()) if fits else math.inf
                    powers[name].append(1.0)
                    continue
                values = want.astype(np.float64).ravel()
                ours = got[name].astype(np.float64).ravel() if fits else np.full(want.size, math.nan)
                error = distance(ours, values)
                if not _MASKED < (low := values.min()) <= (high := values.max()) < math.inf:
                    error[(values < _MASKED) & (ours < _MASKED)] = 0
                    values = np.where(np.isfinite(values) & (values > _MASKED), values, 0)
                    low, high = values.min(), values.max()
                errors[name][at] = error @ error / want.size
                powers[name].append(float(values @ values) / want.size)
                ends[name] = min(ends.get(name, (0, 0))[0], low), max(ends.get(name, (0, 0))[1], high)
        power = {name: float(np.mean(each)) or 1.0 for name, each in powers.items()}
        shares = {name: np.fmin(errors[name] / power[name], _RUINED**2) for name in power}
    spans = {name: float(high - low) / math.sqrt(power[name]) for name, (low, high) in ends.items()}
    return Curves(shares, steps, spans, frozenset(labels))


@dataclass(frozen=True)
class Departure:
    output: str
    step: Step
    """The first at which B is worse."""
    plainest: Step
    """One at which it is far worse, for a look at a single step."""
    a: float
    b: float
    """The relative RMS errors from there on, for as long as it is worse."""
    excess: float


def departure(b: Curves, a: Curves, twins: Sequence[Curves], floors: Mapping[str, float]) -> Departure | None:
    """`floors` has the outputs to look at, each with the relative error that is never held against B."""
    found = [each for name, floor in floors.items() for each in _departures(name, b, [a, *twins], floor)]
    worst = max(found, key=lambda each: each.excess, default=None)
    # The state shows a fault before the outputs do.
    alike = (each for each in found if worst and each.step.sequence == worst.step.sequence)
    return min(alike, key=lambda each: (each.step, -each.excess), default=None)


def _departures(name: str, b: Curves, peers: Sequence[Curves], floor: float) -> Iterator[Departure]:
    floor = max(floor, math.sqrt(_SOME_LABELS)) if name in b.labels else floor
    errors, theirs = b.errors[name], np.array([peer.errors[name] for peer in peers])
    # A's error at a quiet step may be far below its usual one by chance.
    usual = np.maximum(theirs.mean(axis=1, keepdims=True), floor**2)
    starts = [at for at, step in enumerate(b.steps) if not step.number]
    parts = list(map(slice, starts, [*starts[1:], len(errors)]))
    excesses = [_excess(errors[part], theirs[:, part], usual) for part in parts]
    if max(excesses) <= 1 < len(parts):  # Too slight in any one sequence, it may be plain in all together.
        worst = int(np.argmax(excesses))
        excesses[worst] = _excess(errors, theirs, usual, [len(errors)])
    for part, excess in zip(parts, excesses, strict=True):
        if excess > 1:
            own, of_a = errors[part], theirs[0, part]
            nearby = sliding_window_view(np.pad(theirs[:, part].max(axis=0), _NEARBY), 2 * _NEARBY + 1)
            ratios = own / np.maximum(nearby.max(axis=1), floor**2)
            stretch = _worst_stretch(ratios)
            plainest = stretch.start + int(np.argmax(ratios[stretch] >= ratios[stretch].max() / MODEL_FACTOR**2))
            size_a, size_b = (math.sqrt(float(side[stretch].mean())) for side in (of_a, own))
            yield Departure(name, b.steps[part][stretch.start], b.steps[part][plainest], size_a, size_b, excess)


def _excess(errors: Array, theirs: Array, usual: Array, lengths: Sequence[int] = ()) -> float:
    """B's error over its limit, in the window where that is highest."""
    worst = 0.0
    for length in lengths or {len(errors), *(2**power for power in range(len(errors).bit_length()))}:
        own, squares = _window_means(errors, length), _window_means(errors**2, length)
        each = np.maximum(_window_means(theirs, length), usual)
        # Where sound runs are far apart among themselves, the next may be further still.
        yardstick = each.max(axis=0) * np.sqrt(each.max(axis=0) / each.min(axis=0))
        carrying = np.clip(length * own**2 / np.maximum(squares, np.finfo(float).tiny), 1, length)
        limit = MODEL_FACTOR * (1 + _LUCK / np.sqrt(carrying))
        worst = max(worst, float((np.sqrt(own / yardstick) / limit).max()))
    return worst


def _window_means(values: Array, length: int) -> Array:
    sums = np.cumsum(np.insert(values, 0, 0, axis=-1), axis=-1)
    return np.asarray(np.maximum(sums[..., length:] - sums[..., :-length], 0) / length)


def _worst_stretch(ratios: Array) -> slice:
    """The steps over which B is worse most consistently: the run with the greatest sum of evidence."""
    evidence = np.clip(np.log(np.maximum(ratios, 1e-9) / MODEL_FACTOR**2), -1, 1)
    sums = np.concatenate([[0], np.cumsum(evidence)])
    stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
    if not stop:
        return slice(peak := int(ratios.argmax()), peak + 1)
    return slice(int(np.argmin(sums[:stop])), stop)
