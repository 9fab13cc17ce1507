"""The pass that shrinks batch, channels and spatial size."""

import contextlib
import itertools
from collections.abc import Sequence

from sdkdiff._core.errors import CaseError
from sdkdiff._reduce.axes import Axis
from sdkdiff._reduce.resizing import Resizer
from sdkdiff._reduce.search import Search

_SMALL_SIZES = range(1, 13)
_SMALL_SIZES_TRIED = 2


def shrink_axes(search: Search) -> None:
    with contextlib.suppress(CaseError):
        shrinker = _Shrinker(search)
        # Most axes do not matter. Cutting those first makes each step of the longer searches cheap.
        needed = [axis for axis in shrinker.resizer.free_axes() if not shrinker.to_smallest([axis])]
        # Some faults need two sizes to be equal, as in a square matrix.
        equal = [list(axes) for _, axes in itertools.groupby(needed, shrinker.resizer.size)]
        for axes in equal:
            if len(axes) > 1 and not shrinker.to_smallest(axes):
                shrinker.by_steps(axes)
        for axis in needed:
            shrinker.by_steps([axis])


class _Shrinker:
    """Each method takes axes that have one size, and keeps them so."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self.resizer = Resizer(search.best, search.reference)

    def to_smallest(self, axes: Sequence[Axis]) -> bool:
        """Whether they now have the smallest size, or the next, for which the model is valid."""
        tried = 0
        for size in _SMALL_SIZES:
            if size >= self.resizer.size(axes[0]):
                return tried == 0
            if self._search.is_valid(self.resizer.resized(axes, size)):
                if self._attempt(axes, size):
                    return True
                tried += 1
                if tried == _SMALL_SIZES_TRIED:
                    break
        return False

    def by_steps(self, axes: Sequence[Axis]) -> None:
        """Take off descending powers of two. That finds a threshold, and keeps the remainders that faults hang on."""
        step = 1 << (self.resizer.size(axes[0]) - 1).bit_length() >> 1
        while step:
            if (size := min(map(self.resizer.size, axes)) - step) > 0:
                self._attempt(axes, size)
            step //= 2

    def _attempt(self, axes: Sequence[Axis], size: int) -> bool:
        search, resizer = self._search, self.resizer
        # If made-up values would not do, the fault hangs on certain values, and they may lie at either end.
        ends = (False, True) if search.real & resizer.tensors(axes) else (False,)
        if not any(search.attempt(resizer.resized(axes, size, from_end=from_end)) for from_end in ends):
            return False
        self.resizer = Resizer(search.best, search.reference)
        return True
