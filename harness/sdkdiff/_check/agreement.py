"""How far B's outputs are from A's, whatever the right answer is, and on which samples they are furthest."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from sdkdiff._check.difference import Difference
from sdkdiff._core.mapped import let_go
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array, Outcome, Sample
from sdkdiff._core.status import Agreement
from sdkdiff._verdict.error_size import error_size, gap
from sdkdiff._verdict.precisions import FLOAT_NOISE
from sdkdiff._verdict.statistics import Target, blocks, flat
from sdkdiff._worker.files import same_bits

FEW_SAMPLES = 4
"""For runs of layers. A vendor's simulator can take as long for one sample as for the compile."""
_VALUES_FOR_A_MEDIAN = 4096
_VALUES_COUNTED, _SAMPLES_COUNTED = 1 << 16, 64


def agreement(a: Sequence[Sample], b: Sequence[Sample], nodes: int) -> Difference:
    """`nodes` is the size of the model, with whose root the rounding errors of float32 grow."""
    if not (a and b):
        return Difference()
    if len(a) != len(b):
        return Difference(Agreement.CHANGED)
    names = dict.fromkeys(name for sample in (*a, *b) for name in sample)
    each = [_of_output(name, a, b, 2 * FLOAT_NOISE[Precision.FLOAT32] * math.sqrt(nodes + 1)) for name in names]
    return max(each, key=rank, default=Difference())


def rank(found: Difference) -> tuple[int, float]:
    """Greater for outputs that are further apart."""
    return [None, *Agreement].index(found.outputs), math.inf if found.size is None else found.size


def distinct_values(outputs: Sequence[Sample], kinds: str = "biuf") -> int:
    """How much two runs agree on if they agree on these. `kinds` are numpy's letters for the types that count."""
    by_output = defaultdict(list)
    for name, array in (item for sample in outputs[:_SAMPLES_COUNTED] for item in sample.items()):
        if array.dtype.kind in kinds:
            by_output[name].append(np.unique(array.flat[:_VALUES_COUNTED]))
    return sum(np.unique(np.concatenate(values)).size for values in by_output.values())


def _of_output(name: str, a: Sequence[Sample], b: Sequence[Sample], rounding: float) -> Difference:
    before, after = ([sample[name] for sample in side if name in sample] for side in (a, b))
    if list(map(_form, before)) != list(map(_form, after)):
        return Difference(Agreement.CHANGED, None, name)
    if all(map(_same_bits, before, after)):
        return Difference(Agreement.IDENTICAL, 0.0)
    size = error_size(after, before).rms
    close = before[0].dtype.kind == "f" and size <= 2 * rounding
    close = close and all(_is_close(old.ravel(), new.ravel(), rounding) for old, new in zip(before, after, strict=True))
    return Difference(Agreement.CLOSE if close else Agreement.CHANGED, size, name)


def _form(array: Array) -> tuple[object, tuple[int, ...]]:
    """Leading ones do not count: TIDL pads every output to six dimensions."""
    first = next((axis for axis, size in enumerate(array.shape) if size != 1), array.ndim)
    return "text" if array.dtype.kind in "OUS" else (array.dtype.kind, array.itemsize), array.shape[first:]


def _same_bits(old: Array, new: Array) -> bool:
    if old.dtype.kind in "OUS":
        return bool((flat([old]) == flat([new])).all())
    same = same_bits(old, new.reshape(old.shape))
    let_go([old, new])
    return same


def _is_close(old: Array, new: Array, rounding: float) -> bool:
    """Value by value, so that a few huge ones, such as those of a mask, do not hide a change in the rest."""
    sizes = np.abs(old[:: old.size // _VALUES_FOR_A_MEDIAN + 1])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    # A sum that happens to cancel is no more accurate than its terms, which are some times the typical result.
    typical = 4 * float(np.median(sizes)) if sizes.size else 0.0
    return all(np.allclose(b, a, rounding, rounding * typical, equal_nan=True) for a, b in blocks([old], [new]))


def most_different(pairs: Iterable[tuple[Outcome, Outcome]]) -> int:
    """The number of the sample on which the outputs of some pair are furthest apart, for their size."""
    shares = [_shares(before.outputs, after.outputs)[0] for before, after in pairs if before.outputs and after.outputs]
    return int(max(shares, key=np.max).argmax()) if shares else 0


def furthest_apart(before: Sequence[Sample], after: Sequence[Sample], count: int = FEW_SAMPLES) -> tuple[int, ...]:
    """The numbers of so many samples, chosen by their RMS and their largest gap in turn: noise can hide either."""
    widest_first = np.argsort(-_shares(before, after), kind="stable").T.ravel().tolist()
    return tuple(sorted(list(dict.fromkeys(widest_first))[:count]))


def _shares(before: Sequence[Sample], after: Sequence[Sample]) -> Array:
    """A row of RMS gaps and one of largest gaps: each sample's widest in any output, over that output's RMS."""
    shares = np.zeros((2, min(len(before), len(after))))
    for name in before[0]:
        pairs = [(new.get(name), old.get(name)) for old, new in zip(before, after, strict=False)]
        gaps = [(0.0, 0.0) if old is None else gap(new, old, relative=False)[:2] for new, old in pairs]
        arrays = [old for _, old in pairs if old is not None and old.dtype.kind not in "OUS"]
        shares = np.fmax(shares, np.transpose(gaps) / ((arrays and Target(arrays).rms) or 1.0))
    return shares
