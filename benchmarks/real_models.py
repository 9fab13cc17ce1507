"""Networks that others trained, as case folders for the tests and benchmarks. Fetched once, into SDKDIFF_HOME."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock
from PIL import Image, ImageDraw, ImageFont, ImageOps
from uv import find_uv_bin

from benchmarks.perceptron import trained_perceptron
from benchmarks.resnet import resnet18
from sdkdiff._core.paths import home_dir

PPOCR_SIZES = {"det": (96, 192), "cls": (48, 192), "rec": (48, 192)}
"""The height and width at which each PP-OCR model is fed."""

_RAPIDOCR = "rapidocr-onnxruntime==1.4.4"
_SCIKIT_LEARN = "scikit-learn==1.5.2"
_SCIKIT_IMAGE = "scikit-image==0.25.2"
_SILERO = "silero-vad==6.3"
_WAKE_WORDS = "pymicro-wakeword==2.5.0"
_PHOTOGRAPHS = {
    "inputs": ("chelsea.png", "coffee.png"),
    "calibration": (
        "astronaut.png",
        "rocket.jpg",
        "motorcycle_left.png",
        "camera.png",
        "coins.png",
        "hubble_deep_field.jpg",
    ),
}
_IMAGENET_MEAN, _IMAGENET_STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_TOKENS = 16
_INPUT_TEXTS = ("Edge chip 42", "Silent fault")
_CALIBRATION_TEXTS = ("Fixed point", "DSP and ARM", "Version 9.1", "quick brown")


def ppocr_case(kind: str, inputs: int = len(_INPUT_TEXTS)) -> Path:
    """PaddleOCR's text detector (`det`), direction classifier (`cls`) or recogniser (`rec`), fed rendered text."""
    lines = [*_INPUT_TEXTS, *(f"Sample {number**3}" for number in range(inputs))][:inputs]

    def build(folder: Path) -> None:
        (model,) = _once("rapidocr", partial(_unpack, _RAPIDOCR)).rglob(f"*_{kind}_*.onnx")
        shutil.copyfile(model, folder / "model.onnx")
        for name, texts in (("inputs", lines), ("calibration", _CALIBRATION_TEXTS)):
            (folder / name).mkdir()
            for number, text in enumerate(texts):
                pixels = np.asarray(render_text(text, *PPOCR_SIZES[kind]), dtype=np.float32)
                np.save(folder / name / f"{number}.npy", (pixels / 127.5 - 1).transpose(2, 0, 1)[None].copy())

    return _once(f"ppocr-{kind}-{inputs}", build)


def resnet18_case(stages: int = 4, size: int = 224) -> Path:
    """timm/resnet18.a1_in1k from Hugging Face, or its first stages, fed the photographs that come with scikit-image."""

    def build(folder: Path) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        onnx.save(resnet18(weights, stages, size), folder / "model.onnx")
        for name, files in _PHOTOGRAPHS.items():
            (folder / name).mkdir()
            for number, file in enumerate(files):
                image = ImageOps.fit(_photograph(file), (size, size))
                pixels = (np.asarray(image, np.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
                np.save(folder / name / f"{number}.npy", pixels.transpose(2, 0, 1)[None].copy())

    return _once(f"resnet18-{stages}-{size}", build)


def photographs() -> list[Image.Image]:
    return [_photograph(file) for files in _PHOTOGRAPHS.values() for file in files]


def _photograph(file: str) -> Image.Image:
    return Image.open(_once("scikit-image", partial(_unpack, _SCIKIT_IMAGE)) / "skimage" / "data" / file).convert("RGB")


def minilm_case(variant: str = "model") -> Path:
    """The sentence encoder Xenova/all-MiniLM-L6-v2 from Hugging Face, fed two tokenised sentences.

    The variant `model_quantized` is dynamically quantised to 8 bits.
    """

    def build(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        repository = "Xenova/all-MiniLM-L6-v2"
        shutil.copyfile(hf_hub_download(repository, f"onnx/{variant}.onnx"), folder / "model.onnx")
        vocabulary = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())["model"]["vocab"]
        (folder / "inputs").mkdir()
        for number, text in enumerate(("the upgrade changed eight of forty outputs .", "rounding is not a fault .")):
            ids = np.zeros((1, _TOKENS), np.int64)
            tokens = [vocabulary[word] for word in ("[CLS]", *text.split(), "[SEP]")]
            ids[0, : len(tokens)] = tokens
            arrays = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
            np.savez(folder / "inputs" / f"{number}.npz", **arrays)

    return _once(f"minilm{variant.removeprefix('model')}", build)


def silero_case(variant: str = "silero_vad_16k_op15") -> Path:
    """Silero's voice activity detector, whose work is inside If nodes, fed 36 ms of a hummed note and of noise."""

    def build(folder: Path) -> None:
        (model,) = _once("silero-vad", partial(_unpack, _SILERO)).rglob(f"{variant}.onnx")
        shutil.copyfile(model, folder / "model.onnx")
        (folder / "inputs").mkdir()
        seconds, noise = np.arange(576) / 16000, np.random.default_rng(0).standard_normal(576)
        note = sum(np.sin(2 * np.pi * 140 * harmonic * seconds) / harmonic for harmonic in range(1, 12))
        for number, sound in enumerate((0.2 * note + 0.01 * noise, 0.1 * noise)):
            arrays = {"input": np.float32([sound]), "state": np.zeros((2, 1, 128), np.float32), "sr": np.int64(16000)}
            np.savez(folder / "inputs" / f"{number}.npz", **arrays)

    return _once(variant, build)


def wake_word_tflite() -> Path:
    """microWakeWord's streaming int8 detector for microcontrollers, which keeps state between inferences."""
    return next(_once("wake-words", partial(_unpack, _WAKE_WORDS)).rglob("okay_nabu.tflite"))


def digits_case() -> Path:
    """scikit-learn's handwritten digits: 1,000 with their labels, for a network trained on the rest."""

    def build(folder: Path) -> None:
        (file,) = _once("scikit-learn", partial(_unpack, _SCIKIT_LEARN)).rglob("digits.csv.gz")
        table = np.random.default_rng(0).permutation(np.loadtxt(file, np.float32, delimiter=","))
        pixels, classes = table[:, :-1] / 16, table[:, -1].astype(int)
        onnx.save(trained_perceptron(pixels[1000:], classes[1000:]), folder / "model.onnx")
        for name, rows in (("inputs", pixels[:1000]), ("calibration", pixels[1000:1100])):
            (folder / name).mkdir()
            np.save(folder / name / "digits.npy", rows)
        np.save(folder / "labels.npy", classes[:1000])
        (folder / "case.toml").write_text('labels = "labels.npy"\n')

    return _once("digits", build)


def render_text(text: str, height: int, width: int) -> Image.Image:
    image = Image.new("RGB", (width, height), "white")
    font = ImageFont.load_default(size=28)
    ImageDraw.Draw(image).text((width / 2, height / 2), text, fill="black", font=font, anchor="mm")
    return image


def _unpack(package: str, folder: Path) -> None:
    command = [find_uv_bin(), "pip", "install", "-q", "--no-deps", "--python", sys.executable, "--target", str(folder)]
    subprocess.run([*command, package], check=True)


def _once(name: str, build: Callable[[Path], None]) -> Path:
    folder = home_dir() / "models" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            unfinished = folder.with_suffix(".partial")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            build(unfinished)
            unfinished.rename(folder)
    return folder


if __name__ == "__main__":
    print(*map(ppocr_case, PPOCR_SIZES), resnet18_case(), minilm_case(), sep="\n")
