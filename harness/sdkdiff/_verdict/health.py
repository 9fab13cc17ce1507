"""Health: whether a build is any good. It is measured against the reference alone, with no noise budget.

A correct toolchain can ruin a model, and then no comparison of two releases means anything. A part of an output is
lost once its error has overtaken its signal. Less than that is the ordinary price of quantisation.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.index import GraphIndex
from sdkdiff._verdict.error_size import collapse, paired
from sdkdiff._verdict.operators import CHOOSING, QUANTISING
from sdkdiff._verdict.parts import Part, Parts, Squashed
from sdkdiff._verdict.statistics import blocks, distance, dot, flat

LOST = 0.5
"""The RMS error as a share of the right values' variation: 6 dB."""

_WORTH_KEEPING = 0.1
"""Less damage is not stored, and rounding to a few levels does more."""

_LEAST_ERROR = {Squashed.SCORES: 0.25, Squashed.SHARES: 0.02}
"""That some value must have, as a share of the unit range. Where a detector sees nothing its scores are all tiny, and
may rightly be rounded to zero. Shares are compared with each other, so only five steps of 8 bits are no matter."""

_LEAST_ERROR_IN_CODES = 2
_FEWEST_LEVELS = 4
"""A part whose whole range is under so many steps of its output's scale has two bits left."""

_FEWEST_VALUES_TO_VARY = 16
_CONSTANT = 1e-4
"""Fewer values, or ones that vary by less than this share of their size, are measured against their size."""

_FEWEST_CHANGED = 3
"""Labels or rows. One or two can hang on near ties."""

_LEAST_IMPURITY = 0.02
"""A mask of a few pixels comes and goes with any rounding."""

_MOVES_FAR, _MOST_SLICES = 0.4, 16
"""As a share of its part's range. Noise can halve so large a value, and does not make it exactly that of all others."""

_MASKED = -6e4
"""Logits are masked with any number below this, or with what float16 makes of it."""

_ACCURACY_KEPT, _OVERLAP_KEPT = 0.8, 2 / 3
"""The least share of the float model's score that anyone would ship. Overlaps of boxes and masks, and agreement
with float on near ties, fall faster under ordinary rounding."""

_STANDARD_ERRORS = 2.33
"""A score on few items is lost only if a usable build would do so badly once in a hundred times."""

_VALUES_THAT_SHOW_A_STEP, _VALUES_SEARCHED = 16, 1 << 16
_OFF_THE_GRID = 0.1
"""In steps. Values that lie anywhere are a quarter of a step off."""

_RANKING = frozenset(
    {"Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique", "TOPK_V2", "TFLite_Detection_PostProcess"}
)


@dataclass(frozen=True, slots=True)
class Damage:
    """To one part of an output, or to a task's score."""

    size: float
    """The error over the variation; for a score, the share of it that is gone."""
    lost: str = ""
    """If it is, how. Reads on from the part's name."""
    collapsed: bool = False
    output: str = ""
    """Empty for a score."""


Health = Mapping[str, Damage]
"""By the name of each part that is noticeably damaged."""


def health_of(
    index: GraphIndex, actual: Sequence[Sample], expected: Sequence[Sample], parts: Parts, start: int = 0
) -> Health:
    """Of the tensors in `parts`, which are those of `expected`, over the samples from `start` on."""
    health = {}
    for output, own_parts in parts.items():
        before = {index.nodes[node].op_type for node in index.ancestors([output])}
        if not (pair := paired(output, actual, expected)):
            health[output] = _of_another_count(output, actual[start:], expected[start:])
            continue
        step = _step(pair[0]) if len(own_parts) > 1 else 0.0
        for part in own_parts:
            got, want = (part.of(side)[start:] for side in pair)
            health[part.name] = _of_part(output, part, got, want, step, before) if want else Damage(0.0)
        for part in (part for part in own_parts if not health[part.name].lost and before.isdisjoint(_RANKING)):
            health.update(_dead_slices(output, part, *pair))
    return {name: damage for name, damage in health.items() if damage.lost or damage.size >= _WORTH_KEEPING}


def lost_in_words(lost: Health) -> str:
    """An output says more than a score, so the first of those is named."""
    name, damage = min(lost.items(), key=lambda item: (not item[1].output, -item[1].size))
    return f"{name} is lost: it {damage.lost}" + (f" (and {len(lost) - 1} more)" if len(lost) > 1 else "")


