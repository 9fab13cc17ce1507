"""Guesses at how wrong values came from the right ones, simplest first, and at where in the tensor they lie.

Axis 0 of every array counts the samples.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array

_CHANNELS = 2
_NAMED_FACTORS = {2.0: "twice the reference", 0.5: "half the reference", -1.0: "the reference with its sign flipped"}
_NEARLY_ZERO = 1e-3
_FEWEST_VALUES_TO_FIT = 4
_MOST_CHANNELS_MATCHED = 2048
_MOST_VALUES_MATCHED = 512
_AXIS_NAMES = {
    1: ("element",),
    2: ("row", "channel"),
    4: ("batch item", "channel", "row", "column"),
    5: ("batch item", "channel", "plane", "row", "column"),
}
_STANDS_OUT = 4
"""How many times the error inside a region must exceed the error outside it."""
_MOST_RUNS_LISTED = 4


@dataclass(frozen=True)
class Guess:
    kind: str
    text: str
    residual: float
    """The RMS error that is left if it is right."""


def rms(values: Array) -> float:
    return math.sqrt(float(np.mean(np.square(values)))) if values.size else 0.0


def about_whole_tensor(actual: Array, expected: Array) -> Iterator[Guess]:
    if actual.any():
        yield from _zero_slices(actual, expected)
        yield from _zero_tail(actual, expected)
    yield from about_values(actual, expected)
    yield from _layouts(actual, expected)
    yield from _moves(actual, expected)
    yield from _permuted_channels(actual, expected)


def about_values(actual: Array, expected: Array) -> Iterator[Guess]:
    """The guesses that need no axes."""
    top, bottom = float(actual.max()), float(actual.min())
    if not actual.any():
        yield Guess("zero", "all values are zero", 0)
    if actual.size < 2:
        return
    if top == bottom:
        yield Guess("constant", f"every value is {_number(top)}", 0)
    yield from _saturation(actual, expected, bottom, top)
    yield from _scaling(actual, expected, bottom, top)
    offset = float(np.mean(actual - expected))
    text = f"the reference {'plus' if offset > 0 else 'minus'} {abs(offset):.3g}"
    yield Guess("offset", text, rms(actual - expected - offset))
    yield from _wrapping(actual, expected)


def about_each_channel(actual: Array, expected: Array) -> Iterator[Guess]:
    """The guesses with many free numbers, which would fit simpler faults too."""
    if actual.ndim > _CHANNELS and actual.size >= _FEWEST_VALUES_TO_FIT * actual.shape[_CHANNELS]:
        for axis in dict.fromkeys((_CHANNELS, actual.ndim - 1)):
            got, wanted, name = _along(actual, axis), _along(expected, axis), _axis_name(actual, axis)
            if got.shape[1] < _FEWEST_VALUES_TO_FIT:
                continue
            offsets = (got - wanted).mean(axis=1, keepdims=True)
            text = f"each {name} is off by a constant of its own, as with a wrong bias"
            yield Guess("channel-offset", text, rms(got - wanted - offsets))
            factors = np.nan_to_num((got * wanted).sum(axis=1) / (wanted * wanted).sum(axis=1))[:, None]
            if (residual := rms(got - factors * wanted)) < 0.5 * rms(got):
                yield Guess("channel-scale", f"each {name} is scaled by a factor of its own", residual)
    levels = np.unique(actual)
    if 2 < levels.size < actual.size / _FEWEST_VALUES_TO_FIT:
        step = float(np.diff(levels).min())
        for verb, rounding in (("rounded", np.round), ("rounded down", np.floor), ("truncated", np.trunc)):
            text = f"the reference {verb} to multiples of {step:.3g}"
            yield Guess("rounded", text, rms(actual - step * rounding(expected / step)))


def _zero_slices(actual: Array, expected: Array) -> Iterator[Guess]:
    tiny = _NEARLY_ZERO * float(np.abs(expected).max())
    for axis in range(1, actual.ndim):
        zero, rightly = (np.abs(_along(side, axis)).max(axis=1) <= tiny for side in (actual, expected))
        indices: list[int] = []
        for first, last in _runs_of(np.flatnonzero(zero).tolist()):
            if wrong := [at for at in range(first, last + 1) if not rightly[at]]:
                # Where dead channels lie next to the lost ones, hardware makes the roundest start the likeliest.
                start = max(range(first, wrong[0] + 1), key=lambda at: at & -at if at else math.inf)
                indices += range(start, (last if last == zero.size - 1 else wrong[-1]) + 1)
        if indices and not zero.all():
            text = f"{_name_indices(actual, axis, indices)} {'is' if len(indices) == 1 else 'are'} zero"
            yield Guess("zero", text, rms(np.where(_mask_of(actual, axis, indices), 0, actual - expected)))


def _zero_tail(actual: Array, expected: Array) -> Iterator[Guess]:
    got, wanted = actual.reshape(len(actual), -1), expected.reshape(len(actual), -1)
    start = int(np.flatnonzero(got.any(axis=0))[-1]) + 1
    if start < got.shape[1]:
        text = f"the last {got.shape[1] - start} of {got.shape[1]} values in memory are zero"
        yield Guess("zero", text, rms(got[:, :start] - wanted[:, :start]) * math.sqrt(start / got.shape[1]))


def _saturation(actual: Array, expected: Array, bottom: float, top: float) -> Iterator[Guess]:
    for text, low, high in (
        (f"saturated at {_number(top)}", -math.inf, top),
        ("negative values are zero" if bottom == 0 else f"saturated at {_number(bottom)}", bottom, math.inf),
        (f"saturated at {_number(bottom)} and {_number(top)}", bottom, top),
    ):
        # One value at the limit is just the largest value.
        if np.count_nonzero((expected < low) | (expected > high)) > 1:
            residual = rms(actual - np.clip(expected, low, high))
            if residual < 0.5 * rms(actual):
                yield Guess("saturated", text, residual)


def _scaling(actual: Array, expected: Array, bottom: float, top: float) -> Iterator[Guess]:
    """In fixed point, values that are scaled up also hit the end of their range."""
    free = (actual > bottom) & (actual < top)
    for got, wanted, clipped in ((actual, expected, False), (actual[free], expected[free], True)):
        if wanted.any() and (not clipped or got.size > 2 * _FEWEST_VALUES_TO_FIT):
            factor = float(np.vdot(got, wanted) / np.vdot(wanted, wanted))
            named = (text for value, text in _NAMED_FACTORS.items() if abs(factor / value - 1) < 0.02)
            text = next(named, f"{factor:.{3 if abs(factor - 1) > 0.05 else 6}g} times the reference")
            rebuilt = np.clip(factor * expected, bottom, top) if clipped else factor * expected
            # Without this test, a factor near 0 would explain any values that are small.
            if (residual := rms(actual - rebuilt)) < 0.5 * rms(actual):
                yield Guess("scaled", f"{text}, up to the end of its range" if clipped else text, residual)


def _wrapping(actual: Array, expected: Array) -> Iterator[Guess]:
    error = actual - expected
    wrapped = np.abs(error) > np.abs(error).max() / 2
    if 1 < np.count_nonzero(wrapped) < error.size:
        span = float(np.median(np.abs(error[wrapped])))
        if span >= 0.95 * float(np.ptp(actual)) and np.abs(expected[wrapped]).min() > span / 4:
            text = f"large values wrap round by {span:.3g}, as in an overflow"
            yield Guess("wrapped", text, rms(error - span * np.round(error / span)))


def _layouts(actual: Array, expected: Array) -> Iterator[Guess]:
    if expected.ndim > _CHANNELS + 1:
        samples, batch, channels, *space = expected.shape
        written_last = np.moveaxis(expected, _CHANNELS, -1).reshape(expected.shape)
        read_last = np.moveaxis(expected.reshape(samples, batch, *space, channels), -1, _CHANNELS)
        layout = "NHWC" if len(space) == 2 else "channels-last"
        yield Guess("layout", f"equals the reference read as {layout}", rms(actual - read_last))
        text = f"equals the reference read as {layout}: the values are in {layout} order"
        yield Guess("layout", text, rms(actual - written_last))
    if expected.ndim > 2:
        swapped = np.swapaxes(expected, -1, -2).reshape(expected.shape)
        yield Guess("layout", "equals the reference with its last two axes swapped", rms(actual - swapped))


def _moves(actual: Array, expected: Array) -> Iterator[Guess]:
    axes = [axis for axis in range(actual.ndim - 1, 0, -1) if actual.shape[axis] > 1]
    image = [axis for axis in axes if actual.ndim >= 5 and axis >= actual.ndim - 2]
    for steps, word, plural in ((1, "one", ""), (2, "two", "s")):
        for moved in [*([axis] for axis in axes), *([image] if len(image) == 2 else [])]:
            if min(actual.shape[axis] for axis in moved) <= 2 * steps:
                continue
            for sign in (1, -1):
                if moved[0] in image:
                    vertical, horizontal = ("down", "right") if sign > 0 else ("up", "left")
                    ways = [horizontal if axis == actual.ndim - 1 else vertical for axis in moved]
                    text = f"shifted by {word} pixel{plural}, {' and '.join(ways)}"
                else:
                    text = f"shifted by {word} {_axis_name(actual, moved[0])}{plural}, {'up' if sign > 0 else 'down'}"
                yield from _shift(actual, expected, moved, sign * steps, text)
    for axis in axes:
        name = _axis_name(actual, axis)
        residual = rms(actual - np.flip(expected, axis))
        if name == "channel":
            yield Guess("permuted", "channels permuted: their order is reversed", residual)
        else:
            yield Guess("reversed", f"{name}s are in reverse order", residual)


def _shift(actual: Array, expected: Array, axes: list[int], steps: int, text: str) -> Iterator[Guess]:
    """What moves in at the edge may be anything, so only the overlap is compared."""
    later, earlier = slice(abs(steps), None), slice(None, -abs(steps))
    target, source = (
        tuple(part if axis in axes else slice(None) for axis in range(actual.ndim))
        for part in ((later, earlier) if steps > 0 else (earlier, later))
    )
    residual = rms(actual[target] - expected[source])
    if actual[target].size >= _FEWEST_VALUES_TO_FIT and residual < 0.4 * rms(actual[target] - expected[target]):
        yield Guess("shifted", text, residual)


def _permuted_channels(actual: Array, expected: Array) -> Iterator[Guess]:
    if actual.ndim <= _CHANNELS or not 1 < actual.shape[_CHANNELS] <= _MOST_CHANNELS_MATCHED:
        return
    got, wanted = _along(actual, _CHANNELS), _along(expected, _CHANNELS)
    few, few_wanted = (side[:, :: max(1, side.shape[1] // _MOST_VALUES_MATCHED)] for side in (got, wanted))
    distances = (few**2).sum(axis=1)[:, None] - 2 * few @ few_wanted.T + (few_wanted**2).sum(axis=1)
    sources = np.empty(len(got), int)
    for channel in np.argsort(distances.min(axis=1), kind="stable"):
        sources[channel] = np.argmin(distances[channel])
        distances[:, sources[channel]] = np.inf
    residual = rms(got - wanted[sources])
    # Any two short lists of similar numbers are nearly permutations of each other.
    if got.shape[1] >= _FEWEST_VALUES_TO_FIT or residual < 0.02 * rms(got - wanted):
        yield Guess("permuted", "channels permuted", residual)


def _number(value: float) -> str:
    """Three digits, with the point kept: `6.0`."""
    return repr(float(f"{value:.3g}"))


@dataclass(frozen=True)
class WrongRegion:
    text: str
    mask: Array
    error_outside: float


def _axis_name(array: Array, axis: int) -> str:
    names = _AXIS_NAMES.get(array.ndim - 1)
    return names[axis - 1] if names else f"axis-{axis - 1} position"


def _runs_of(indices: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last of each stretch of consecutive numbers."""
    stretches = [list(group) for _, group in itertools.groupby(enumerate(indices), lambda item: item[1] - item[0])]
    return [(stretch[0][1], stretch[-1][1]) for stretch in stretches]


