"""What an Ultralytics export says of itself in its metadata: its classes, how it is fed, and how it is decoded."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sdkdiff._cases.case import FROM_METADATA
from sdkdiff._cases.labels.table import class_name
from sdkdiff._cases.resizing import LETTERBOX_GREY, PADDED, Resizing
from sdkdiff._cases.settings import PLUGIN_KEY
from sdkdiff._cases.signature import input_ports, output_ports
from sdkdiff._core.settings import SETTINGS, UserSettings
from sdkdiff._graph.model import AnyModel, Model

_OUTPUT = "output0"
_COORDINATES = 4
_LONGEST_VALUE = 1 << 20
_THRESHOLDS = {"confidence": 0.25, "map_confidence": 0.001, "nms_iou": 0.7, "top_k": 30_000, "max_boxes": 300}
"""Those of Ultralytics' `predict` and `val`."""
_BESIDE_BOXES = {"detect": "", "segment": "masks", "pose": "keypoints"}


@dataclass(frozen=True)
class Export:
    task: str
    """In Ultralytics' words."""
    names: tuple[str, ...]
    pictures: Mapping[str, object]
    """Settings by name. Empty if the model does not start where the export did."""
    layout: Mapping[str, Any]
    """The keys of `[task]` that say how the output is read. Empty if that is not known."""

    def pictures_under(self, settings: UserSettings) -> UserSettings:
        """Those settings for pictures that the user has left open."""
        ours = {} if settings.preprocess else dict(self.pictures)
        if settings.given.keys() & {"resize", "crop_from"}:
            ours = {name: value for name, value in ours.items() if name not in ("resize", "crop_from")}
            if Resizing.of(settings).way not in PADDED:
                ours.pop("pad_colour", None)
        return UserSettings.of(**{name: value for name, value in ours.items() if name not in settings.given})

    def describes(self, task: Mapping[str, Any]) -> bool:
        """Whether the task reads the export's own output, and so has its classes."""
        named = {task.get(key, _OUTPUT) for key in ("boxes", "output")}
        is_elsewhere = task.keys() & {PLUGIN_KEY, "scores", "classes"} or named != {_OUTPUT}
        return bool(self.layout) and not is_elsewhere and task.get("kind") in (None, self.layout["kind"])

    def task_under(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """A task with a kind is whole, and gains only what it does not say of how the export's own output is read."""
        if not self.describes(own):
            return dict(own)
        if "kind" in own:
            return {**self.layout, **own}
        thresholds = dict(_THRESHOLDS) if self.layout["kind"] == "detection" else {}
        if "confidence" in own:
            thresholds.pop("map_confidence", None)
        return {**thresholds, **self.layout, **own}

    @property
    def why_not_scored(self) -> str:
        """Empty if the output can be read."""
        if self.layout:
            return ""
        if self.task == "classify" or self.task in _BESIDE_BOXES:
            return f"its outputs are not those of a whole YOLO {self.task} head"
        return f"sdkdiff has no metric for Ultralytics' task {self.task}"

    def note(self, pictures: UserSettings, task: Mapping[str, Any], own: Mapping[str, Any], labels: str) -> list[str]:
        """What was taken. `labels` says where some were found, if the user named none."""
        taken = [f"{SETTINGS[name].flag} {value}" for name, value in pictures.given.items()]
        if task != own:
            taken.insert(0, f"{task['kind']} of {len(self.names)} classes")
        if not taken:
            return []
        text = f"{FROM_METADATA}{', '.join(taken)}." + (f" Labels: {labels}." if labels else "")
        if not task:
            return [f"{text} It is not scored: {self.why_not_scored}."]
        beside = _BESIDE_BOXES.get(self.task) if task != own else ""
        return [f"{text} Its boxes are scored, and its {beside} are not." if beside else text]


def export_of(whole: AnyModel, model: AnyModel) -> Export | None:
    """`model` is what is left of `whole` after any cut, with its shapes fixed."""
    metadata = {each.key: each.value for each in whole.proto.metadata_props} if isinstance(whole, Model) else {}
    names, size = _literal(metadata, "names"), _literal(metadata, "imgsz")
    if not (isinstance(names, dict) and names and set(names) == set(range(len(names))) and "task" in metadata):
        return None
    if not (isinstance(size, list | tuple) and len(size) == 2 and all(type(side) is int and side > 0 for side in size)):
        return None
    # RT-DETR is fed stretched pictures, and its releases lay their boxes out in several ways.
    operators = {node.op_type for node in whole.index.nodes}
    is_detr = "GridSample" in operators or "detr" in metadata.get("head", "").lower()
    pictures = _pictures(model, metadata["task"], size, is_detr) if model.input_names == whole.input_names else {}
    layout = {} if is_detr else _layout(model, metadata, len(names), operators)
    return Export(metadata["task"], tuple(class_name(str(names[at])) for at in range(len(names))), pictures, layout)


def _literal(metadata: Mapping[str, str], key: str) -> object:
    """The exporter writes each value with `str`."""
    try:
        return ast.literal_eval(text) if len(text := metadata.get(key, "")) <= _LONGEST_VALUE else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _pictures(model: AnyModel, task: str, size: list[int] | tuple[int, ...], is_detr: bool) -> dict[str, object]:
    """RGB from 0 to 1 is what sdkdiff feeds anyway."""
    ports = input_ports(model)
    if len(ports) != 1 or len(dims := ports[0].dims or ()) != 4:
        return {}
    is_dynamic = all(isinstance(side, str) for side in dims[2:])
    sized: dict[str, object] = {"image_size": f"{size[0]}x{size[1]}"} if is_dynamic else {}
    if task == "classify":
        sides = size if is_dynamic else dims[2:]
        return {**sized, "crop_from": sides[0]} if sides[0] == sides[1] else {**sized, "resize": "stretch"}
    way = {"resize": "stretch"} if is_detr else {"resize": "letterbox", "pad_colour": LETTERBOX_GREY}
    return {**sized, **way, "interpolation": "opencv"}


def _layout(model: AnyModel, metadata: Mapping[str, str], classes: int, operators: set[str]) -> dict[str, Any]:
    """Only the export's last tensor will do: one before it can have the same shape, and boxes that are not decoded."""
    shapes = {port.name: port.dims or () for port in output_ports(model)}
    task, dims = metadata["task"], shapes.get(_OUTPUT, ())
    if task == "classify":
        return {"kind": "top-k"} if dims[1:] == (classes,) and len(shapes) == 1 else {}
    if task not in _BESIDE_BOXES or len(dims) != 3:
        return {}
    layout = {"kind": "detection", **({"boxes": _OUTPUT} if len(shapes) > 1 else {})}

    def holds(size: object, columns: int) -> bool:
        """Coefficients of masks, or keypoints, follow the scores."""
        return isinstance(size, int) and (size > columns if _BESIDE_BOXES[task] else size == columns)

    if not operators.isdisjoint({"TopK", "NonMaxSuppression"}):
        decided = {"axis": -1, "box_format": "xyxy", "class_column": True, "class_count": classes, "nms_iou": 1.0}
        return {**layout, **decided} if holds(dims[2], _COORDINATES + 2) else {}
    # An end-to-end head that was exported without its selection gives corners in some releases, and centres in others.
    if _literal(metadata, "end2end") or not holds(dims[1], _COORDINATES + classes):
        return {}
    return {**layout, "axis": 1, "box_format": "cxcywh", **({"class_count": classes} if _BESIDE_BOXES[task] else {})}
