"""The `[task]` table of a case."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.textfiles import Schema, validate


class Task(Schema):
    kind: str
    minimum: float = Field(default=0.0, ge=0, le=1)
    postprocess: str = ""
    """`FILE.py:FUNCTION`, which turns one sample's outputs into the arrays that the metric reads."""


class TopK(Task):
    output: str = ""
    k: int = Field(default=1, ge=1)
    axis: int | None = None


class Segmentation(Task):
    output: str = ""
    axis: int = 1
    threshold: float = 0.5


class Detection(Task):
    boxes: str = ""
    scores: str = ""
    classes: str = ""
    axis: int | None = None
    box_format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy"
    normalised: bool = False
    """The boxes are in fractions of the picture, not in pixels. Only true boxes make that matter."""
    class_count: int | None = Field(default=None, ge=1)
    """If other values, such as keypoints, follow the scores."""
    class_column: bool = False
    """The coordinates are followed by one score and the number of its class."""
    confidence: float = 0.3
    map_confidence: float | None = None
    """For mAP alone, which counts doubtful boxes that nobody would show."""
    top_k: int = Field(default=200, ge=1)
    max_boxes: int | None = Field(default=None, ge=1)
    """After suppression, as `top_k` is before it."""
    nms_iou: float = Field(default=0.45, ge=0, le=1)
    match_iou: float = Field(default=0.5, gt=0, le=1)
    metric: Literal["map", "f1"] = "map"
    """On true boxes."""


class Match(Task):
    output: str = ""
    metric: Literal["cer", "wer"] = "cer"
    """On true texts: the error rate of characters or of words."""


_KINDS: dict[str, type[Task]] = {"top-k": TopK, "segmentation": Segmentation, "detection": Detection, "match": Match}


def task_of(case: Case) -> Task:
    """Raises CaseError."""
    where = Path(f"{case.folder / 'case.toml' if case.folder else case.name}: [task]")
    kind = case.task.get("kind")
    if "preprocess" in case.task:
        raise CaseError(f"{where}: preprocess belongs in [images], or after --preprocess.")
    if not isinstance(kind, str) or kind not in _KINDS:
        problem = "needs a kind" if kind is None else f"unknown kind {kind!r}"
        raise CaseError(f"{where}: {problem}. {suggest(str(kind or ''), _KINDS)}")
    try:
        return validate(_KINDS[kind], case.task, where)
    except UsageError as error:
        raise CaseError(str(error)) from error
