"""From a detector's outputs to its boxes. Each box is a row of x1, y1, x2, y2, score and class."""

from collections.abc import Mapping

import numpy as np

Outputs = Mapping[str, np.ndarray]

_LOWEST_SCORE, _MOST_CANDIDATES, _NMS_IOU = 0.1, 300, 0.45


def yolo_boxes(outputs: Outputs) -> np.ndarray:
    rows = outputs["output0"][0].T
    return _suppressed(_corners(rows[:, :4]), rows[:, 4:])


def cut_yolo_boxes(outputs: Outputs) -> np.ndarray:
    """Each side's distance from a cell's centre comes as 16 logits, one for each number of cells."""
    corners, scores = [], []
    for stride in (8, 16, 32):
        logits = outputs[f"box{stride}"][0]
        distances = np.arange(16) @ softmax(logits.reshape(4, 16, -1), axis=1)
        centres = np.indices(logits.shape[1:])[::-1].reshape(2, -1) + 0.5
        corners.append(np.concatenate([centres - distances[:2], centres + distances[2:]]).T * stride)
        scores.append(outputs[f"score{stride}"][0].reshape(-1, centres.shape[1]).T)
    return _suppressed(np.concatenate(corners), np.concatenate(scores))


def blazeface_boxes(outputs: Outputs) -> np.ndarray:
    """Offsets are in pixels of a 128 by 128 picture, from two anchors a cell of a fine grid and six of a coarse one."""
    grids = [
        np.repeat((np.indices((cells, cells))[::-1].reshape(2, -1).T + 0.5) * 128 / cells, anchors, axis=0)
        for cells, anchors in ((16, 2), (8, 6))
    ]
    offsets = outputs["regressors"][0, :, :4]
    centred = np.concatenate([offsets[:, :2] + np.concatenate(grids), offsets[:, 2:]], axis=1)
    return _suppressed(_corners(centred), sigmoid(outputs["classificators"][0]))


def detr_boxes(outputs: Outputs) -> np.ndarray:
    """The last class means that there is no object."""
    return _suppressed(_corners(outputs["pred_boxes"][0]), softmax(outputs["logits"][0])[:, :-1])


def overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    shared = (np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
    areas = (box[2:4] - box[:2]).clip(0).prod() + (others[:, 2:4] - others[:, :2]).clip(0).prod(axis=1)
    return shared / np.maximum(areas - shared, 1e-12)


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    powers = np.exp(logits.astype(np.float64) - logits.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def _corners(centred: np.ndarray) -> np.ndarray:
    return np.concatenate([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2], axis=1)


def _suppressed(corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    boxes = np.column_stack([corners, scores.max(axis=1), scores.argmax(axis=1)])
    boxes = boxes[boxes[:, 4] >= _LOWEST_SCORE]
    boxes = boxes[np.argsort(-boxes[:, 4], kind="stable")][:_MOST_CANDIDATES]
    kept = []
    while len(boxes):
        best, boxes = boxes[0], boxes[1:]
        kept.append(best)
        boxes = boxes[(overlaps(best, boxes) <= _NMS_IOU) | (boxes[:, 5] != best[5])]
    return np.reshape(kept, (-1, 6))