def _name_indices(array: Array, axis: int, indices: Sequence[int]) -> str:
    """Such as `channels 32 to 39`, `last column` or `odd rows`."""
    name, size = _axis_name(array, axis), array.shape[axis]
    if len(indices) == 1:
        edge = {0: "first", size - 1: "last"}.get(indices[0])
        return f"{edge} {name}" if edge else f"{name} {indices[0]}"
    for start, word in enumerate(("even", "odd")):
        if len(indices) > 2 and list(indices) == list(range(start, size, 2)):
            return f"{word} {name}s"
    runs = _runs_of(indices)
    if len(runs) > _MOST_RUNS_LISTED:
        return f"{len(indices)} of {size} {name}s"
    return f"{name}s " + ", ".join(str(first) if first == last else f"{first} to {last}" for first, last in runs)


def _along(array: Array, axis: int) -> Array:
    """One row for each index of `axis`."""
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)


def _mask_of(array: Array, axis: int, indices: Sequence[int]) -> Array:
    chosen = np.isin(np.arange(array.shape[axis]), indices)
    return np.broadcast_to(chosen.reshape([-1 if at == axis else 1 for at in range(array.ndim)]), array.shape)


def wrong_region(actual: Array, expected: Array) -> WrongRegion | None:
    """The smallest simple region that holds nearly all of the error."""
    squared = (actual - expected) ** 2
    found = []
    for text, mask in (*_edges(squared), *_slices(squared)):
        if mask.all():
            continue
        inside, outside = np.sqrt(squared[mask].mean()), np.sqrt(squared[~mask].mean())
        if inside > _STANDS_OUT * outside and squared[mask].sum() > squared[~mask].sum():
            found.append(WrongRegion(text, mask, float(outside)))
    if not found:
        return None
    limit = max(1.5 * min(region.error_outside for region in found), 1e-4 * np.sqrt(squared.mean()))
    return min((region for region in found if region.error_outside <= limit), key=lambda region: region.mask.sum())


