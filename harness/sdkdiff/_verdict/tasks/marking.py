"""Marking a run's classes, text, masks or boxes against the case's true labels."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdkdiff._cases.case import UNLABELLED_PIXEL, Case, LabelKind, Labels
from sdkdiff._cases.images import height_and_width
from sdkdiff._cases.labels.boxes import CROWD, GROUPING
from sdkdiff._cases.labels.geometry import Frame, in_proportion
from sdkdiff._cases.labels.table import class_name
from sdkdiff._cases.sample_set import shapes_of
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.settings import UserSettings
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.tasks.detection import Detections, detect, overlap, with_outputs_named
from sdkdiff._verdict.tasks.marks import IGNORED, RIGHT, WRONG, Marks, Rule, count_rows
from sdkdiff._verdict.tasks.outputs import (
    class_rows,
    column,
    numbers,
    only_output,
    pixel_classes,
    postprocessed,
    unpadded,
)
from sdkdiff._verdict.tasks.settings import Detection, Match, Segmentation, Task, TopK, task_of
from sdkdiff._worker import values

_TASK_KINDS = {
    LabelKind.CLASSES: "top-k",
    LabelKind.TEXT: "match",
    LabelKind.MASKS: "segmentation",
    LabelKind.BOXES: "detection",
}
_NUMBER = re.compile(r"\+?([0-9]{1,9})")
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_MOST_BOXES_OF_A_CLASS = 100
"""Both are COCO's."""
_MOST_CLASSES = 4096
"""Bounds the memory that a run's garbage can take."""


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
        column(self.outputs, name := _class_output(self.outputs[0], task))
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
                said, meant = (_words(text) if task.metric == "wer" else text for text in (got, want))
                counts.append(np.array([[len(meant) - _edit_distance(said, meant)], [len(meant)]]))
        return self._made(f"1 - {'word' if task.metric == 'wer' else 'character'} error rate", "share", counts)

    def _masks(self, task: Segmentation) -> Marks:
        outputs = numbers(self.outputs, task.output or only_output(self.outputs, "output"))
        predicted = [
            _predicted_masks(output, task, self.marker.batch_size(number), self.marker.frame(number))
            for output, number in zip(outputs, self.numbers, strict=True)
        ]
        counts: list[Array] = []
        for at, rows, truth in self._batches(lambda at: predicted[at][0]):
            _check_classes(truth, predicted[at][1], self.marker.case.sample_name(self.numbers[at]))
            counts += map(_pixel_counts, rows, truth)
        return self._made("mIoU", "mean of classes", counts, self.labels.classes)

    def _boxes(self, task: Detection) -> Marks:
        task = with_outputs_named(task, self.outputs)
        if task.metric == "map" and task.map_confidence is not None:
            task = task.model_copy(update={"confidence": task.map_confidence})
        counts: list[Array] = []
        tables, names = [], self.labels.classes
        for number, (found,), (truth,) in self._batches(lambda number: detect(self.outputs[number], task)):
            if names[:1] == (GROUPING,) and found.class_count == len(names) - 1:
                found = dataclasses.replace(found, classes=found.classes + 1)
            elif names and found.class_count not in (None, len(names)):
                raise CaseError(
                    f"they have {len(names)} class(es), and the output has scores for "
                    f"{found.class_count}. Name each of the model's, in order, with --classes."
                )
            elif found.class_count and (highest := truth[:, 4].max(initial=0)) >= found.class_count:
                raise CaseError(f"a box is of class {highest:g}, and the output has 0 to {found.class_count - 1}.")
            if task.normalised:
                height, width = self.marker.frame(self.numbers[number]) or (1, 1)
                found = dataclasses.replace(found, corners=found.corners * [width, height, width, height])
            if task.metric == "f1":
                hits = _box_results(found, truth, np.array([task.match_iou]))[:, -1]
                counts.append(
                    np.array([[2 * np.sum(hits == RIGHT)], [np.sum(hits != IGNORED) + np.sum(truth[:, 5] == 0)]])
                )
                continue
            results = _box_results(found, truth)
            tables.append(np.column_stack([np.full(len(results), len(counts)), results]))
            true_boxes = np.bincount(truth[truth[:, 5] == 0, 4].astype(int))
            counts.append(np.stack([0 * true_boxes, true_boxes]))
        if task.metric == "f1":
            return self._made(f"F1 at IoU {task.match_iou:g}", "share", counts)
        metric = f"mAP at IoU {_OVERLAPS[0]:g} to {_OVERLAPS[-1]:g}"
        marks = self._made(metric, "average precision", counts, self.labels.classes)
        return dataclasses.replace(marks, detections=np.concatenate(tables))


