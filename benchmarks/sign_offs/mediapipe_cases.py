"""MediaPipe's networks as case folders: each `.tflite` file from the wheel, beside tf2onnx's conversion of it."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.real_models import _once, _unpack
from benchmarks.sign_offs import samples
from benchmarks.sign_offs.tools import run_tool

MEDIAPIPE = "mediapipe==0.10.14"


def mediapipe_case(network: str, zooms: Sequence[float], *, lowest_pixel: float = 0) -> Path:
    """Portraits at the first two zooms are the inputs, and the others calibrate. The highest pixel is 1."""

    def build(folder: Path) -> None:
        (source,) = _once("mediapipe", partial(_unpack, MEDIAPIPE)).rglob(f"{network}.tflite")
        path = folder / "model.onnx"
        run_tool("tensorflow", "-m", "tf2onnx.convert", "--tflite", source, "--opset", "17", "--output", path)
        model = onnx.load(path)
        if not _replace_custom_layer(model):
            shutil.copyfile(source, folder / "model.tflite")
        onnx.save(model, path)
        (image,) = model.graph.input
        size = image.type.tensor_type.shape.dim[1].dim_value
        for name, chosen in (("inputs", zooms[:2]), ("calibration", zooms[2:])):
            shares = (np.asarray(picture, np.float32)[None] / 255 for picture in samples.portraits(size, chosen))
            pixels = (lowest_pixel + share * (1 - lowest_pixel) for share in shares)
            samples.save_samples(folder / name, ({image.name: array} for array in pixels))

    return _once(network.replace("_", "-"), build)


def _replace_custom_layer(model: onnx.ModelProto) -> bool:
    """The segmenter ends in an operator of MediaPipe's own: a transposed convolution of stride 2, channels last."""
    graph = model.graph
    for at, node in enumerate(graph.node):
        if node.op_type.endswith("Convolution2DTransposeBias"):
            (source, weights, bias), (result,) = node.input, node.output
            stored = next(tensor for tensor in graph.initializer if tensor.name == weights)
            stored.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(stored).transpose(3, 0, 1, 2), weights))
            plain = [
                helper.make_node("Transpose", [source], ["coarse"], "to_channels_first", perm=[0, 3, 1, 2]),
                helper.make_node("ConvTranspose", ["coarse", weights, bias], ["fine"], "upsample", strides=[2, 2]),
                helper.make_node("Transpose", ["fine"], [result], "to_channels_last", perm=[0, 2, 3, 1]),
            ]
            del graph.node[at]
            for replacement in reversed(plain):
                graph.node.insert(at, replacement)
            return True
    return False
