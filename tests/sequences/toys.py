"""Small models that run in a loop, and toolchains with faults in their state."""

import json
from pathlib import Path

import numpy as np
import tomli_w

from tests.helpers import model_from_text, normal, save_model

OLD, NEW = "onnxruntime@1.22.1", "onnxruntime@1.32.0"
WORDS = ["<|endoftext|>", *(f"w{number}" for number in range(1, 40))]
_END = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
TOKENIZER = json.dumps(
    {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": WORDS[0], **_END}],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "w1"},
    }
)


def recurrent(memory=0.98, gain=0.3):
    """With no `memory` and a high `gain`, it is chaotic."""
    graph = """g (float[1,16] x, float[1,32] h) => (float[1,8] y, float[1,32] next) {
        heard = MatMul (x, w)
        recalled = MatMul (h, u)
        sum = Add (heard, recalled)
        new = Tanh (sum)
        kept = Mul (h, memory)
        next = Add (kept, new)
        y = MatMul (next, v)
    }"""
    u = normal(32, 32, seed=2, scale=gain * (1 - memory) / 32**0.5)
    weights = {"w": normal(16, 32, seed=1, scale=0.1), "u": u, "v": normal(32, 8, seed=3, scale=0.2)}
    return model_from_text(graph, memory=np.float32(memory), **weights)


def language_model():
    graph = """g (int64[1,n] input_ids, int64[1,total] attention_mask, float[1,1,past_length,16] past_key_values_0) => (
        float[1,n,40] logits, float[1,1,total,16] present_0
    ) {
        embedded = Gather (table, input_ids)
        keys = Unsqueeze (embedded, one)
        present_0 = Concat <axis = 2> (past_key_values_0, keys)
        weights = Cast <to = 1> (attention_mask)
        context = MatMul (weights, present_0)
        flat = Squeeze (context, one)
        mixed = Add (embedded, flat)
        wave = Sin (mixed)
        logits = MatMul (wave, head)
    }"""
    head = normal(16, 40, seed=5)
    head[:, 0] = 0
    return model_from_text(graph, table=normal(40, 16, seed=4), head=head, one=np.array([1]))


def save_recurrent(folder, steps=120, sequences=2, **how):
    save_model(recurrent(**how), folder / "model.onnx")
    (folder / "case.toml").write_text('[state]\nh = "next"\n')
    for number in range(sequences):
        (folder / f"inputs/clip{number}").mkdir(parents=True)
        np.save(folder / f"inputs/clip{number}/0.npy", normal(steps, 1, 16, seed=number) + 0.5)
    return folder


def save_language_model(folder, prompts="w3 w4 w5\nw7 w8"):
    save_model(language_model(), folder / "model.onnx")
    (folder / "tokenizer.json").write_text(TOKENIZER)
    (folder / "prompts.txt").write_text(prompts)
    return folder


def looping(folder, name, number_format="bfloat16", **settings):
    profile = {
        "driver": str(Path(__file__).with_name("stumbling_driver.py")),
        "form": "onnx",
        "environment": {"PYTHONPATH": str(Path(__file__).parents[2])},
        "numerics": {"precision": number_format},
        "settings": {"format": number_format, "ties": 0, **settings},
    }
    (path := folder / f"{name}.toml").write_text(tomli_w.dumps(profile))
    return str(path)