def _class_output(sample: Sample, task: TopK) -> str:
    """Of a classifier's outputs, its own decision if it gives one, as scikit-learn's do, and else its scores."""
    names = [name for name in sample if values.owner(name) == name]
    decisions = [name for name in names if sample[name].dtype.kind != "f" and _is_column(sample[name])]
    scores = [name for name in names if sample[name].dtype.kind == "f"]
    chosen = [task.output] if task.output else (decisions if task.k == 1 else []) or scores or names
    if len(chosen) != 1:
        raise CaseError(
            f'say which output holds the classes: in [task], kind = "top-k" and output = one of {", ".join(chosen)}.'
        )
    return chosen[0]


def _is_column(array: Array) -> bool:
    return array.size == (len(array) if array.ndim else 1)


class Classifier:
    """Marks one output against labels that are classes' numbers or names."""

    def __init__(self, labels: Labels, task: TopK, name: str) -> None:
        self._task, self._name, self._given = task, name, labels.classes
        self._distinct = sorted({label for own in labels.samples if own is not None for label in own})
        # All numbers are read the same way: as names if each is one, as in a list of digits, and else as positions.
        numbers = {label for label in self._distinct if _NUMBER.fullmatch(label)}
        self._numbers_are_names = numbers <= set(self._given)
        self._numbers: dict[tuple[object, ...], dict[str, int]] = {}
        self.class_count = len(self._distinct)

    def rows(self, sample: Sample) -> Array:
        """For each row of the batch, its scores or its decision."""
        output = sample[self._name]
        if output.dtype.kind != "f" and _is_column(output):
            return output.reshape(-1)
        if output.dtype.kind in "OUS" or not output.size or (_is_column(output) and output.ndim != 1):
            shape = list(output.shape)
            raise CaseError(f"{self._name}, of shape {shape}, has no score for each class. Give [task] a postprocess.")
        rows = class_rows(output, self._task)
        return rows.reshape(-1, rows.shape[-1])

    def hits(self, rows: Array, truth: Sequence[str], sample: Sample) -> Array:
        if rows.dtype.kind in "OUS":
            return np.array([class_name(str(got)) == self.shown(label) for got, label in zip(rows, truth, strict=True)])
        keys = tuple(map(str, sample.get(self._name + values.KEYS, ())))
        width = rows.shape[1] if rows.ndim > 1 else None
        if (keys, width) not in self._numbers:
            self._numbers[keys, width] = self._numbering(keys, width)
        wanted = np.array([self._numbers[keys, width][label] for label in truth])
        if width is None:
            return np.asarray(rows == wanted)
        if width <= self._task.k:
            raise CaseError(f"{self._name} has {width} score(s), so its top {self._task.k} can never be wrong.")
        self.class_count = width
        own = rows[np.arange(len(rows)), wanted][:, None]
        # Of equal scores the first wins, as with argmax. A NaN anywhere is no answer.
        ahead = (rows > own) | ((rows == own) & (np.arange(width) < wanted[:, None]))
        return np.asarray((ahead.sum(axis=1) < self._task.k) & ~np.isnan(rows).any(axis=1))

    def shown(self, label: str) -> str:
        if not (match := _NUMBER.fullmatch(label)) or (self._numbers_are_names and label in self._given):
            return label
        return self._given[int(match[1])] if int(match[1]) < len(self._given) else match[1]

    def _numbering(self, keys: Sequence[str], width: int | None) -> dict[str, int]:
        if keys:
            return self._positions([self.shown(class_name(key)) for key in keys])
        matches = [_NUMBER.fullmatch(label) for label in self._distinct]
        if self._given and width not in (None, len(self._given)):
            raise CaseError(f"the list of classes has {len(self._given)}, and {self._name} has {width} scores.")
        if self._given:
            return self._positions(self._given)
        if all(matches):
            numbers = {label: int(match[1]) for label, match in zip(self._distinct, matches, strict=True) if match}
            if width is not None and (highest := max(numbers.values())) >= width:
                raise CaseError(f"a label is {highest}, and {self._name} has scores for the classes 0 to {width - 1}.")
            return numbers
        if any(matches) or width not in (None, len(self._distinct)):
            odd = next(label for label, match in zip(self._distinct, matches, strict=True) if not match)
            problem = "among numbers" if any(matches) else f"one of {len(self._distinct)}, for {width} scores"
            raise CaseError(
                f"the label {odd!r} is a name, {problem}, so nothing says which class each is. "
                "Give numbers, or the names in order with --classes."
            )
        # As torchvision and Keras number the folders of a data set.
        return {label: number for number, label in enumerate(self._distinct)}

    def _positions(self, names: Sequence[str]) -> dict[str, int]:
        """A line of ImageNet's list, such as `n01440764 tench`, also answers to its first word."""
        first_words = {name.split()[0]: at for at, name in enumerate(names) if name.split()}
        known = {**first_words, **{name: at for at, name in reversed(list(enumerate(names)))}}
        positions = {}
        for label in self._distinct:
            shown, number = self.shown(label), _NUMBER.fullmatch(label)
            if number and int(number[1]) < len(names) and shown == names[int(number[1])]:
                positions[label] = int(number[1])  # Two classes may have one name.
            elif shown in known and not (number and shown not in names):
                positions[label] = known[shown]
            else:
                by_position = number and names is self._given
                advice = f"They are numbered from 0 to {len(names) - 1}." if by_position else suggest(label, names)
                raise CaseError(f"the label {label!r} is not one of the classes. {advice}")
        return positions


