"""Gathering what the HTML report draws, while the case and the toolchain are still at hand."""

import base64
import contextlib
import dataclasses
import io
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sdkdiff._cases import images
from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._cases.picture_file import pages
from sdkdiff._check.agreement import furthest_apart
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._core.digest import code_digest, digest
from sdkdiff._core.errors import OUR_BUG, CaseError, UsageError
from sdkdiff._core.outcome import Array, Outcome, Sample
from sdkdiff._core.status import Worse
from sdkdiff._diagnose.layers import layer_errors
from sdkdiff._diagnose.patterns import describe_error
from sdkdiff._runs.decision import RunStep
from sdkdiff._runs.folder import read_outcome
from sdkdiff._runs.plan import Plan
from sdkdiff._runs.records import Box, CaseRecord, Detail, RunRecord, Scene
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.parts import Squashed, find_parts, joining_node
from sdkdiff._verdict.statistics import distance
from sdkdiff._verdict.tasks.detection import COORDINATES, detect, with_outputs_named
from sdkdiff._verdict.tasks.outputs import postprocessed, unpadded
from sdkdiff._verdict.tasks.settings import Detection, task_of

if TYPE_CHECKING:
    from PIL.Image import Image

_LOG = logging.getLogger(__name__)
_LOG_CHARACTERS = 4000
_VALUES_SHOWN = 96
_MOST_CHANNELS = 128
_MOST_PIXELS = 48
_MOST_LAYERS = 400
_MOST_SCENES = 4
_SAMPLES_SEARCHED = 32
_MOST_BOXES = 20
_SCENE_SIDE = 320
_CHANNELS = (1, 3)
_LARGEST_FRACTION = 2.0
"""Boxes in fractions of the picture may reach somewhat beyond it."""

_Boxes = tuple[Box, ...]
_THUMBNAIL_SIDE = 112
_MOST_EACH_WAY = 12


