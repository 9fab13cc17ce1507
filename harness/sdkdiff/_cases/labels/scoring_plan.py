"""A case's task and labels: those that the user gave, and what a data.yaml or an export's metadata adds to them."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdkdiff._cases import images
from sdkdiff._cases.case import LabelKind, Labels
from sdkdiff._cases.dataset_yaml import is_dataset
from sdkdiff._cases.labels import yolo
from sdkdiff._cases.labels.geometry import PLACE_UNKNOWN, Views
from sdkdiff._cases.labels.reading import LabelReader
from sdkdiff._cases.labels.table import read_classes
from sdkdiff._cases.settings import PLUGIN_KEY
from sdkdiff._cases.ultralytics import Export
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError

_OWN_TASK = 'Give [task] kind = "detection", with a box_format or a postprocess.'
_KEYS_OF_A_LAYOUT = (PLUGIN_KEY, "boxes", "scores", "axis", "box_format")


@dataclass(frozen=True)
class Scoring:
    task: Mapping[str, Any]
    labels: Labels | None = None
    path: Path | None = None
    """Of the labels."""
    found: str = ""
    """The same, if the user did not name them."""


def plan_scoring(paths: Mapping[str, Path], views: Views, export: Export | None, notes: list[str]) -> Scoring:
    """Raises CaseError."""
    task, limit = views.settings.task, views.settings.max_score_drop
    are_pictures = bool(views.origins) and all(origin.suffix.lower() in images.SUFFIXES for origin in views.origins)
    # Arrays alone may be noise, on which a detector's few doubtful boxes would only raise false alarms.
    if export and (are_pictures or task or "labels" in paths):
        task = export.task_under(task)
    named = paths.get("labels")
    path = named or (_usual_labels(paths, views, export, task, notes) if are_pictures else None)
    if path is None:
        idle = [str(paths["classes"])] if "classes" in paths else []
        if limit is not None:
            idle.append("the limit on the score")
        notes.extend(not_used(idle, "There are no labels."))
        return Scoring(task)
    if not views.origins:
        raise CaseError(f"{path}: labels need the samples that they describe. Give --inputs.")
    classes = read_classes(paths["classes"]) if "classes" in paths else ()
    exported = export.names if export and export.describes(task) else ()
    has_keypoints = export is not None and export.task == "pose"
    # A kind that the metadata gave must not make masks of a segmenter pass for something else.
    kind = views.settings.task.get("kind") or (None if named else task.get("kind"))
    labels = LabelReader(path, views, kind, classes, exported, has_keypoints, notes).read()
    if export and labels.kind is LabelKind.BOXES and not export.layout and not _decodes_boxes(task, export):
        raise CaseError(f"{path}: the model cannot be scored on them: {export.why_not_scored}. {_OWN_TASK}")
    if labels.kind is not LabelKind.BOXES and task.get("kind") == "detection" != views.settings.task.get("kind"):
        raise CaseError(
            f"{path}: holds {labels.kind}, and of an Ultralytics detector only the boxes are scored. "
            "Give labels in YOLO's, COCO's or VOC's format, or a [task] with a postprocess."
        )
    shown = "" if named else str(path if is_dataset(path) else os.path.relpath(path))
    return Scoring(task, dataclasses.replace(labels, max_drop=limit), path, shown)


def _decodes_boxes(task: Mapping[str, Any], export: Export | None) -> bool:
    """The default layout is no export's."""
    return task.get("kind") == "detection" and not (export and task.keys().isdisjoint(_KEYS_OF_A_LAYOUT))


def _usual_labels(
    paths: Mapping[str, Path], views: Views, export: Export | None, task: Mapping[str, Any], notes: list[str]
) -> Path | None:
    """Where Ultralytics would look for them, if the model or the data set is its own."""
    inputs, kind = paths.get("inputs"), task.get("kind")
    if inputs is None or not (export or is_dataset(inputs)):
        return None
    if export and export.task == "classify":
        is_sorted = all(
            origin.parent.parent == inputs and origin.parent.name in export.names for origin in views.origins
        )
        return inputs if is_sorted and kind == "top-k" else None
    if not (files := yolo.usual_files(views.origins)):
        return None
    folder = Path(os.path.commonpath([file.parent for file in files.values()]))
    if not _decodes_boxes(task, export):
        why = f"Nothing says how the outputs are decoded. {_OWN_TASK}"
    elif views.settings.preprocess and not views.places:
        why = PLACE_UNKNOWN
    else:
        return inputs if is_dataset(inputs) else folder
    notes.extend(not_used([f"the labels in {os.path.relpath(folder)}"], why))
    return None
