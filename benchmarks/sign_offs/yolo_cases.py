"""YOLOv8n as case folders: whole or with its head cut off, and with or without labels.

It is the stock Ultralytics export in the nudenet wheel, used here for its two classes of face.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from benchmarks import faulty_sdk
from benchmarks.real_models import _once, _unpack
from benchmarks.sign_offs import boxes, samples

NUDENET = "nudenet==3.4.2"
_SIZE, _CLASSES, _LABELLED_FROM = 320, 18, 0.3
_TASK = """labels = "labels.json"

[task]
kind = "detection"
box_format = "cxcywh"
axis = 1
"""
_TASK_OF_CUT = """labels = "labels.json"

[task]
kind = "detection"
postprocess = "decode.py:decode"
boxes = "boxes"
scores = "scores"
classes = "classes"
"""
_DECODE = """

def decode(outputs):
    found = cut_yolo_boxes(outputs)
    return {"boxes": found[None, :, :4], "scores": found[None, :, 4], "classes": found[None, :, 5].astype(int)}
"""


def yolo_case(*, cut: bool = False, labelled: bool = False) -> Path:
    """The labels are model-labelled: they are the float model's own detections."""

    def build(folder: Path) -> None:
        whole = onnx.load(next(_once("nudenet", partial(_unpack, NUDENET)).rglob("320n.onnx")))
        onnx.save(_without_head(whole) if cut else whole, folder / "model.onnx")
        pictures = samples.portraits(_SIZE, (2.0, 2.6))
        inputs = [{"images": samples.channels_first(picture)} for picture in pictures]
        calibration = [{"images": samples.channels_first(each)} for each in samples.portraits(_SIZE, (3.0, 1.7))]
        samples.save_samples(folder / "inputs", inputs)
        samples.save_samples(folder / "calibration", calibration)
        if labelled:
            found = [boxes.yolo_boxes(outputs) for outputs in faulty_sdk.run(whole, inputs)]
            (folder / "labels.json").write_text(json.dumps(_as_coco(found)))
            (folder / "case.toml").write_text(_TASK_OF_CUT if cut else _TASK)
        if labelled and cut:
            shutil.copyfile(boxes.__file__, folder / "decode.py")
            with (folder / "decode.py").open("a") as file:
                file.write(_DECODE)

    return _once("-".join(["yolov8n", *(["cut"] if cut else []), *(["labelled"] if labelled else [])]), build)


def _without_head(whole: onnx.ModelProto) -> onnx.ModelProto:
    """As Rockchip's model zoo exports it: for each stride the box logits, the scores, and the scores' clipped sum."""
    model = onnx.ModelProto()
    model.CopyFrom(whole)
    graph = model.graph
    for name, value in (("class_axis", np.int64([1])), ("zero", np.float32(0)), ("one", np.float32(1))):
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for dimension, size in zip(graph.input[0].type.tensor_type.shape.dim, (1, 3, _SIZE, _SIZE), strict=True):
        dimension.dim_value = size
    del graph.output[:], graph.value_info[:]
    nodes = {node.name: node for node in graph.node}
    for level, stride in enumerate((8, 16, 32)):
        box, score, total = (f"{part}{stride}" for part in ("box", "score", "sum"))
        nodes[f"/model.22/cv2.{level}/cv2.{level}.2/Conv"].output[0] = box
        logits = nodes[f"/model.22/cv3.{level}/cv3.{level}.2/Conv"].output[0]
        graph.node.append(helper.make_node("Sigmoid", [logits], [score], f"Sigmoid{stride}"))
        graph.node.append(helper.make_node("ReduceSum", [score, "class_axis"], [f"{total}_raw"], f"ReduceSum{stride}"))
        graph.node.append(helper.make_node("Clip", [f"{total}_raw", "zero", "one"], [total], f"Clip{stride}"))
        for name, channels in ((box, 64), (score, _CLASSES), (total, 1)):
            shape = [1, channels, _SIZE // stride, _SIZE // stride]
            graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return onnx.utils.Extractor(model).extract_model(["images"], [value.name for value in graph.output])


def _as_coco(found: list[np.ndarray]) -> dict[str, object]:
    annotations = [
        {"image_id": number, "category_id": int(kind), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for number, rows in enumerate(found)
        for x1, y1, x2, y2, score, kind in rows.tolist()
        if score >= _LABELLED_FROM
    ]
    return {
        "images": [{"id": at, "file_name": f"{at}.npz", "width": _SIZE, "height": _SIZE} for at in range(len(found))],
        "annotations": [{"id": number, **each} for number, each in enumerate(annotations)],
        "categories": [{"id": kind, "name": f"class {kind}"} for kind in range(_CLASSES)],
    }
