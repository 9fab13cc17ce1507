"""Where in a tensor the wrong values are, and what to call that place. Axis 0 of every array counts the samples."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.outcome import Array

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
class WrongRegion:
    text: str
    mask: Array
    error_outside: float


def axis_name(array: Array, axis: int) -> str:
    names = _AXIS_NAMES.get(array.ndim - 1)
    return names[axis - 1] if names else f"axis-{axis - 1} position"


def runs_of(indices: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last of each stretch of consecutive numbers."""
    stretches = [list(group) for _, group in itertools.groupby(enumerate(indices), lambda item: item[1] - item[0])]
    return [(stretch[0][1], stretch[-1][1]) for stretch in stretches]


def name_indices(array: Array, axis: int, indices: Sequence[int]) -> str:
    """Such as `channels 32 to 39`, `last column` or `odd rows`."""
    name, size = axis_name(array, axis), array.shape[axis]
    if len(indices) == 1:
        edge = {0: "first", size - 1: "last"}.get(indices[0])
        return f"{edge} {name}" if edge else f"{name} {indices[0]}"
    for start, word in enumerate(("even", "odd")):
        if len(indices) > 2 and list(indices) == list(range(start, size, 2)):
            return f"{word} {name}s"
    runs = runs_of(indices)
    if len(runs) > _MOST_RUNS_LISTED:
        return f"{len(indices)} of {size} {name}s"
    return f"{name}s " + ", ".join(str(first) if first == last else f"{first} to {last}" for first, last in runs)


def along(array: Array, axis: int) -> Array:
    """One row for each index of `axis`."""
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)


def mask_of(array: Array, axis: int, indices: Sequence[int]) -> Array:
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
            rows = along(squared, axis)
            errors = np.sqrt(rows.mean(axis=1))
            # The split is at the widest gap. The floor keeps float noise above exact zeros from making one.
            ranked = np.maximum(np.sort(errors), 1e-3 * errors.max())
            gaps = ranked[1:] / ranked[:-1]
            wrong = np.flatnonzero(errors > ranked[int(np.argmax(gaps))]).tolist()
            if wrong and gaps.max() > 2 and not _could_be_chance(rows[wrong], wrong, len(rows)):
                yield name_indices(squared, axis, wrong), mask_of(squared, axis, wrong)


def _could_be_chance(squared: Array, wrong: Sequence[int], size: int) -> bool:
    """Where each index has few wrong values, or most indices have some, only a simple set of them means anything."""
    stretches = len(runs_of(wrong))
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
        masks = [mask_of(squared, axis, [at % squared.shape[axis] for at in indices]) for axis in (rows, columns)]
        yield text, masks[0] | masks[1]
