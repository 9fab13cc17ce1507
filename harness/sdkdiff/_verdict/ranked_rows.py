"""The rows of TFLite's detection operator, whose order and membership hang on near ties among weak candidates.

No simulation covers that operator, so its boxes and classes are put in the reference's order before they are judged.
Its scores stay as they are: they are sorted already, and show a detection that is really gone.
"""

from collections.abc import Sequence

import numpy as np

from sdkdiff._core.outcome import Sample
from sdkdiff._graph.index import GraphIndex

_OPERATOR = "TFLite_Detection_PostProcess"
_SAME_BOX = 0.02
"""As a share of the picture. Rounding moves a box by less, and the next anchor's is further away."""
_MOST_TIES = 0.5
"""The share of the rows that may be other candidates. With more, the rows are judged as they came."""


def in_reference_order(index: GraphIndex, actual: Sequence[Sample], expected: Sequence[Sample]) -> Sequence[Sample]:
    for node in (node for node in index.nodes if node.op_type == _OPERATOR):
        ordered = [_ordered(got, want, *node.output[:2]) for got, want in zip(actual, expected, strict=False)]
        actual = [*ordered, *actual[len(ordered) :]]
    return actual


def _ordered(got: Sample, want: Sample, boxes: str, classes: str) -> Sample:
    if not all(name in got and name in want and got[name].shape == want[name].shape for name in (boxes, classes)):
        return got
    ours, right = (np.column_stack([side[boxes].reshape(-1, 4), side[classes].ravel()]) for side in (got, want))
    distances = np.abs(right[:, None] - ours[None]).max(axis=2)
    is_found = distances.min(axis=1, initial=np.inf) <= _SAME_BOX
    if not len(right) or is_found.mean() < 1 - _MOST_TIES:
        return got
    rows = np.where(is_found[:, None], ours[distances.argmin(axis=1)], right)
    columns = {boxes: rows[:, :4], classes: rows[:, 4]}
    return {**got, **{name: own.reshape(got[name].shape).astype(got[name].dtype) for name, own in columns.items()}}
