"""Marking a segmenter's masks and a detector's boxes, one picture at a time."""

import numpy as np

from sdkdiff._cases.case import UNLABELLED_PIXEL
from sdkdiff._cases.labels.geometry import Frame, in_proportion
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._verdict.tasks.agreement import pixel_classes
from sdkdiff._verdict.tasks.detection import Detections
from sdkdiff._verdict.tasks.marks import IGNORED, RIGHT, WRONG
from sdkdiff._verdict.tasks.settings import Segmentation

OVERLAPS = np.linspace(0.5, 0.95, 10)
_MOST_BOXES_OF_A_CLASS = 100
"""Both are COCO's."""
_MOST_CLASSES = 4096
"""Bounds the memory that a run's garbage can take."""


def predicted_masks(
    output: Array, task: Segmentation, batch: int, frame: tuple[int, int] | None
) -> tuple[Array, int | None]:
    """As [masks, height, width], and how many classes the output has, if it shows that. The rest is of the input."""
    if output.dtype.kind in "iu" and output.ndim == 4 and 1 not in (output.shape[1], output.shape[-1]):
        output = output.astype(np.float32)  # Quantised scores, as a map of classes has no channels.
    has_scores = output.dtype.kind == "f" and output.ndim > 2
    if has_scores and frame and "axis" not in task.model_fields_set:
        output = output[:, None] if output.shape[:-2] == (batch,) and in_proportion(output.shape[1:], frame) else output
        task = task.model_copy(update={"axis": _class_axis(output.shape, frame)})
    classes = pixel_classes(output, task)
    count = 2 if classes.dtype == bool else output.shape[task.axis] if has_scores else None
    classes = classes[..., 0] if classes.ndim == 4 and classes.shape[-1] == 1 else classes
    return classes.reshape(-1, *classes.shape[-2:]) if classes.size else classes[None], count


def _class_axis(shape: tuple[int, ...], frame: tuple[int, int]) -> int:
    """The one without which the output has the input's size, or else its proportions."""
    planes = {1: shape[2:], -1: shape[1:-1]} if len(shape) > 3 else {0: shape[1:], -1: shape[:-1]}
    fitting = [axis for axis, plane in planes.items() if len(plane) == 2 and in_proportion(plane, frame)]
    if not fitting:
        raise CaseError(
            f"an output of shape {list(shape)} has no plane in the proportions of the input, {frame[0]}x{frame[1]}. "
            'Say where the classes are: in [task], kind = "segmentation" and axis.'
        )
    return min(
        fitting, key=lambda axis: (planes[axis] != frame, planes[axis][0] * frame[1] != planes[axis][1] * frame[0])
    )


def check_classes(mask: Array, count: int | None, name: str) -> None:
    if count is not None and (beyond := mask[(mask >= count) & (mask != UNLABELLED_PIXEL)]).size:
        raise CaseError(
            f"the mask of {name} has the value {beyond[0]}, and the output has the classes 0 to {count - 1}. "
            f"Number the masks as the model does, with {UNLABELLED_PIXEL} for what is unlabelled."
        )


def pixel_counts(predicted: Array, mask: Array) -> Array:
    """[2, classes]: each class's intersection and union. A yes-or-no prediction has just its foreground."""
    if predicted.ndim != 2 or not predicted.size:
        raise CaseError(f"the output gives classes of shape {list(predicted.shape)} for a picture. Set axis in [task].")
    truth = Frame(predicted.shape[0], predicted.shape[1], "stretch").masks(mask[None])[0]
    got, want = (array[truth != UNLABELLED_PIXEL].astype(np.int64) for array in (predicted, truth))
    if predicted.dtype == bool:
        return np.array([[0, np.sum((got > 0) & (want > 0))], [0, np.sum((got > 0) | (want > 0))]])
    possible = got[(got >= 0) & (got < _MOST_CLASSES)]
    size = max(possible.max(initial=0), want.max(initial=0)) + 1
    both, ours, theirs = (np.bincount(part, minlength=size) for part in (want[got == want], possible, want))
    return np.stack([both, ours + theirs - both])


def box_results(found: Detections, truth: Array, levels: Array = OVERLAPS) -> Array:
    """For each box that counts: its class and confidence, and its result at each level of IoU, by COCO's rules."""
    rows = []
    for number in np.unique(found.classes[np.isfinite(found.classes)]):
        ours = np.flatnonzero(found.classes == number)[:_MOST_BOXES_OF_A_CLASS]
        theirs = truth[truth[:, 4] == number]
        crowd = theirs[:, 5] > 0
        free = np.tile(~crowd, (len(levels), 1))
        for box in ours:
            overlaps = _overlaps(found.corners[box], theirs[:, :4], crowd)
            enough = overlaps >= levels[:, None]
            results = np.where((enough & crowd).any(axis=1), IGNORED, WRONG)
            for level in np.flatnonzero((enough & free).any(axis=1)):
                candidates = np.where(free[level], overlaps, -1.0)
                free[level, len(candidates) - 1 - candidates[::-1].argmax()] = False
                results[level] = RIGHT
            rows.append([number, found.confidences[box], *results])
    return np.array(rows, np.float64).reshape(-1, 2 + len(levels))


def _overlaps(box: Array, others: Array, crowd: Array) -> Array:
    """Intersection over union; for a crowd, over the box's own area."""
    with np.errstate(all="ignore"):
        shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
        own = (box[2:] - box[:2]).prod()
        union = np.where(crowd, own, own + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared)
        return np.asarray(np.nan_to_num(shared / union))