def _slices(squared: Array) -> Iterator[tuple[str, Array]]:
    for axis in range(1, squared.ndim):
        if squared.shape[axis] > 1:
            rows = _along(squared, axis)
            errors = np.sqrt(rows.mean(axis=1))
            # The split is at the widest gap. The floor keeps float noise above exact zeros from making one.
            ranked = np.maximum(np.sort(errors), 1e-3 * errors.max())
            gaps = ranked[1:] / ranked[:-1]
            wrong = np.flatnonzero(errors > ranked[int(np.argmax(gaps))]).tolist()
            if wrong and gaps.max() > 2 and not _could_be_chance(rows[wrong], wrong, len(rows)):
                yield _name_indices(squared, axis, wrong), _mask_of(squared, axis, wrong)


def _could_be_chance(squared: Array, wrong: Sequence[int], size: int) -> bool:
    """Where each index has few wrong values, or most indices have some, only a simple set of them means anything."""
    stretches = len(_runs_of(wrong))
    counts = np.count_nonzero(squared > 0.01 * squared.max(axis=1, keepdims=True), axis=1)
    return bool((stretches > 2 and np.median(counts) < 5) or (stretches > 1 and len(wrong) > (size + 1) / 2))


def _edges(squared: Array) -> Iterator[tuple[str, Array]]:
    if squared.ndim < 5 or min(squared.shape[-2:]) < 3:
        return
    rows, columns = squared.ndim - 2, squared.ndim - 1
    for text, indices in (
        ("last row and last column", [-1]),
        ("first row and first column", [0]),
        ("the border", [0, -1]),
        ("a border two pixels wide", [0, 1, -2, -1]),
    ):
        masks = [_mask_of(squared, axis, [at % squared.shape[axis] for at in indices]) for axis in (rows, columns)]
        yield text, masks[0] | masks[1]
