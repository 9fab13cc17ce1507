"""Scoring one run on its case's task."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict import workers
from sdkdiff._verdict.tasks import agreement, detection
from sdkdiff._verdict.tasks.settings import Detection, Match, Segmentation, Task, TopK, task_of


@dataclass(frozen=True)
class Score:
    metric: str
    value: float
    minimum: float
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
        if task.postprocess:
            expected = _postprocessed(runner, case, task, expected)
        right = _measure(task, expected, expected)
    except CaseError as error:
        raise CaseError(f"{case.name}: [task]: {error}") from error
    try:
        return _measure(task, _postprocessed(runner, case, task, actual) if task.postprocess else actual, expected)
    except CaseError as error:  # The task fits the reference's outputs, so the fault is in the run's.
        return Score(right.metric, 0.0, task.minimum, str(error).rstrip("."))


def _measure(task: Task, actual: Sequence[Sample], expected: Sequence[Sample]) -> Score:
    if isinstance(task, Detection):
        task = task.model_copy(update={"boxes": task.boxes or _only_output(expected, "boxes")})
        for name in filter(None, (task.boxes, task.scores, task.classes)):
            _numbers(actual, name)
        value, detail = detection.f1(actual, expected, task)
        return Score("detection F1", value, task.minimum, detail)
    if isinstance(task, Match):
        names = [task.output] if task.output else list(expected[0])
        columns = [map(agreement.same, _column(actual, name), _column(expected, name)) for name in names]
        equal = sum(map(all, zip(*columns, strict=True)))
        return Score("the share of equal results", equal / len(expected), task.minimum, f"{equal} of {len(expected)}")
    assert isinstance(task, TopK | Segmentation)
    name = task.output or _only_output(expected, "output")
    pairs = list(zip(_numbers(actual, name), _numbers(expected, name), strict=True))
    if any(got.shape != want.shape or not want.size for got, want in pairs):
        raise CaseError(f"{name} is empty or has the wrong shape.")
    if isinstance(task, TopK):
        return Score(f"top-{task.k} agreement", agreement.top_k_agreement(pairs, task), task.minimum)
    return Score("segmentation IoU", agreement.mean_iou(pairs, task), task.minimum)


def _only_output(samples: Sequence[Sample], key: str) -> str:
    if len(samples[0]) != 1:
        raise CaseError(f"set {key} to one of {', '.join(samples[0])}.")
    return next(iter(samples[0]))


def _column(samples: Sequence[Sample], name: str) -> list[Array]:
    for sample in samples:
        if name not in sample:
            raise CaseError(f"there is no output called {name}. {suggest(name, sample)}")
    return [sample[name] for sample in samples]


def _numbers(samples: Sequence[Sample], name: str) -> list[Array]:
    arrays = _column(samples, name)
    if any(array.dtype.kind in "OUS" for array in arrays):
        raise CaseError(f'{name} holds text. Use kind = "match".')
    return arrays


def _postprocessed(runner: Runner, case: Case, task: Task, samples: Sequence[Sample]) -> Sequence[Sample]:
    file, _, function = task.postprocess.replace("\\", "/").rpartition(":")
    if not file or not function.strip().isidentifier():
        raise CaseError(f'postprocess = "{task.postprocess}" is not FILE.py:FUNCTION.')
    if case.folder is None:
        raise CaseError(f"postprocess needs a case folder that holds {file}.")
    path = (case.folder / file.strip()).absolute()
    if not path.is_file() or not path.resolve().is_relative_to(case.folder.resolve()):
        raise CaseError(f"postprocess: {path} is not a file inside the case's folder.")
    options = {"file": str(path), "function": function.strip()}
    toolchain = workers.own_toolchain("postprocess", "tasks/postprocess.py", options)
    outcome = runner.run(toolchain, Case(case.name, workers.NO_MODEL, tuple(samples)), fresh=True)
    if outcome.failure:
        raise CaseError(f"{task.postprocess} failed: {outcome.failure.message}")
    return outcome.outputs
