"""Networks from Hugging Face as case folders."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import ImageOps

from benchmarks.real_models import _IMAGENET_MEAN, _IMAGENET_STD, _once, _photograph
from benchmarks.sign_offs import samples
from benchmarks.sign_offs.tools import run_tool

_EXPORT = Path(__file__).with_name("export.py")
_PHOTOGRAPHS = {
    "inputs": ("chelsea.png", "coffee.png", "motorcycle_left.png", "astronaut.png"),
    "calibration": ("rocket.jpg", "motorcycle_right.png", "camera.png", "coins.png", "color.png", "ihc.png"),
}
_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPTS = (
    "The capital of France is Paris, and the river that runs through the middle of the city is called the",
    "To make a cup of tea, first boil some water in a kettle, and then pour it over the",
    "def add(a, b):\n    return a + b\n\ndef multiply(a, b):\n    return",
    "Once upon a time, in a small village by the sea, there lived an old fisherman who had three",
)
_PROMPT_TOKENS, _CACHE_HEADS, _HEAD_SIZE = 16, 3, 64
_WHISPER_SECONDS, _WHISPER_FRAMES_A_SECOND = 3, 100


def picture_case(repository: str, size: int) -> Path:
    """A network that takes ImageNet's normalisation, fed the photographs that come with scikit-image."""

    def build(folder: Path) -> None:
        save_photographs(folder, size, "pixel_values")
        run_tool("torch", _EXPORT, "model", repository, folder)

    return _once(f"{repository.partition('/')[2]}-{size}", build)


def save_photographs(folder: Path, size: int, input_name: str) -> None:
    for name, files in _PHOTOGRAPHS.items():
        pictures = (ImageOps.fit(_photograph(file), (size, size)) for file in files)
        arrays = (samples.channels_first(picture, _IMAGENET_MEAN, _IMAGENET_STD) for picture in pictures)
        samples.save_samples(folder / name, ({input_name: array} for array in arrays))


def tokenised(repository: str, texts: Sequence[str], length: int) -> np.ndarray:
    """The first tokens of each text, as a batch of one."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "texts.json").write_text(json.dumps(texts))
        run_tool("torch", _EXPORT, "tokens", repository, scratch)
        return np.int64([[ids[:length]] for ids in json.loads(Path(scratch, "tokens.json").read_text())])


def wav2vec2_case() -> Path:
    def build(folder: Path) -> None:
        clips = [{"input_values": ((clip - clip.mean()) / clip.std())[None]} for clip in samples.speech(1.5)]
        samples.save_samples(folder / "inputs", clips[:3])
        samples.save_samples(folder / "calibration", clips[3:])
        run_tool("torch", _EXPORT, "model", "facebook/wav2vec2-base-960h", folder)

    return _once("wav2vec2-base", build)


def whisper_encoder_case() -> Path:
    """Whisper-tiny's float encoder, with its table of positions cut from 30 seconds to 3, as is done on devices."""

    def build(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        frames = _WHISPER_SECONDS * _WHISPER_FRAMES_A_SECOND
        model = onnx.load(hf_hub_download("Xenova/whisper-tiny", "onnx/encoder_model.onnx"))
        (table,) = (tensor for tensor in model.graph.initializer if "embed_positions" in tensor.name)
        table.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(table)[: frames // 2], table.name))
        # The other outputs are the attention maps, which no deployment keeps.
        del model.graph.output[1:], model.graph.value_info[:]
        for value, shape in ((model.graph.input[0], (1, 80, frames)), (model.graph.output[0], (1, frames // 2, 384))):
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape))
        onnx.save(model, folder / "model.onnx")
        clips = _spectrograms(_WHISPER_SECONDS)
        samples.save_samples(folder / "inputs", clips[:3])
        samples.save_samples(folder / "calibration", clips[3:])

    return _once("whisper-tiny-encoder", build)


def whole_whisper_encoder_case(file: str) -> Path:
    """One of Whisper-tiny's encoders as it is published, with three clips."""

    def build(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download("Xenova/whisper-tiny", f"onnx/{file}.onnx"), folder / "model.onnx")
        samples.save_samples(folder / "inputs", _spectrograms(30)[:3])

    return _once(f"whisper-tiny-{file}", build)


def _spectrograms(seconds: int) -> list[dict[str, np.ndarray]]:
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch, "sounds.npy"), samples.speech(seconds))
        run_tool("torch", _EXPORT, "spectrograms", "openai/whisper-tiny", scratch)
        clips = np.load(Path(scratch, "spectrograms.npy"))
    return [{"input_features": each[None, :, : seconds * _WHISPER_FRAMES_A_SECOND]} for each in clips]


def smollm_case() -> Path:
    """SmolLM2-135M from onnxruntime-genai's builder, at int4 with `accuracy_level=4`. Each sample is a prefill."""

    def build(folder: Path) -> None:
        from huggingface_hub.constants import HF_HUB_CACHE

        with tempfile.TemporaryDirectory() as scratch:
            builder = ["-m", "onnxruntime_genai.models.builder", "-m", _SMOLLM, "-p", "int4", "-e", "cpu"]
            options = ["--extra_options", "shared_embeddings=false", "hf_token=false"]
            run_tool("torch", *builder, "-o", scratch, "-c", HF_HUB_CACHE, *options)
            model = onnx.load(Path(scratch, "model.onnx"))
        prompts = tokenised(_SMOLLM, _PROMPTS, _PROMPT_TOKENS)
        _make_loadable_by_old_releases(model)
        onnx.save(model, folder / "model.onnx")
        empty = np.zeros((1, _CACHE_HEADS, 0, _HEAD_SIZE), np.float32)
        caches = {value.name: empty for value in model.graph.input if value.name.startswith("past_key_values")}
        prefills = ({"input_ids": ids, "attention_mask": np.ones_like(ids), **caches} for ids in prompts)
        samples.save_samples(folder / "inputs", prefills)

    return _once("smollm2-int4", build)


def _make_loadable_by_old_releases(model: onnx.ModelProto) -> None:
    """onnxruntime 1.20 stops at opset 21, and counts a node's trailing empty inputs against its schema."""
    next(entry for entry in model.opset_import if not entry.domain).version = 21
    for node in model.graph.node:
        while node.input and not node.input[-1]:
            node.input.pop()
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param == "kv_cache_dim":
                dimension.dim_value = _HEAD_SIZE
