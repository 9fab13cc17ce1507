"""Scoring one run on its case's task: its agreement with the reference over all samples, as a share from 0 to 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.statistics import flat
from sdkdiff._verdict.tasks.detection import f1, with_outputs_named
from sdkdiff._verdict.tasks.outputs import class_rows, column, numbers, only_output, pixel_classes, postprocessed
from sdkdiff._verdict.tasks.settings import Detection, Match, Segmentation, Task, TopK, task_of

Pairs = Sequence[tuple[Array, Array]]
"""Actual and expected, for each sample."""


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
        task = with_outputs_named(task, [*expected, *actual])
        value, boxes, detail = f1(actual, expected, task)
        return Score("detection F1", value, task.minimum, boxes, detail)
    if isinstance(task, Match):
        names = [task.output] if task.output else list(expected[0])
        columns = [map(_same, column(actual, name), column(expected, name)) for name in names]
        equal = sum(map(all, zip(*columns, strict=True)))
        count = len(expected)
        return Score("the share of equal results", equal / count, task.minimum, count, f"{equal} of {count}")
    assert isinstance(task, TopK | Segmentation)
    name = task.output or only_output(expected, "output")
    pairs = list(zip(numbers(actual, name), numbers(expected, name), strict=True))
    if any(got.shape != want.shape or not want.size for got, want in pairs):
        raise CaseError(f"{name} is empty or has the wrong shape.")
    if isinstance(task, TopK):
        rows = sum(math.prod(class_rows(want, task).shape[:-1]) for _, want in pairs)
        return Score(f"top-{task.k} agreement", _top_k_agreement(pairs, task), task.minimum, rows)
    return Score("segmentation IoU", _mean_iou(pairs, task), task.minimum, len(pairs))


def _top_k_agreement(pairs: Pairs, task: TopK) -> float:
    """The share of the run's k best classes that are among the reference's. Tied classes count either way."""
    shares = []
    for actual, expected in pairs:
        got, want = class_rows(actual, task), class_rows(expected, task)
        k = min(task.k, want.shape[-1])
        best = np.argsort(-got, axis=-1, kind="stable")[..., :k]
        kth_best = np.sort(want, axis=-1)[..., -k, None]
        shares.append((np.take_along_axis(want, best, axis=-1) >= kth_best).ravel())
    return float(np.concatenate(shares).mean())


def _mean_iou(pairs: Pairs, task: Segmentation) -> float:
    """The mean, over the classes that either side has, of intersection over union. A mask has just its foreground."""
    got, want = (np.concatenate([pixel_classes(pair[side], task).ravel() for pair in pairs]) for side in (0, 1))
    present = [True] if want.dtype == bool else np.union1d(got, want)
    counts = [(np.sum((got == each) & (want == each)), np.sum((got == each) | (want == each))) for each in present]
    return float(np.mean([both / either if either else 1.0 for both, either in counts]))


def _same(actual: Array, expected: Array) -> bool:
    return actual.shape == expected.shape and bool((flat([actual]) == flat([expected])).all())
