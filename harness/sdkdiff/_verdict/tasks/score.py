"""Scoring one run on its case's task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.tasks import agreement, detection
from sdkdiff._verdict.tasks.outputs import column, numbers, only_output, postprocessed
from sdkdiff._verdict.tasks.settings import Detection, Match, Segmentation, Task, TopK, task_of


@dataclass(frozen=True)
class Score:
    metric: str
    value: float
    minimum: float
    items: int
    """How many results it rests on."""
    detail: str = ""

    @property
    def met(self) -> bool:
        return self.value >= self.minimum

    def __str__(self) -> str:
        text = f"{self.metric} is {self.value:.3f}" + ("" if self.met else f", under the minimum of {self.minimum:g}")
        return f"{text} ({self.detail})" if self.detail else text


def score(runner: Runner, case: Case, actual: Sequence[Sample], expected: Sequence[Sample]) -> Score:
    """Raises CaseError if the task does not fit the case."""
    task = task_of(case)
    try:
        expected = postprocessed(runner, case, task, expected)
        right = _measure(task, expected, expected)
    except CaseError as error:
        raise CaseError(f"{case.name}: [task]: {error}") from error
    try:
        return _measure(task, postprocessed(runner, case, task, actual), expected)
    except CaseError as error:  # The task fits the reference's outputs, so the fault is in the run's.
        return Score(right.metric, 0.0, task.minimum, right.items, str(error).rstrip("."))


def _measure(task: Task, actual: Sequence[Sample], expected: Sequence[Sample]) -> Score:
    if isinstance(task, Detection):
        task = task.model_copy(update={"boxes": task.boxes or only_output(expected, "boxes")})
        for name in filter(None, (task.boxes, task.scores, task.classes)):
            numbers(actual, name)
        value, boxes, detail = detection.f1(actual, expected, task)
        return Score("detection F1", value, task.minimum, boxes, detail)
    if isinstance(task, Match):
        names = [task.output] if task.output else list(expected[0])
        columns = [map(agreement.same, column(actual, name), column(expected, name)) for name in names]
        equal = sum(map(all, zip(*columns, strict=True)))
        count = len(expected)
        return Score("the share of equal results", equal / count, task.minimum, count, f"{equal} of {count}")
    assert isinstance(task, TopK | Segmentation)
    name = task.output or only_output(expected, "output")
    pairs = list(zip(numbers(actual, name), numbers(expected, name), strict=True))
    if any(got.shape != want.shape or not want.size for got, want in pairs):
        raise CaseError(f"{name} is empty or has the wrong shape.")
    if isinstance(task, TopK):
        rows = sum(math.prod(agreement.class_rows(want, task).shape[:-1]) for _, want in pairs)
        return Score(f"top-{task.k} agreement", agreement.top_k_agreement(pairs, task), task.minimum, rows)
    return Score("segmentation IoU", agreement.mean_iou(pairs, task), task.minimum, len(pairs))
