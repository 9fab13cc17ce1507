"""A few of a detector's pictures with the boxes that the reference and each run find there, for the report to draw."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._runs.records import Box, CaseRecord, Scene
from sdkdiff._runs.thumbnails import thumbnail
from sdkdiff._verdict.parts import Squashed, find_parts, joining_node
from sdkdiff._verdict.tasks.detection import COORDINATES, detect, with_outputs_named
from sdkdiff._verdict.tasks.outputs import postprocessed, unpadded
from sdkdiff._verdict.tasks.settings import Detection, task_of

_MOST_SCENES = 4
_SAMPLES_SEARCHED = 32
_MOST_BOXES = 20
_SIDE = 320
_CHANNELS = (1, 3)
_LARGEST_FRACTION = 2.0
"""Boxes in fractions of the picture may reach somewhat beyond it."""

Boxes = tuple[Box, ...]


def with_scenes(checker: Checker, case: Case, record: CaseRecord, runs: Sequence[Checked]) -> CaseRecord:
    """`runs` are those of the record, and `case` what they ran. Anything but a detector of pictures stays as it is."""
    first = case.inputs[0].get(next(iter(case.model.input_names), ""))
    if case.made_up_inputs or first is None or _as_rows(first) is None:
        return record
    try:
        if not (task := _detection_task(checker, case)):
            return record
        right = _boxes(checker, case, task, checker.reference.outputs(case))
    except CaseError:
        return record
    found = [_boxes_if_any(checker, case, task, run.outcome.outputs) for run in runs]

    def interest(number: int) -> tuple[int, int]:
        # The parts of a run must choose alike, for `merge`.
        others = found if len({run.toolchain.name for run in runs}) > 1 else []
        return sum(abs(len(each[number]) - len(right[number])) for each in others if each), len(right[number])

    chosen = sorted(sorted(range(len(right)), key=interest, reverse=True)[:_MOST_SCENES])
    scenes = tuple(_scene(case, record, number, right[number]) for number in chosen)
    with_boxes = (
        dataclasses.replace(run, boxes=tuple(own[number] for number in chosen if own))
        for run, own in zip(record.runs, found, strict=True)
    )
    return dataclasses.replace(record, scenes=scenes, runs=tuple(with_boxes))


def _detection_task(checker: Checker, case: Case) -> Detection | None:
    """The case's own. Without one, an output of four coordinates joined to scores is taken for a detector's."""
    if case.task:
        return task if isinstance(task := task_of(case), Detection) else None
    name, *others = case.model.output_names
    if others or not joining_node(case.model.index, name):
        return None
    right = checker.reference.outputs(case)
    boxes, *rest = find_parts(case, right, checker.reference)[name]
    if right[0][name].ndim != 3 or [part.squashed for part in rest] != [Squashed.SCORES]:
        return None
    for axis in (1, 2):
        if np.array_equal(np.flatnonzero(boxes.masks[0].all(axis=(0, 3 - axis))), np.arange(COORDINATES)):
            rows = np.moveaxis(right[0][name], axis, -1)[..., :COORDINATES]
            are_corners = bool((rows[..., 2:] >= rows[..., :2]).all())
            return Detection(
                kind="detection",
                axis=axis,
                box_format="xyxy" if are_corners else "cxcywh",
                normalised=bool(rows.max() <= _LARGEST_FRACTION),
            )
    return None


def _boxes_if_any(checker: Checker, case: Case, task: Detection, outputs: Sequence[Sample]) -> list[Boxes]:
    try:
        return _boxes(checker, case, task, outputs) if len(outputs) == len(case.inputs) else []
    except CaseError:
        return []


def _boxes(checker: Checker, case: Case, task: Detection, outputs: Sequence[Sample]) -> list[Boxes]:
    """For each of the first samples, those of its first picture, in fractions of it."""
    results = postprocessed(checker.runner, case, task, unpadded(case.model, outputs[:_SAMPLES_SEARCHED]))
    task = with_outputs_named(task, results)
    found = []
    for number, result in enumerate(results):
        (first, *_), (height, width, _) = detect(result, task), _pixels(case, number).shape
        corners = first.corners / (1 if task.normalised else [width, height, width, height])
        rows = np.column_stack([corners.clip(-1, 2), first.classes, first.confidences]).round(3)
        found.append(tuple(Box(*row) for row in rows[np.isfinite(rows).all(axis=1)][:_MOST_BOXES].tolist()))
    return found


def _scene(case: Case, record: CaseRecord, number: int, right: Boxes) -> Scene:
    """Drawn from the tensor, so it is what the model saw: resized, padded, and with its contrast stretched."""
    from PIL import Image

    pixels = np.nan_to_num(_pixels(case, number).astype(np.float32))
    levels = np.rint(255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    picture = Image.fromarray(levels if levels.shape[-1] > 1 else levels[..., 0])
    name = case.sample_name(number) if case.origins or not record.samples else f"sample {record.samples[number]}"
    return Scene(name, thumbnail(picture, _SIDE), picture.width / picture.height, right)


def _pixels(case: Case, number: int) -> Array:
    if (rows := _as_rows(case.inputs[number][case.model.input_names[0]])) is None:
        raise CaseError("not every sample is a picture")
    return rows


def _as_rows(batch: Array) -> Array | None:
    """The first picture of a batch, as [height, width, channels]."""
    if batch.ndim != 4 or not batch.size or batch.dtype.kind not in "fiu":
        return None
    if batch.shape[1] in _CHANNELS:
        return np.asarray(np.moveaxis(batch[0], 0, -1))
    return np.asarray(batch[0]) if batch.shape[-1] in _CHANNELS else None