def _words(text: str) -> list[str]:
    """Without case and punctuation, which nobody can hear."""
    spoken = (
        " " if unicodedata.category(sign).startswith("P") and sign != "'" else sign
        for sign in text.replace("\u2019", "'")
    )
    return "".join(spoken).casefold().split()


def _edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """The fewest characters or words to insert, delete or replace."""
    items, steps = np.array(list(second), object), np.arange(len(second) + 1)
    row = steps
    for count, item in enumerate(first, start=1):
        row = np.append(count, np.minimum(row[:-1] + (items != item), row[1:] + 1))
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])


def _predicted_masks(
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


def _check_classes(mask: Array, count: int | None, name: str) -> None:
    if count is not None and (beyond := mask[(mask >= count) & (mask != UNLABELLED_PIXEL)]).size:
        raise CaseError(
            f"the mask of {name} has the value {beyond[0]}, and the output has the classes 0 to {count - 1}. "
            f"Number the masks as the model does, with {UNLABELLED_PIXEL} for what is unlabelled."
        )


def _pixel_counts(predicted: Array, mask: Array) -> Array:
    """[2, classes]: each class's intersection and union. A yes-or-no prediction has just its foreground."""
    if predicted.ndim != 2 or not predicted.size:
        raise CaseError(f"the output gives classes of shape {list(predicted.shape)} for a picture. Set axis in [task].")
    truth = Frame(predicted.shape[0], predicted.shape[1]).masks(mask[None])[0]
    got, want = (array[truth != UNLABELLED_PIXEL].astype(np.int64) for array in (predicted, truth))
    if predicted.dtype == bool:
        return np.array([[0, np.sum((got > 0) & (want > 0))], [0, np.sum((got > 0) | (want > 0))]])
    possible = got[(got >= 0) & (got < _MOST_CLASSES)]
    size = max(possible.max(initial=0), want.max(initial=0)) + 1
    both, ours, theirs = (np.bincount(part, minlength=size) for part in (want[got == want], possible, want))
    return np.stack([both, ours + theirs - both])


def _box_results(found: Detections, truth: Array, levels: Array = _OVERLAPS) -> Array:
    """For each box that counts: its class and confidence, and its result at each level of IoU, by COCO's rules."""
    rows = []
    for number in np.unique(found.classes[np.isfinite(found.classes)]):
        ours = np.flatnonzero(found.classes == number)[:_MOST_BOXES_OF_A_CLASS]
        theirs = truth[truth[:, 4] == number]
        optional = theirs[:, 5] > 0
        free = np.tile(~optional, (len(levels), 1))
        for box in ours:
            overlaps = overlap(found.corners[box], theirs[:, :4], theirs[:, 5] == CROWD)
            enough = overlaps >= levels[:, None]
            results = np.where((enough & optional).any(axis=1), IGNORED, WRONG)
            for level in np.flatnonzero((enough & free).any(axis=1)):
                candidates = np.where(free[level], overlaps, -1.0)
                free[level, len(candidates) - 1 - candidates[::-1].argmax()] = False
                results[level] = RIGHT
            rows.append([number, found.confidences[box], *results])
    return np.array(rows, np.float64).reshape(-1, 2 + len(levels))