@dataclass(frozen=True)
class DetailWork:
    position: int
    ref: CaseRef
    run: RunRecord
    outcome: Outcome
    to_trace: tuple[tuple[Toolchain, str], ...]
    """The toolchains whose layers are to be drawn, B last, each with the cache key of its run."""

    @classmethod
    def of(cls, step: RunStep, ref: CaseRef, folder: Path, plan: Plan | None) -> "DetailWork":
        """Without a plan, no toolchain is run again."""
        kept = step.run.outcome_file  # None is kept for a run that only got dearer.
        outcome = read_outcome(folder / kept) if kept else Outcome()
        own = plan and plan.for_case(step.case.options)
        sides = [(own.swept(run.variant, run.side), run.cache_key) for run in step.sides] if own else []
        usable = all(toolchain.profile.takes_any_model for toolchain, _ in sides) and _needs_tracing(step)
        return cls(step.case.position, ref, step.run, outcome, tuple(sides) if usable else ())

    def __call__(self, checker: Checker) -> tuple[int, Detail]:
        detail = Detail(self.run.variant, self.run.side, log=self.outcome.log[-_LOG_CHARACTERS:])
        # A picture is not worth failing a finished run for, so whatever cannot be had is left out.
        try:
            case = self.ref.load()
            if case.sequences:  # The single steps that were judged are not the case's own.
                return self.position, detail
            detail = self._with_values(detail, checker, case)
            if self.to_trace:
                few = furthest_apart(checker.reference.outputs(case), self.outcome.outputs)
                *before, after = (_by_layer(checker, case, few, *side) for side in self.to_trace)
                detail = dataclasses.replace(detail, by_layer=after, by_layer_before=before[0] if before else ())
        except UsageError:
            pass
        except Exception:
            _LOG.exception("The pictures of %s are missing; %s.", self.ref.name, OUR_BUG)
        return self.position, detail

    def _with_values(self, detail: Detail, checker: Checker, case: Case) -> Detail:
        verdict, right = self.run.verdict, checker.reference.outputs(case)
        lost = {part: it.output for part, it in verdict.lost.items() if it.output and verdict.status.passing}
        name = next(iter(lost.values()), verdict.output or case.model.output_names[0])
        # The ordinary noise of boxes is larger than the whole of the scores that are lost beside them.
        parts = [it for it in find_parts(case, right, checker.reference)[name] if it.name in lost] if lost else []
        masks = [np.any(each, axis=0) for each in zip(*(part.masks for part in parts), strict=True)]
        samples = [
            (got[name].reshape(want[name].shape), want[name], masks[number] if masks else True)
            for number, (got, want) in enumerate(zip(self.outcome.outputs, right, strict=False))
            if name in got and name in want and 0 < got[name].size == want[name].size
            if got[name].dtype.kind not in "OUS" and want[name].dtype.kind not in "OUS"
        ]
        if not samples:
            return detail
        actual, expected, matters = max(samples, key=lambda sample: _absolute_error(*sample).max())
        error = _absolute_error(actual, expected, matters)
        start = max(0, min(int(error.argmax()) - _VALUES_SHOWN // 2, error.size - _VALUES_SHOWN))
        planes = _as_planes(error)
        return dataclasses.replace(
            detail,
            pattern="" if masks else describe_error(actual, expected),
            shape=expected.shape,
            start=start,
            expected=_rounded(expected.ravel()[start : start + _VALUES_SHOWN]),
            actual=_rounded(actual.ravel()[start : start + _VALUES_SHOWN]),
            by_channel=_rounded(_pooled(planes.max(axis=(1, 2)), _MOST_CHANNELS)),
            channels=len(planes),
            by_position=tuple(map(_rounded, _pooled(_pooled(planes.max(axis=0).T, _MOST_PIXELS).T, _MOST_PIXELS))),
        )


def _needs_tracing(step: RunStep) -> bool:
    """B's values are wrong, and the layer-wise comparison has not already measured each layer."""
    worse_values = any(fault.kind is Worse.VALUES for fault in step.run.faults) and step.run.verdict.metrics
    measured = all(run.layers and run.layers.subgraphs for run in step.sides)
    return bool(worse_values) and not measured and len(step.case.operators) > 1


def _by_layer(
    checker: Checker, case: Case, samples: tuple[int, ...], toolchain: Toolchain, run_key: str
) -> tuple[tuple[str, float], ...]:
    key = run_key and digest("layers", run_key, samples, code_digest("_diagnose", "_verdict"))
    layers = checker.cache.get(key) if key else None
    if layers is None:
        case = case.with_samples(samples) if 0 < len(samples) < len(case.inputs) else case
        layers = [(layer.node, layer.accumulated) for layer in layer_errors(checker, toolchain, case)]
        if key:
            checker.cache.put(key, layers)
    return tuple((node, error) for node, error in layers[:: math.ceil(len(layers) / _MOST_LAYERS) or 1])


def _absolute_error(actual: Array, expected: Array, matters: Array | bool) -> Array:
    return np.where(matters, distance(actual.astype(np.float64), expected.astype(np.float64)), 0.0)


def _as_planes(error: Array) -> Array:
    """The worst over the batch, as channels by rows by columns. ONNX puts channels on axis 1."""
    if error.ndim < 2:
        return error.reshape(-1, 1, 1)
    planes: Array = error.max(axis=0)
    return planes.reshape(len(planes), -1, planes.shape[-1] if error.ndim > 2 else 1)


def _pooled(values: Array, most: int) -> Array:
    """At most `most` entries along the first axis, each the largest of those that it stands for."""
    pooled: Array = np.maximum.reduceat(values, np.arange(0, len(values), math.ceil(len(values) / most)))
    return pooled


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.5g}") for value in values.astype(np.float64))


def with_scenes(checker: Checker, case: Case, record: CaseRecord, runs: Sequence[Checked]) -> CaseRecord:
    """With a few of a detector's pictures, and the boxes that the reference and each run find there.

    `runs` are those of the record, and `case` what they ran. Anything but a detector of pictures stays as it is.
    """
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


def _boxes_if_any(checker: Checker, case: Case, task: Detection, outputs: Sequence[Sample]) -> list[_Boxes]:
    try:
        return _boxes(checker, case, task, outputs) if len(outputs) == len(case.inputs) else []
    except CaseError:
        return []


def _boxes(checker: Checker, case: Case, task: Detection, outputs: Sequence[Sample]) -> list[_Boxes]:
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


def _scene(case: Case, record: CaseRecord, number: int, right: _Boxes) -> Scene:
    """Drawn from the tensor, so it is what the model saw: resized, padded, and with its contrast stretched."""
    from PIL import Image

    pixels = np.nan_to_num(_pixels(case, number).astype(np.float32))
    levels = np.rint(255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    picture = Image.fromarray(levels if levels.shape[-1] > 1 else levels[..., 0])
    name = case.sample_name(number) if case.origins or not record.samples else f"sample {record.samples[number]}"
    return Scene(name, _thumbnail(picture, _SCENE_SIDE), picture.width / picture.height, right)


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


def flipped_pictures(case: Case, runs: Iterable[RunRecord]) -> dict[str, str]:
    """Small copies of the labelled pictures whose results changed, by the item's name."""
    pictures = {}
    for score in (run.difference.score for run in runs if run.difference and run.difference.score):
        for names, samples in ((score.lost, score.lost_samples), (score.gained, score.gained_samples)):
            for name, number in list(zip(names, samples, strict=True))[:_MOST_EACH_WAY]:
                if name not in pictures and case.origins and case.origins[number].suffix.lower() in images.SUFFIXES:
                    with contextlib.suppress(CaseError):  # It was read once already; the score does not depend on it.
                        pictures[name] = _thumbnail(next(pages(case.origins[number])).for_display(), _THUMBNAIL_SIDE)
    return pictures


def _thumbnail(picture: "Image", side: int) -> str:
    """A JPEG file in base 64."""
    small = picture.convert("RGB")
    small.thumbnail((side, side))
    small.save(file := io.BytesIO(), "JPEG")
    return base64.b64encode(file.getvalue()).decode()
