"""Detection F1: the run's boxes scored against the reference's, after the same thresholding and suppression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._verdict.tasks.outputs import checked_axis, numbers, only_output
from sdkdiff._verdict.tasks.settings import Detection

COORDINATES = 4


@dataclass(frozen=True)
class Detections:
    """The most confident first."""

    corners: Array
    classes: Array
    confidences: Array
    class_count: int | None = None
    """If the output has a score for each."""


def with_outputs_named(task: Detection, samples: Sequence[Sample]) -> Detection:
    """A model's only output is its boxes."""
    task = task.model_copy(update={"boxes": task.boxes or only_output(samples, "boxes")})
    for name in filter(None, (task.boxes, task.scores, task.classes)):
        numbers(samples, name)
    return task


def f1(actual: Sequence[Sample], expected: Sequence[Sample], task: Detection) -> tuple[float, int, str]:
    """The score, the number of boxes that it rests on, and the counts in words."""
    matched = found = wanted = 0
    for got, want in zip(actual, expected, strict=True):
        for ours, theirs in zip(detect(got, task), detect(want, task), strict=True):
            matched += _matches(ours, theirs, task.match_iou)
            found, wanted = found + len(ours.classes), wanted + len(theirs.classes)
    score = 2 * matched / (found + wanted) if found + wanted else 1.0
    return score, max(found, wanted), f"{matched} of the reference's {wanted} boxes found, and {found - matched} others"


def detect(sample: Sample, task: Detection) -> list[Detections]:
    """For each image of the batch: the candidates over `confidence`, the `top_k` best, then suppression by class."""
    boxes = sample[task.boxes]
    axis = checked_axis(_coordinate_axis(boxes, task) if task.axis is None else task.axis, boxes)
    if boxes.shape[axis] < COORDINATES + (not task.scores):
        needs = "4 coordinates" if task.scores else "4 coordinates and the scores, or name an output as scores"
        raise CaseError(f"{task.boxes} has shape {list(boxes.shape)}. Set axis to the one that holds {needs}.")
    images = boxes.shape[0] if boxes.ndim > 2 and axis else 1
    rows = _rows(boxes, axis, images)
    scores = _scores(sample[task.scores], axis, rows) if task.scores else rows[..., COORDINATES:]
    classes = _scores(sample[task.classes], axis, rows)[..., 0] if task.classes else [None] * images
    if scores.shape[-1] < (needed := 2 if task.class_column else 1 if task.classes else task.class_count or 1):
        key = "class_column" if task.class_column else "class_count"
        raise CaseError(f"{key} needs {needed} values for each box beside its coordinates, not {scores.shape[-1]}.")
    if task.class_column:
        scores, classes = scores[..., :1], scores[..., 1].round()
    scores = scores[..., : task.class_count]
    return [_select(*image, task) for image in zip(rows, scores, classes, strict=True)]


def _coordinate_axis(boxes: Array, task: Detection) -> int:
    if task.scores:
        return -1 if boxes.shape[-1:] == (COORDINATES,) else 1
    return 1 if boxes.ndim > 3 or (boxes.ndim == 3 and COORDINATES < boxes.shape[1] < boxes.shape[2]) else -1


def _rows(array: Array, axis: int, images: int) -> Array:
    """As [images, candidates, columns]."""
    columns = array.shape[axis]
    return np.moveaxis(array, axis, -1).reshape(images, array.size // images // columns, columns).astype(np.float64)


def _scores(scores: Array, axis: int, rows: Array) -> Array:
    images, candidates = rows.shape[:2]
    if scores.size == images * candidates:
        return scores.reshape(images, candidates, 1).astype(np.float64)
    for class_axis in (axis, -1, 1):
        if -scores.ndim <= class_axis < scores.ndim and scores.size == images * candidates * scores.shape[class_axis]:
            return _rows(scores, class_axis, images)
    raise CaseError(f"an output of shape {list(scores.shape)} does not hold a row for each of {candidates} boxes.")


def _select(rows: Array, scores: Array, given_classes: Array | None, task: Detection) -> Detections:
    box, column = np.nonzero(scores >= task.confidence)
    order = np.argsort(-scores[box, column], kind="stable")[: task.top_k]
    corners = _corners(rows[box[order], :COORDINATES], task.box_format)
    classes = column[order] if given_classes is None else given_classes[box[order]]
    kept = np.ones(len(order), bool)
    count = 0
    for best in range(len(order)):
        if kept[best]:
            if (count := count + 1) == task.max_boxes:
                kept[best + 1 :] = False
                break
            rivals = best + 1 + np.flatnonzero(kept[best + 1 :] & (classes[best + 1 :] == classes[best]))
            kept[rivals] = ~(_iou(corners[best], corners[rivals]) > task.nms_iou)
    class_count = scores.shape[1] if given_classes is None else task.class_count
    return Detections(corners[kept], classes[kept], scores[box, column][order][kept], class_count)


def _corners(boxes: Array, box_format: str) -> Array:
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "xywh":
        second = first + second
    elif box_format == "cxcywh":
        first, second = first - second / 2, first + second / 2
    return np.hstack([np.minimum(first, second), np.maximum(first, second)])


def overlap(box: Array, others: Array, crowd: Array | bool = False) -> Array:
    """Intersection over union; for a crowd, over the box's own area."""
    with np.errstate(all="ignore"):
        shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
        own = (box[2:] - box[:2]).prod()
        union = np.where(crowd, own, own + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared)
        return np.asarray(np.nan_to_num(shared / union))


def _iou(box: Array, others: Array) -> Array:
    """A box with no area still matches itself."""
    return np.where((others == box).all(axis=1), 1.0, overlap(box, others))


def _matches(found: Detections, wanted: Detections, least_iou: float) -> int:
    free = np.ones(len(wanted.classes), bool)
    for box, label in zip(found.corners, found.classes, strict=True):
        overlaps = np.where(free & (wanted.classes == label), _iou(box, wanted.corners), 0.0)
        if overlaps.max(initial=0) >= least_iou:
            free[overlaps.argmax()] = False
    return int(np.count_nonzero(~free))