def _of_part(
    output: str, part: Part, got: Sequence[Array], want: Sequence[Array], step: float, operators: set[str]
) -> Damage:
    """`operators` are those on the way to it."""
    is_ranked, kind = not _RANKING.isdisjoint(operators), want[0].dtype.kind
    if kind in "bOUS" or (not (CHOOSING - {"MaxPool"}).isdisjoint(operators) and _are_whole(want)):
        # The classes and positions of weak candidates are chance. Their scores show whether any is still strong.
        return Damage(0.0) if is_ranked else _of_labels(output, flat(got), flat(want))
    if is_ranked:  # Near ties put rows in another order.
        got, want = ([np.sort(array, axis=None) for array in side] for side in (got, want))
    size, largest, span = _error_over_variation(got, want)
    if kind == "f":
        least = _LEAST_ERROR[part.squashed] if part.squashed else 0.0
    else:
        least = _LEAST_ERROR[part.squashed] * 256 ** want[0].itemsize if part.squashed else _LEAST_ERROR_IN_CODES
    # A model that is quantised already has the same coarse steps in its reference.
    is_rounded = size >= _WORTH_KEEPING or bool(part.squashed and not QUANTISING.isdisjoint(operators))
    is_coarse = kind == "f" and is_rounded and step * _FEWEST_LEVELS > (1.0 if part.squashed else span)
    if not (is_coarse or largest > least):
        return Damage(0.0)
    collapsed = collapse(got)
    if not (is_coarse or (size >= LOST and (collapsed or not (part.squashed and _is_one_flip(got, want))))):
        return Damage(size, output=output)
    if collapsed:
        how = f"is {collapsed}"
    elif is_coarse:
        how = f"moves in steps of {step:.3g}, and its range is {1.0 if part.squashed else span:.3g}"
    else:
        how = f"has an error of {size:.2g} times its variation" if math.isfinite(size) else "has NaN or Inf"
    return Damage(max(size, LOST), how, bool(collapsed), output)


def _is_one_flip(got: Sequence[Array], want: Sequence[Array]) -> bool:
    """Of a few decisions, one went the other way and another did not. Ordinary rounding does that now and then."""
    right = flat(want)
    if right.dtype.kind != "f":
        return False
    is_sure, is_far = right > 0.5, ~(np.abs(flat(got) - right) <= _LEAST_ERROR[Squashed.SCORES])
    return bool(0 < is_far.sum() < _FEWEST_CHANGED and (is_sure & is_far).sum() <= 1 <= (is_sure & ~is_far).sum())


