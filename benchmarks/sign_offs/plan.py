"""The networks, the half that each is in, and every row. The halves were fixed before any result was seen."""

from functools import partial

from benchmarks.sign_offs import boxes, familiar_cases, hub_cases, measures
from benchmarks.sign_offs.bare_runs import Release
from benchmarks.sign_offs.mediapipe_cases import mediapipe_case
from benchmarks.sign_offs.planted_driver import UNTOUCHED
from benchmarks.sign_offs.rows import HELD_OUT, TUNING, Network, PlantedUpgrade, RealUpgrade, Row, SpoiltUpgrade
from benchmarks.sign_offs.yolo_cases import yolo_case

Upgrade = tuple[Release, Release]


def _upgrade(sdk: str, old: str, new: str, precision: str = "") -> Upgrade:
    return Release(sdk, old, precision), Release(sdk, new, precision)


_ORT = _upgrade("onnxruntime", "1.20.1", "1.32.0")
_ORT_STEPS = _upgrade("onnxruntime", "1.20.1", "1.22.1"), _upgrade("onnxruntime", "1.22.1", "1.32.0")
_OPENVINO = _upgrade("openvino", "2024.6.0", "2026.5.1")
_LITERT = _upgrade("litert", "1.2.0", "2.4.1")
_RKNN, _RKNN_FLOAT = (_upgrade("rknn", "2.3.2", "2.5.0", precision) for precision in ("int8", "float16"))
_QNN, _QNN_FLOAT = (_upgrade("qnn", "2.4.0", "2.7.0", precision) for precision in ("int8", "float16"))
_EARLIER_QNN = _upgrade("qnn", "2.3.0", "2.4.0", "int8")

_YOLO_BOXES, _CUT_BOXES = measures.detections(boxes.yolo_boxes), measures.detections(boxes.cut_yolo_boxes)
_YOLO = Network("yolov8n", TUNING, yolo_case, _YOLO_BOXES)
_BOTH = ("float32", "int8")


def _rows(
    network: Network,
    *real: Upgrade,
    layer: tuple[str, ...] = (),
    float32: tuple[str, ...] = (),
    int8: tuple[str, ...] = (),
    harmless: bool = False,
) -> list[Row]:
    """`layer` has the precisions at which a layer gets a fault, and `float32` and `int8` name faults in outputs."""
    return [
        *(RealUpgrade(network, *upgrade) for upgrade in real),
        *(PlantedUpgrade(network, "layer", precision) for precision in layer),
        *(PlantedUpgrade(network, "part", "float32", part) for part in float32),
        *(PlantedUpgrade(network, "part", "int8", part) for part in int8),
        *([PlantedUpgrade(network, "harmless", "int8")] if harmless else []),
    ]


