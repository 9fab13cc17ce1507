"""Networks that the other benchmarks use too, with more samples."""

import shutil
from pathlib import Path

import numpy as np
import onnx

from benchmarks import real_models
from benchmarks.real_models import _once
from benchmarks.sign_offs import samples
from benchmarks.sign_offs.hub_cases import save_photographs, tokenised

_SENTENCES = (
    "The ferry leaves the harbour at dawn and reaches the northern islands a little before noon.",
    "She planted tomatoes, beans and sweet peppers along the sunny wall behind the old kitchen.",
    "Interest rates rose for the third time this year, and the markets fell sharply in response.",
    "A cold front will bring heavy rain and strong winds to the coast by early tomorrow evening.",
    "The orchestra played two symphonies and a short new piece by a young composer from Chile.",
    "He fixed the leaking pipe under the sink with a wrench and a roll of white tape.",
)
_TOKENS = 16


def resnet18_case() -> Path:
    def build(folder: Path) -> None:
        model = onnx.load(real_models.resnet18_case(size=160) / "model.onnx")
        model.graph.node[-1].output[0] = model.graph.output[0].name = "logits"
        onnx.save(model, folder / "model.onnx")
        save_photographs(folder, 160, _input_of(folder))

    return _once("resnet18-photographs", build)


def text_mask_case() -> Path:
    """PP-OCR's detector, which marks the pixels of text."""

    def build(folder: Path) -> None:
        source = real_models.ppocr_case("det", inputs=4)
        shutil.copyfile(source / "model.onnx", folder / "model.onnx")
        for name in ("inputs", "calibration"):
            arrays = map(np.load, sorted((source / name).iterdir()))
            samples.save_samples(folder / name, ({_input_of(folder): array} for array in arrays))

    return _once("ppocr-text-mask", build)


def minilm_case() -> Path:
    def build(folder: Path) -> None:
        shutil.copyfile(real_models.minilm_case() / "model.onnx", folder / "model.onnx")
        sentences = [
            {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            for ids in tokenised("sentence-transformers/all-MiniLM-L6-v2", _SENTENCES, _TOKENS)
        ]
        samples.save_samples(folder / "inputs", sentences[:3])
        samples.save_samples(folder / "calibration", sentences[3:])

    return _once("minilm-sentences", build)


def _input_of(folder: Path) -> str:
    return onnx.load(folder / "model.onnx").graph.input[0].name
