"""A program for the environment that has torch: `export.py JOB REPOSITORY FOLDER` fills in a case folder."""

import json
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

_OPSET = 17
_HEADS = {
    "microsoft/resnet-50": ("AutoModelForImageClassification", ["logits"]),
    "facebook/dinov2-small": ("AutoModel", ["last_hidden_state"]),
    "facebook/detr-resnet-50": ("AutoModelForObjectDetection", ["logits", "pred_boxes"]),
    "facebook/wav2vec2-base-960h": ("AutoModelForCTC", ["logits"]),
}
_TIMM_NAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample.0": "shortcut.convolution",
    r"downsample.1": "shortcut.normalization",
}


class _WithOutputs(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, signal: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.network(signal)
        return tuple(results[name] for name in self.names)


def model(repository: str, folder: Path) -> None:
    """Writes `model.onnx`, for the shape of the first input."""
    kind, outputs = _HEADS[repository]
    load = partial(getattr(transformers, kind).from_pretrained, repository, attn_implementation="eager")
    network = _detr_without_timm(repository, load) if "detr" in repository else load()
    ((name, sample),) = np.load(folder / "inputs" / "0.npz").items()
    torch.onnx.export(
        _WithOutputs(network, outputs).eval(),
        (torch.from_numpy(sample),),
        folder / "model.onnx",
        input_names=[name],
        output_names=outputs,
        opset_version=_OPSET,
        dynamo=False,
    )


def _detr_without_timm(repository: str, load: Callable[..., torch.nn.Module]) -> torch.nn.Module:
    """timm needs torchvision, which has no CPU build on PyPI. transformers has the same ResNet under other names."""
    config = transformers.AutoConfig.from_pretrained(repository)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    network, weights = load(config=config), {}
    for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
        if (inner := name.partition(".conv_encoder.model.")[2]) and "num_batches" not in inner:
            for pattern, replacement in _TIMM_NAMES.items():
                inner = re.sub(pattern, replacement, inner)
            weights[inner] = tensor
    next(module for module in network.modules() if hasattr(module, "embedder")).load_state_dict(weights)
    return network


def spectrograms(repository: str, folder: Path) -> None:
    """Turns the clips in `sounds.npy` into `spectrograms.npy`."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    features = extractor(list(np.load(folder / "sounds.npy")), sampling_rate=extractor.sampling_rate)
    np.save(folder / "spectrograms.npy", np.float32(features["input_features"]))


def tokens(repository: str, folder: Path) -> None:
    """Turns the texts in `texts.json` into `tokens.json`."""
    tokeniser = transformers.AutoTokenizer.from_pretrained(repository)
    texts = json.loads((folder / "texts.json").read_text())
    (folder / "tokens.json").write_text(json.dumps(tokeniser(texts)["input_ids"]))


if __name__ == "__main__":
    job, repository, folder = sys.argv[1:]
    {"model": model, "spectrograms": spectrograms, "tokens": tokens}[job](repository, Path(folder))