ROWS: list[Row] = [
    *_rows(
        _YOLO,
        _RKNN,
        _QNN,
        _RKNN_FLOAT,
        _OPENVINO,
        layer=_BOTH,
        float32=("yolo-scores-zeroed", "yolo-scores-shifted"),
        int8=("yolo-scores-halved", "yolo-one-class-zeroed", "yolo-widths-scaled"),
        harmless=True,
    ),
    SpoiltUpgrade(RealUpgrade(_YOLO, *_RKNN), "yolo-scores-zeroed"),
    *_rows(
        Network("yolov8n-labelled", TUNING, partial(yolo_case, labelled=True), _YOLO_BOXES), _RKNN, _QNN, _EARLIER_QNN
    ),
    *_rows(
        Network("yolov8n-cut", TUNING, partial(yolo_case, cut=True), _CUT_BOXES, "per-channel"),
        _QNN,
        layer=("int8",),
        int8=("cut-one-class-halved",),
    ),
    *_rows(Network("yolov8n-cut-labelled", TUNING, partial(yolo_case, cut=True, labelled=True), _CUT_BOXES), _RKNN),
    *_rows(
        Network(
            "face-mesh", TUNING, partial(mediapipe_case, "face_landmark", (1, 1.15, 0.9, 1.3)), measures.face_keypoints
        ),
        _LITERT,
        _RKNN,
        _QNN,
        _QNN_FLOAT,
        layer=_BOTH,
        float32=("face-x-shifted",),
        int8=("face-depths-zeroed",),
        harmless=True,
    ),
    *_rows(
        Network("ppocr-text-mask", TUNING, familiar_cases.text_mask_case, measures.mask("sigmoid_0.tmp_0", 0.3)),
        _OPENVINO,
        _RKNN,
        layer=_BOTH,
        int8=("text-right-third-halved",),
    ),
    *_rows(
        Network("resnet-18", TUNING, familiar_cases.resnet18_case, measures.classes, "per-channel"),
        _RKNN,
        layer=("int8",),
        int8=("last-classes-zeroed",),
        harmless=True,
    ),
    *_rows(
        Network("whisper-encoder", TUNING, hub_cases.whisper_encoder_case, measures.embeddings),
        _ORT,
        _RKNN,
        _RKNN_FLOAT,
        layer=_BOTH,
        float32=("last-features-zeroed",),
    ),
    *_rows(
        Network("minilm", TUNING, familiar_cases.minilm_case, measures.embeddings),
        _OPENVINO,
        layer=("float32",),
        int8=("first-token-halved",),
    ),
    *_rows(
        Network("smollm2-int4", TUNING, hub_cases.smollm_case, measures.classes, UNTOUCHED),
        *_ORT_STEPS,
        _OPENVINO,
        float32=("last-token-halved",),
    ),
    *_rows(
        Network(
            "blazeface",
            HELD_OUT,
            partial(mediapipe_case, "face_detection_short_range", (2, 2.6, 3, 1.7), lowest_pixel=-1),
            measures.detections(boxes.blazeface_boxes),
        ),
        _LITERT,
        _RKNN,
        _RKNN_FLOAT,
        _QNN,
        _QNN_FLOAT,
        layer=_BOTH,
        float32=("blazeface-coarse-scores-shifted",),
        int8=("blazeface-widths-scaled", "blazeface-keypoints-zeroed"),
        harmless=True,
    ),
    *_rows(
        Network(
            "detr",
            HELD_OUT,
            partial(hub_cases.picture_case, "facebook/detr-resnet-50", 256),
            measures.detections(boxes.detr_boxes),
        ),
        _OPENVINO,
        layer=("float32",),
        float32=("detr-widths-scaled",),
    ),
    *_rows(
        Network(
            "blazepose",
            HELD_OUT,
            partial(mediapipe_case, "pose_landmark_full", (3.2, 3.8, 2.8, 4.2)),
            measures.body_keypoints,
        ),
        _LITERT,
        _RKNN,
        _QNN,
        layer=_BOTH,
        float32=("pose-presences-halved",),
        int8=("pose-visibilities-zeroed",),
        harmless=True,
    ),
    *_rows(
        Network(
            "selfie-mask",
            HELD_OUT,
            partial(mediapipe_case, "selfie_segmentation", (2, 2.6, 3, 1.7)),
            measures.mask("activation_10", 0.5),
        ),
        _ORT,
        _RKNN,
        _RKNN_FLOAT,
        _QNN,
        layer=_BOTH,
        float32=("selfie-last-rows-zeroed",),
        int8=("selfie-last-rows-zeroed",),
        harmless=True,
    ),
    *_rows(
        Network(
            "resnet-50",
            HELD_OUT,
            partial(hub_cases.picture_case, "microsoft/resnet-50", 160),
            measures.classes,
            "per-channel",
        ),
        _RKNN,
        layer=_BOTH,
        int8=("last-classes-zeroed",),
    ),
    *_rows(
        Network("dinov2", HELD_OUT, partial(hub_cases.picture_case, "facebook/dinov2-small", 112), measures.embeddings),
        _ORT,
        _RKNN,
        _RKNN_FLOAT,
        layer=_BOTH,
        float32=("first-token-halved",),
    ),
    *_rows(
        Network("wav2vec2", HELD_OUT, hub_cases.wav2vec2_case, measures.classes),
        _OPENVINO,
        float32=("first-class-shifted",),
    ),
]
