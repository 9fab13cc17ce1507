"""The networks, each as its user would hand it over."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from benchmarks.real_models import _once, silero_case
from benchmarks.sign_offs import hub_cases, samples

_RATE, _CHUNK, _CONTEXT = 16_000, 512, 64
_START_OF_TRANSCRIPT = (50258, 50259, 50359, 50363)
"""English, to be transcribed, with no timestamps."""
PROMPTS = (
    "The three most useful tools in a small workshop are",
    "To bake a simple loaf of bread, first",
    "A neural network on a small chip has to",
    "The train left the station at dawn, and",
)


def silero() -> Path:
    """Three sentences of five seconds, in chunks of 32 ms."""

    def build(folder: Path) -> None:
        shutil.copyfile(silero_case() / "model.onnx", folder / "model.onnx")
        (folder / "case.toml").write_text('[state]\nstate = "stateN"\n')
        for number, clip in enumerate(samples.speech(5)[:3]):
            chunks = np.lib.stride_tricks.sliding_window_view(np.pad(clip, (_CONTEXT, 0)), _CONTEXT + _CHUNK)[::_CHUNK]
            (sentence := folder / "inputs" / f"sentence-{number}").mkdir(parents=True)
            np.savez(sentence / "0.npz", input=chunks[:, np.newaxis], sr=np.int64(_RATE))

    return _once("silero-sequences", build)


def whisper_decoder(file: str = "decoder_model_merged") -> Path:
    """Each prompt has what the encoder made of a sentence."""

    def build(folder: Path) -> None:
        shutil.copyfile(hf_hub_download("Xenova/whisper-tiny", f"onnx/{file}.onnx"), folder / "model.onnx")
        shutil.copyfile(hf_hub_download("Xenova/whisper-tiny", "tokenizer.json"), folder / "tokenizer.json")
        (folder / "case.toml").write_text('tokenizer = "tokenizer.json"\n')
        encoder = hub_cases.whole_whisper_encoder_case("encoder_model")
        session = onnxruntime.InferenceSession(encoder / "model.onnx")
        heard = (session.run(None, clip)[0] for clip in samples.load_samples(encoder / "inputs")[::2])
        start = np.array([_START_OF_TRANSCRIPT])
        samples.save_samples(folder / "inputs", ({"input_ids": start, "encoder_hidden_states": it} for it in heard))

    return _once(f"whisper-tiny-{file}", build)


def smollm(prompts: int = len(PROMPTS)) -> Path:
    def build(folder: Path) -> None:
        (folder / "model.onnx").hardlink_to(hub_cases.smollm_case() / "model.onnx")
        tokenizer = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
        shutil.copyfile(tokenizer, folder / "tokenizer.json")
        (folder / "prompts.txt").write_text("\n".join(PROMPTS[:prompts]))

    return _once(f"smollm2-int4-{prompts}-prompts", build)
