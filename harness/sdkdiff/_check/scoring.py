"""A run's scores, on the case's labels and on its task. They add up batch by batch, and held samples are one batch."""

import dataclasses
from collections.abc import Sequence

from sdkdiff._cases.case import Case
from sdkdiff._cases.settings import PLUGIN_KEY
from sdkdiff._check.checked import Checked
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample
from sdkdiff._core.status import Status
from sdkdiff._graph.model import in_real_values
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.health import damage_to_score
from sdkdiff._verdict.tasks.marking import Marker
from sdkdiff._verdict.tasks.marks import Marks, joined
from sdkdiff._verdict.tasks.paired import is_at_chance
from sdkdiff._verdict.tasks.score import Score, score
from sdkdiff._verdict.verdict import Symptom, Verdict


class Scores:
    """Of one toolchain, or of the float model."""

    def __init__(self, runner: Runner, case: Case) -> None:
        self._runner, self._case = runner, case
        # A search's case with other samples has outlived its labels.
        has_labels = case.labels and len(case.labels.samples) == len(case.inputs)
        self._marker = Marker(runner, case) if has_labels else None
        self._marks: list[Marks] = []
        self._marked = 0
        self._on_task: list[tuple[Score, int]] = []
        self._labels_misfit: CaseError | None = None
        self._task_misfit: CaseError | None = None

    def mark(self, batch: range, outputs: Sequence[Sample]) -> Marks | None:
        """Against the labels. Returns the batch's own marks."""
        if not self._marker or self._labels_misfit or len(outputs) != len(batch):
            return None
        self._marked += len(batch)
        try:
            marks = self._marker.marks(batch, self._as_read(outputs))
        except CaseError as error:
            self._labels_misfit = error
            return None
        self._marks += filter(None, [marks])
        return marks

    def score_task(self, outputs: Sequence[Sample], right: Sequence[Sample]) -> None:
        """Against the reference's results."""
        if self._case.task and not self._task_misfit and len(outputs) == len(right):
            right = self._as_read(right)
            actual = [_shaped_like(*pair) for pair in zip(self._as_read(outputs), right, strict=True)]
            try:
                self._on_task.append((score(self._runner, self._case, actual, right), len(right)))
            except CaseError as error:
                self._task_misfit = error

    def _as_read(self, outputs: Sequence[Sample]) -> Sequence[Sample]:
        """Thresholds and boxes are in real values. The user's own function takes what their model gives."""
        return outputs if PLUGIN_KEY in self._case.task else in_real_values(self._case.model, outputs)

    def without_task(self) -> "Scores":
        """The task only said how to read the labels."""
        self._case = dataclasses.replace(self._case, task={})
        return self

    def marks(self) -> Marks | None:
        """None unless every sample was marked. Raises CaseError if the labels do not fit the outputs."""
        if self._labels_misfit:
            raise self._labels_misfit
        if not self._marks or self._marked < len(self._case.inputs):
            return None
        if len(self._marks) > 1:
            self._marks = [joined(self._marks)]
        return self._marks[0]

    @property
    def score(self) -> float | None:
        """On the labels, if they fit."""
        marks = None if self._labels_misfit else self.marks()
        return marks.score if marks else None

    def applied_to(self, checked: Checked, of_float: "Scores") -> Checked:
        """A task or labels that do not fit make the run `broken`: a score that was asked for never goes missing."""
        if not checked.outcome.outputs:
            return checked
        try:
            return self._with_marks(dataclasses.replace(checked, verdict=self._with_task(checked.verdict)), of_float)
        except CaseError as error:
            return dataclasses.replace(checked, verdict=Verdict(Status.BROKEN, str(error)))

    def _with_task(self, verdict: Verdict) -> Verdict:
        if not self._case.task or verdict.status is Status.BROKEN:
            return verdict
        if self._task_misfit:
            raise self._task_misfit
        if sum(size for _, size in self._on_task) < len(self._case.inputs):
            if verdict.status.passing:
                raise CaseError("[task] cannot be scored, since the reference cannot run every sample")
            return verdict
        result = self._task_score()
        verdict = verdict.with_damage(result.metric, damage_to_score(result.value, 1.0, result.items))
        verdict = dataclasses.replace(
            verdict, task_metric=result.metric, task_score=result.value, task_items=result.items
        )
        if result.met or verdict.status is Status.FLAKY or verdict.symptom not in (None, Symptom.VALUES):
            return verdict.noted(str(result))
        reason = f"{result}; {verdict.reason}" if verdict.symptom else str(result)
        return dataclasses.replace(verdict, status=Status.MISMATCH, reason=reason, symptom=Symptom.TASK)

    def _task_score(self) -> Score:
        first, count = self._on_task[0][0], len(self._case.inputs)
        if len(self._on_task) == 1:
            return first
        mean = sum(each.value * size for each, size in self._on_task) / count
        items = sum(each.items for each, _ in self._on_task)
        return Score(first.metric, mean, first.minimum, items, f"the mean over {count:,} samples, batch by batch")

    def _with_marks(self, checked: Checked, of_float: "Scores") -> Checked:
        verdict, right = checked.verdict, of_float.marks()
        try:
            marks = self.marks()
        except CaseError as error:
            if right is None:
                raise
            # They fit the reference's outputs, so the fault is in the run's.
            verdict, marks = verdict.noted(f"it scores 0: {error}"), right.all_wrong()
        if marks and right and not is_at_chance(right) and verdict.status is not Status.BROKEN:
            damage = damage_to_score(marks.score, right.score, len(marks.items), is_accuracy=marks.rule == "share")
            verdict = verdict.with_damage(marks.metric, damage)
        return dataclasses.replace(checked, verdict=verdict, marks=marks)


def _shaped_like(sample: Sample, right: Sample) -> Sample:
    """Without extra leading ones."""
    padded = {name for name in right if name in sample and sample[name].squeeze().shape == right[name].squeeze().shape}
    return {name: array.reshape(right[name].shape) if name in padded else array for name, array in sample.items()}
