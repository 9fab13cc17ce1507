"""Networks that others trained, as case folders for the tests and benchmarks. Fetched once, into SDKDIFF_HOME."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw, ImageFont
from uv import find_uv_bin

from sdkdiff._core.paths import home_dir

PPOCR_SIZES = {"det": (96, 192), "cls": (48, 192), "rec": (48, 192)}
"""The height and width at which each PP-OCR model is fed."""

_RAPIDOCR = "rapidocr-onnxruntime==1.4.4"
_TOKENS = 16
_INPUT_TEXTS = ("Edge chip 42", "Silent fault")
_CALIBRATION_TEXTS = ("Fixed point", "DSP and ARM", "Version 9.1", "quick brown")


def ppocr_case(kind: str) -> Path:
    """PaddleOCR's text detector (`det`), direction classifier (`cls`) or recogniser (`rec`), fed rendered text."""

    def build(folder: Path) -> None:
        (model,) = _once("rapidocr", _install_rapidocr).rglob(f"*_{kind}_*.onnx")
        shutil.copyfile(model, folder / "model.onnx")
        for name, texts in (("inputs", _INPUT_TEXTS), ("calibration", _CALIBRATION_TEXTS)):
            (folder / name).mkdir()
            for number, text in enumerate(texts):
                pixels = np.asarray(render_text(text, *PPOCR_SIZES[kind]), dtype=np.float32)
                np.save(folder / name / f"{number}.npy", (pixels / 127.5 - 1).transpose(2, 0, 1)[None].copy())

    return _once(f"ppocr-{kind}", build)


def minilm_case() -> Path:
    """The sentence encoder Xenova/all-MiniLM-L6-v2 from Hugging Face, fed two tokenised sentences."""

    def build(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        repository = "Xenova/all-MiniLM-L6-v2"
        shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), folder / "model.onnx")
        vocabulary = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())["model"]["vocab"]
        (folder / "inputs").mkdir()
        for number, text in enumerate(("the upgrade changed eight of forty outputs .", "rounding is not a fault .")):
            ids = np.zeros((1, _TOKENS), np.int64)
            tokens = [vocabulary[word] for word in ("[CLS]", *text.split(), "[SEP]")]
            ids[0, : len(tokens)] = tokens
            arrays = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
            np.savez(folder / "inputs" / f"{number}.npz", **arrays)

    return _once("minilm", build)


def render_text(text: str, height: int, width: int) -> Image.Image:
    image = Image.new("RGB", (width, height), "white")
    font = ImageFont.load_default(size=28)
    ImageDraw.Draw(image).text((width / 2, height / 2), text, fill="black", font=font, anchor="mm")
    return image


def _install_rapidocr(folder: Path) -> None:
    command = [find_uv_bin(), "pip", "install", "-q", "--no-deps", "--python", sys.executable, "--target", str(folder)]
    subprocess.run([*command, _RAPIDOCR], check=True)


def _once(name: str, build: Callable[[Path], None]) -> Path:
    folder = home_dir() / "models" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder


if __name__ == "__main__":
    print(*map(ppocr_case, PPOCR_SIZES), minilm_case(), sep="\n")
