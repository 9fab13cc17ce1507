"""Case folders that hold a `.tflite` file and no other form."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ImageOps

from benchmarks.real_models import _once, _unpack, photographs
from benchmarks.sign_offs import samples
from benchmarks.sign_offs.mediapipe_cases import MEDIAPIPE
from benchmarks.sign_offs.tools import run_tool
from sdkdiff._graph.tflite.model import TfliteModel

_ZOOMS = (1.5, 2.2, 1.3, 1.8, 2.6, 3.0)
_CLASSIFIER_SIZE = 160


def mediapipe(network: str, *, lowest_pixel: float = 0) -> Path:
    """Portraits at the first two zooms are the inputs, and the others calibrate. The highest pixel is 1."""

    def build(folder: Path) -> None:
        (source,) = _once("mediapipe", partial(_unpack, MEDIAPIPE)).rglob(f"{network}.tflite")
        shutil.copyfile(source, folder / "model.tflite")
        model = TfliteModel.of_file(source.read_bytes())
        (name,) = model.input_names
        for role, zooms in (("inputs", _ZOOMS[:2]), ("calibration", _ZOOMS[2:])):
            shares = (
                np.asarray(each, np.float32)[None] / 255 for each in samples.portraits(model.shapes[name][1], zooms)
            )
            samples.save_samples(folder / role, ({name: lowest_pixel + each * (1 - lowest_pixel)} for each in shares))

    return _once(f"tflite-{network.replace('_', '-')}", build)


def mobilenet() -> Path:
    def build(folder: Path) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        pictures = np.array([ImageOps.fit(each, (_CLASSIFIER_SIZE,) * 2) for each in photographs()])
        with tempfile.TemporaryDirectory() as scratch:
            weights, calibration = Path(scratch, "weights.npz"), Path(scratch, "pictures.npy")
            np.savez(weights, **load_file(hf_hub_download("timm/mobilenetv2_100.ra_in1k", "model.safetensors")))
            np.save(calibration, np.concatenate([pictures, pictures[:, :, ::-1]]))
            script = Path(__file__).with_name("export_mobilenet.py")
            run_tool("tensorflow", script, weights, calibration, folder / "model.tflite")
        samples.save_samples(folder / "inputs", ({"picture": picture[None]} for picture in pictures[:3]))

    return _once("tflite-mobilenet-v2", build)


NETWORKS = {
    "BlazeFace": partial(mediapipe, "face_detection_short_range", lowest_pixel=-1),
    "Face mesh": partial(mediapipe, "face_landmark"),
    "Iris": partial(mediapipe, "iris_landmark"),
    "Hand landmarks": partial(mediapipe, "hand_landmark_lite"),
    "MobileNetV2, int8": mobilenet,
}

if __name__ == "__main__":
    print(*(case() for case in NETWORKS.values()), sep="\n")
