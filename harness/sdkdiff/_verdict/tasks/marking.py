"""A run's outputs against the case's true labels."""

import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdkdiff._cases.case import Case, LabelKind, Labels
from sdkdiff._cases.images import height_and_width
from sdkdiff._cases.sample_set import shapes_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.settings import UserSettings
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.tasks import detection
from sdkdiff._verdict.tasks.mark_classes import Classifier, class_output, edit_distance
from sdkdiff._verdict.tasks.mark_pictures import OVERLAPS, box_results, check_classes, pixel_counts, predicted_masks
from sdkdiff._verdict.tasks.marks import IGNORED, RIGHT, Marks, Rule, count_rows
from sdkdiff._verdict.tasks.outputs import column, numbers, only_output, postprocessed, unpadded
from sdkdiff._verdict.tasks.settings import Detection, Match, Segmentation, Task, TopK, task_of

_TASK_KINDS = {
    LabelKind.CLASSES: "top-k",
    LabelKind.TEXT: "match",
    LabelKind.MASKS: "segmentation",
    LabelKind.BOXES: "detection",
}


class Marker:
    """Marks one run of a labelled case, in as many batches as it comes in."""

    def __init__(self, runner: Runner, case: Case) -> None:
        assert case.labels
        self._runner, self.case, self.labels = runner, case, case.labels
        self.classifier = functools.cache(functools.partial(Classifier, self.labels))

    @functools.cached_property
    def _input_shapes(self) -> list[tuple[int, ...]]:
        return [shapes.get(self.case.model.input_names[0], ()) for shapes in shapes_of(self.case.inputs)]

    def batch_size(self, number: int) -> int:
        return next(iter(self._input_shapes[number]), 1)

    def frame(self, number: int) -> tuple[int, int] | None:
        """The height and width of a sample's first input, if it can be a picture."""
        shape = self._input_shapes[number]
        return height_and_width(shape, UserSettings()) if len(shape) > 2 else None

    def marks(self, numbers: range, outputs: Sequence[Sample]) -> Marks | None:
        """None if none of these samples has a label. Raises CaseError if the labels do not fit the outputs."""
        case, labels = self.case, self.labels
        if all(labels.samples[number] is None for number in numbers):
            return None
        kind = _TASK_KINDS[labels.kind]
        task = task_of(case if case.task else dataclasses.replace(case, task={"kind": kind}))
        try:
            if task.kind != kind:
                raise CaseError(f'they are {labels.kind}, which [task] must score as kind = "{kind}".')
            results = postprocessed(self._runner, case, task, unpadded(case.model, outputs))
            marks = _Batch(self, labels, numbers, results).marks(task)
        except CaseError as error:
            raise CaseError(f"{case.name}: labels: {error}") from error
        return dataclasses.replace(marks, max_drop=labels.max_drop)


