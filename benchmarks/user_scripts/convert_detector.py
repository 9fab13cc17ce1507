"""Converts YOLOv8n for a Rockchip board, and tries it in the simulator. Its argument is plain, cut or hybrid."""

import hashlib
import sys

import cv2
from rknn.api import RKNN

way = sys.argv[1]
before_the_head = [
    f"/model.22/cv{branch}.{level}/cv{branch}.{level}.2/Conv_output_0" for level in "012" for branch in "23"
]

rknn = RKNN(verbose=False)
rknn.config(mean_values=[[0, 0, 0]], std_values=[[255, 255, 255]], target_platform="rk3588")
cut = {"outputs": before_the_head} if way == "cut" else {}
assert rknn.load_onnx(model="yolov8n.onnx", inputs=["images"], input_size_list=[[1, 3, 320, 320]], **cut) == 0
if way == "hybrid":
    assert rknn.hybrid_quantization_step1(dataset="dataset.txt") == 0
    with open("yolov8n.quantization.cfg") as file:
        settings = file.read()
    ends = ("/model.22/Mul_5_output_0", "/model.22/Sigmoid_output_0", "output0")
    names = [line.strip(" :") for line in settings.splitlines() if line.strip().startswith(ends)]
    layers = "".join(f"\n    {name}: float16" for name in names if not name.endswith("_int8"))
    with open("yolov8n.quantization.cfg", "w") as file:
        file.write(settings.replace(" {}", layers, 1))
    rknn = RKNN(verbose=False)
    assert rknn.hybrid_quantization_step2("yolov8n.model", "yolov8n.data", "yolov8n.quantization.cfg") == 0
else:
    assert rknn.build(do_quantization=True, dataset="dataset.txt") == 0
assert rknn.export_rknn("yolov8n.rknn") == rknn.init_runtime() == 0
for number in range(3):
    picture = cv2.cvtColor(cv2.resize(cv2.imread(f"test{number}.jpg"), (320, 320)), cv2.COLOR_BGR2RGB)
    outputs = rknn.inference(inputs=[picture[None]])
    print("RESULT", hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest())
rknn.release()
