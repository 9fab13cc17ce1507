"""Getting at the outputs that a task reads. Each function raises CaseError if they are not there."""

from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._cases.signature import output_ports
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import AnyModel
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict import workers
from sdkdiff._verdict.tasks.settings import Segmentation, Task, TopK
from sdkdiff._worker.values import owner


def only_output(samples: Sequence[Sample], key: str) -> str:
    names = [name for name in samples[0] if owner(name) == name]
    if len(names) != 1:
        raise CaseError(f"set {key} to one of {', '.join(names)}.")
    return names[0]


def column(samples: Sequence[Sample], name: str) -> list[Array]:
    for sample in samples:
        if name not in sample:
            raise CaseError(f"there is no output called {name}. {suggest(name, sample)}")
    return [sample[name] for sample in samples]


def numbers(samples: Sequence[Sample], name: str) -> list[Array]:
    arrays = column(samples, name)
    if any(array.dtype.kind in "OUS" for array in arrays):
        raise CaseError(f'{name} holds text. Use kind = "match".')
    return arrays


def class_rows(scores: Array, task: TopK) -> Array:
    """With the classes along the last axis."""
    longer = [axis for axis, size in enumerate(scores.shape) if size > 1]
    axis = checked_axis(max(longer, default=-1) if task.axis is None else task.axis, scores)
    return np.moveaxis(scores, axis, -1).astype(np.float64)


def pixel_classes(array: Array, task: Segmentation) -> Array:
    if array.dtype.kind != "f":
        return array
    if array.ndim < 3 or array.shape[checked_axis(task.axis, array)] == 1:
        return array > task.threshold
    return np.asarray(array.argmax(axis=task.axis))


def checked_axis(axis: int, array: Array) -> int:
    if not -array.ndim <= axis < array.ndim:
        raise CaseError(f"axis = {axis} does not fit an output of shape {list(array.shape)}.")
    return axis


def unpadded(model: AnyModel, samples: Sequence[Sample]) -> list[Sample]:
    """Without leading ones beyond the rank that the model declares: TIDL pads every output to six dimensions."""
    ranks = {port.name: len(port.dims) for port in output_ports(model) if port.dims and not port.containers}

    def trimmed(name: str, array: Array) -> Array:
        extra = max(array.ndim - ranks.get(name, array.ndim), 0)
        return array.reshape(array.shape[extra:]) if array.shape[:extra] == (1,) * extra else array

    return [{name: trimmed(name, array) for name, array in sample.items()} for sample in samples]


def postprocessed(runner: Runner, case: Case, task: Task, samples: Sequence[Sample]) -> Sequence[Sample]:
    if not task.postprocess:
        return samples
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
