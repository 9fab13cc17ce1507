"""The pass that shrinks batch, channels and spatial size."""

import contextlib
import itertools
import math
from collections.abc import Sequence

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.search import powers_of_two
from sdkdiff._reduce.axes import Axis
from sdkdiff._reduce.draft import shape_of
from sdkdiff._reduce.resizing import Resizer
from sdkdiff._reduce.search import Search
from sdkdiff._verdict.verdict import Symptom

_SMALL_SIZES = range(1, 13)
_SMALL_SIZES_TRIED = 2
_TINY = 48
_FEWEST_OUTPUT_ELEMENTS = 4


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
        for step in powers_of_two(self.resizer.size(axes[0]) - 1):
            if (size := min(map(self.resizer.size, axes)) - step) > 0:
                self._attempt(axes, size)

    def _attempt(self, axes: Sequence[Axis], size: int) -> bool:
        search, resizer = self._search, self.resizer
        # If made-up values would not do, the fault hangs on certain values, and they may lie at either end.
        ends = (False, True) if search.real & resizer.tensors(axes) else (False,)
        candidates = (resizer.resized(axes, size, from_end=from_end) for from_end in ends)
        if not any(search.attempt(case) for case in candidates if not self._says_too_little(case)):
            return False
        self.resizer = Resizer(search.best, search.reference)
        return True

    def _says_too_little(self, candidate: Case) -> bool:
        """One wrong number shows no pattern, so a case that is tiny already keeps a few."""
        best = self._search.best
        stored = sum(array.size for array in best.inputs[0].values())
        stored += sum(math.prod(tensor.dims) for tensor in best.model.index.initializers.values())
        before, after = map(_output_elements, (best, candidate))
        is_numerical = self._search.checked.verdict.symptom is Symptom.VALUES
        return is_numerical and stored <= _TINY and after < min(before, _FEWEST_OUTPUT_ELEMENTS)


def _output_elements(case: Case) -> float:
    shapes = [shape_of(value) for value in case.model.proto.graph.output]
    return sum(math.inf if shape is None else math.prod(size or math.inf for size in shape) for shape in shapes)