@dataclass
class _Batch:
    marker: Marker
    labels: Labels
    numbers: range
    """Of the samples whose `outputs` these are."""
    outputs: Sequence[Sample]
    items: list[tuple[str, int]] = dataclasses.field(default_factory=list)

    def marks(self, task: Task) -> Marks:
        if isinstance(task, TopK):
            return self._classes(task)
        if isinstance(task, Segmentation):
            return self._masks(task)
        if isinstance(task, Detection):
            return self._boxes(task)
        assert isinstance(task, Match)
        return self._text(task)

    def _batches(self, rows_of: Callable[[int], Sequence[object] | Array]) -> Iterator[tuple[int, Any, Any]]:
        """Each labelled sample's place in `outputs`, its rows and its labels, as many of the one as of the other."""
        for at, number in enumerate(self.numbers):
            if (truth := self.labels.samples[number]) is None:
                continue
            rows = rows_of(at)
            truth = truth[None] if self.labels.kind is LabelKind.BOXES else truth
            if len(truth) == 1 and len(rows) == self.marker.batch_size(number):
                if self.labels.of_pictures:  # The other rows are copies that fill a fixed batch.
                    rows = rows[:1]
                elif self.labels.kind is LabelKind.CLASSES:
                    truth = truth.repeat(len(rows))
            name = self.marker.case.sample_name(number)
            if len(rows) != len(truth):
                raise CaseError(
                    f"{name} has {len(truth)} label(s), and the output has {len(rows)} row(s) for it. "
                    "Give a label for each row, or give [task] a postprocess that leaves one result."
                )
            self.items += [(f"{name}[{row}]" if len(rows) > 1 else name, number) for row in range(len(rows))]
            yield at, rows, truth

    def _made(self, metric: str, rule: Rule, counts: Sequence[Array], classes: Sequence[str] = ()) -> Marks:
        names, samples = zip(*self.items, strict=True)
        return Marks(metric, rule, names, np.array(samples), count_rows(counts), tuple(classes))

    def _classes(self, task: TopK) -> Marks:
        column(self.outputs, name := class_output(self.outputs[0], task))
        classifier = self.marker.classifier(task, name)
        hits: list[bool] = []
        classes: list[str] = []
        for number, rows, truth in self._batches(lambda number: classifier.rows(self.outputs[number])):
            hits += classifier.hits(rows, truth, self.outputs[number]).tolist()
            classes += map(classifier.shown, truth)
        marks = self._made(f"top-{task.k} accuracy", "share", [np.array([[hit], [1]]) for hit in hits], classes)
        return dataclasses.replace(marks, chance=min(task.k / classifier.class_count, 1))

    def _text(self, task: Match) -> Marks:
        results = column(self.outputs, name := task.output or only_output(self.outputs, "output"))
        if any(result.dtype.kind == "f" for result in results):
            raise CaseError(f"{name} holds scores, not text. Give [task] a postprocess that decodes them.")
        counts = []
        # A reader that finds nothing in a picture may give no rows at all.
        for _, rows, truth in self._batches(lambda at: results[at].reshape(-1) if results[at].size else [""]):
            for pair in zip(rows, truth, strict=True):
                got, want = (unicodedata.normalize("NFC", str(text).replace("\xa0", " ").strip()) for text in pair)
                counts.append(np.array([[len(want) - edit_distance(got, want)], [len(want)]]))
        return self._made("1 - character error rate", "share", counts)

    def _masks(self, task: Segmentation) -> Marks:
        outputs = numbers(self.outputs, task.output or only_output(self.outputs, "output"))
        predicted = [
            predicted_masks(output, task, self.marker.batch_size(number), self.marker.frame(number))
            for output, number in zip(outputs, self.numbers, strict=True)
        ]
        counts: list[Array] = []
        for at, rows, truth in self._batches(lambda at: predicted[at][0]):
            check_classes(truth, predicted[at][1], self.marker.case.sample_name(self.numbers[at]))
            counts += map(pixel_counts, rows, truth)
        return self._made("mIoU", "mean of classes", counts, self.labels.classes)

    def _boxes(self, task: Detection) -> Marks:
        task = task.model_copy(update={"boxes": task.boxes or only_output(self.outputs, "boxes")})
        for name in filter(None, (task.boxes, task.scores, task.classes)):
            numbers(self.outputs, name)
        counts: list[Array] = []
        tables = []
        for number, (found,), (truth,) in self._batches(lambda number: detection.detect(self.outputs[number], task)):
            if self.labels.classes and found.class_count not in (None, len(self.labels.classes)):
                raise CaseError(
                    f"they have {len(self.labels.classes)} class(es), and the output has scores for "
                    f"{found.class_count}. Name each of the model's, in order, with --classes."
                )
            if task.normalised:
                height, width = self.marker.frame(self.numbers[number]) or (1, 1)
                found = dataclasses.replace(found, corners=found.corners * [width, height, width, height])
            if task.metric == "f1":
                hits = box_results(found, truth, np.array([task.match_iou]))[:, -1]
                counts.append(
                    np.array([[2 * np.sum(hits == RIGHT)], [np.sum(hits != IGNORED) + np.sum(truth[:, 5] == 0)]])
                )
                continue
            results = box_results(found, truth)
            tables.append(np.column_stack([np.full(len(results), len(counts)), results]))
            true_boxes = np.bincount(truth[truth[:, 5] == 0, 4].astype(int))
            counts.append(np.stack([0 * true_boxes, true_boxes]))
        if task.metric == "f1":
            return self._made(f"F1 at IoU {task.match_iou:g}", "share", counts)
        metric = f"mAP at IoU {OVERLAPS[0]:g} to {OVERLAPS[-1]:g}"
        marks = self._made(metric, "average precision", counts, self.labels.classes)
        return dataclasses.replace(marks, detections=np.concatenate(tables))
