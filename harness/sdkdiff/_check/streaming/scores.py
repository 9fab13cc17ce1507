"""Scores that add up over batches: on the labels, and on the case's task."""

import dataclasses
from collections.abc import Sequence

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample
from sdkdiff._core.status import Status
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.judge import with_task_score
from sdkdiff._verdict.tasks.marking import Marker
from sdkdiff._verdict.tasks.marks import Marks, joined
from sdkdiff._verdict.tasks.score import Score, score
from sdkdiff._verdict.verdict import Verdict


class Scores:
    """Of one toolchain, or of the float model."""

    def __init__(self, runner: Runner, case: Case) -> None:
        self._runner, self._case = runner, case
        self._marker = Marker(runner, case) if case.labels else None
        self._marks: list[Marks] = []
        self._misfit: CaseError | None = None
        self._marked = 0
        self._on_task: list[tuple[Score, int]] = []

    def mark(self, batch: range, outputs: Sequence[Sample]) -> Marks | None:
        """Returns the batch's own marks."""
        self._marked += len(batch)
        if self._marker and not self._misfit:
            try:
                if marks := self._marker.marks(batch, outputs):
                    self._marks.append(marks)
                    return marks
            except CaseError as error:
                self._misfit = error
        return None

    def score_task(self, outputs: Sequence[Sample], right: Sequence[Sample]) -> None:
        """Raises CaseError if the task does not fit the case."""
        if self._case.task:
            actual = [_shaped_like(*pair) for pair in zip(outputs, right, strict=True)]
            self._on_task.append((score(self._runner, self._case, actual, right), len(right)))

    def marks(self) -> Marks | None:
        """None unless every sample was marked. Raises CaseError if the labels do not fit the outputs."""
        if self._misfit:
            raise self._misfit
        if not self._marks or self._marked < len(self._case.inputs):
            return None
        if len(self._marks) > 1:
            self._marks = [joined(self._marks)]
        return self._marks[0]

    def with_task(self, checked: Checked) -> Checked:
        if not (self._case.task and checked.outcome.outputs) or checked.status is Status.BROKEN:
            return checked
        count = len(self._case.inputs)
        if sum(size for _, size in self._on_task) < count:
            reason = "[task] cannot be scored, since the reference cannot run every sample"
            return dataclasses.replace(checked, verdict=Verdict(Status.BROKEN, reason))
        first, mean = self._on_task[0][0], sum(each.value * size for each, size in self._on_task) / count
        whole = Score(first.metric, mean, first.minimum, f"the mean over {count:,} samples, batch by batch")
        if checked.status is Status.FLAKY:
            return dataclasses.replace(checked, verdict=checked.verdict.noted(str(whole)))
        return dataclasses.replace(checked, verdict=with_task_score(checked.verdict, whole))


def _shaped_like(sample: Sample, right: Sample) -> Sample:
    """Without extra leading ones."""
    padded = {name for name in right if name in sample and sample[name].squeeze().shape == right[name].squeeze().shape}
    return {name: array.reshape(right[name].shape) if name in padded else array for name, array in sample.items()}