def _dead_slices(output: str, part: Part, got: Sequence[Array], want: Sequence[Array]) -> Health:
    """Rows or channels that never move where they should move far, as one class of many may be in no average."""
    shape, size = want[0].shape, sum(array.size for array in want)
    if want[0].dtype.kind != "f" or any(array.shape != shape for array in want) or not size:
        return {}
    got = [array.reshape(shape) for array in got]
    for axis in (axis for axis, length in enumerate(shape) if 1 < length <= size // _FEWEST_VALUES_TO_VARY):
        floor, ceiling = _ends(got, axis)
        dead = floor == ceiling
        if part.masks:
            dead &= _ends(part.masks[:1], axis)[0]
        if not dead.any():
            continue
        low, high = _ends(want, axis)
        far = _MOVES_FAR * (1.0 if part.squashed else max(float(np.ptp(each)) for each in part.of(want)))
        with np.errstate(invalid="ignore"):
            lost = np.flatnonzero(dead & (high - low > far) & (low > _MASKED))[:_MOST_SLICES]
        if not lost.size:
            continue
        # The edge of a mask comes and goes with any rounding, and then it does so in the living slices too.
        fell = [(ours == floor[lost[0]]) & (np.abs(right - ours) > far) for ours, right in zip(got, want, strict=True)]
        living = np.expand_dims(~dead, tuple(other for other in range(len(shape)) if other != axis))
        if not any(each.any() for each in part.of([each & living for each in fell])):
            return {f"{output}[{':, ' * axis}{at}]": Damage(1.0, "is constant", True, output) for at in lost}
    return {}


def _ends(arrays: Sequence[Array], axis: int) -> tuple[Array, Array]:
    """The least and the greatest value at each index of an axis, over all samples."""
    others = tuple(other for other in range(arrays[0].ndim) if other != axis)
    return np.min([each.min(others) for each in arrays], 0), np.max([each.max(others) for each in arrays], 0)


def _error_over_variation(got: Sequence[Array], want: Sequence[Array]) -> tuple[float, float, float]:
    """With the largest error, and the range of the right values."""
    count, origin, total, squares, noise, largest, low, high = 0, None, 0.0, 0.0, 0.0, 0.0, math.inf, -math.inf
    with np.errstate(all="ignore"):
        for values, right in blocks(got, want):
            if not _MASKED < right.min(initial=0) <= right.max(initial=0) < math.inf:
                counts = np.isfinite(right) & ~((right < _MASKED) & (values < _MASKED))
                values, right = values[counts], right[counts]
            if right.size:
                # Sums are taken about one of the values, since their mean may be far larger than what varies.
                origin = float(right[0]) if origin is None else origin
                error, centred = distance(values, right), right - origin
                count, total, squares = (
                    count + right.size,
                    total + float(centred.sum()),
                    squares + dot(centred, centred),
                )
                noise, largest = noise + dot(error, error), max(largest, float(error.max()))
                low, high = min(low, float(right.min())), max(high, float(right.max()))
    if origin is None or not noise:
        return 0.0, 0.0, max(high - low, 0.0)
    deviation = math.sqrt(max(squares / count - total / count * total / count, 0.0))
    rms = math.hypot(origin + total / count, deviation)
    variation = deviation if count >= _FEWEST_VALUES_TO_VARY and deviation > _CONSTANT * rms else rms
    # Where all is zero there is no signal to lose.
    return math.sqrt(noise / count) / variation if variation else 0.0, largest, high - low


def _of_labels(output: str, got: Array, want: Array) -> Damage:
    """Against the share that would differ by chance, so that a mask which is all background counts as lost."""
    changed = int(np.count_nonzero(got != want))
    if changed < _FEWEST_CHANGED:
        return Damage(0.0)
    shares = np.unique(want, return_counts=True)[1] / want.size
    size = changed / want.size / max(1 - dot(shares, shares), _LEAST_IMPURITY)
    return Damage(size, f"differs at {changed:,} of {want.size:,} values" if size >= LOST else "", output=output)


def _of_another_count(output: str, actual: Sequence[Sample], expected: Sequence[Sample]) -> Damage:
    """As after NonMaxSuppression, whose number of rows depends on the values."""
    pairs = [(got.get(output), want[output]) for got, want in zip(actual, expected, strict=False) if output in want]
    shapes = [(got.shape, want.shape) for got, want in pairs if got is not None and got.ndim == want.ndim]
    if not pairs or len(shapes) < len(pairs):
        return Damage(math.inf, "is missing, or has another form", output=output)
    rows = sum(abs(ours - theirs) for got, want in shapes for ours, theirs in zip(got, want, strict=True))
    given, wanted = (sum(math.prod(pair[side]) for pair in shapes) for side in (0, 1))
    size = sum(abs(math.prod(got) - math.prod(want)) for got, want in shapes) / max(wanted, given, 1)
    is_lost = size >= LOST and rows >= _FEWEST_CHANGED
    how = f"has {given:,} values where the reference has {wanted:,}" if is_lost else ""
    return Damage(size, how, is_lost and not given, output)


def _step(arrays: Sequence[Array]) -> float:
    """Between the levels that a whole output takes. 0 if it takes too few to tell, or they are not evenly spaced."""
    values = np.concatenate([array.flat[:: array.size * len(arrays) // _VALUES_SEARCHED + 1] for array in arrays])
    gaps = np.diff(np.unique(values[np.isfinite(values)]).astype(np.float64))
    if gaps.size < _VALUES_THAT_SHOW_A_STEP:
        return 0.0
    steps = gaps / gaps.min()
    return float(gaps.min()) if np.median(np.abs(steps - np.rint(steps))) < _OFF_THE_GRID else 0.0


def _are_whole(arrays: Sequence[Array]) -> bool:
    return all(array.dtype.kind != "f" or np.array_equal(array, np.rint(array)) for array in arrays)


def damage_to_score(score: float, of_float: float, items: int, *, is_accuracy: bool = False) -> Damage:
    """`items` is the number of results that it rests on."""
    kept, least = score / of_float, _ACCURACY_KEPT if is_accuracy else _OVERLAP_KEPT
    luck = _STANDARD_ERRORS * math.sqrt(least * (1 - least) / max(items * of_float, 1))
    return Damage(max(1 - kept, 0.0), f"is {score:.1%}, and {of_float:.1%} in float" if kept + luck < least else "")
