"""Greedy decoding with onnxruntime alone: CASE FOLDER NAME [forced]. With `forced`, the tokens are those of `a`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

_NEW_TOKENS = 48


def logits_of(model, folder, forced):
    """For each prompt, a row for each new token."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, found = onnxruntime.InferenceSession(model, options), []
    caches = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in caches)]
    for number, tokens in enumerate(json.loads((folder / "prompts.json").read_text())):
        past, length, rows = [np.zeros((1, 3, 0, 64), np.float32)] * len(caches), 0, []
        for step in range(_NEW_TOKENS):
            length += len(tokens)
            feed = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, length), np.int64)}
            logits, *past = session.run(outputs, {**feed, **dict(zip(caches, past, strict=True))})
            rows.append(logits[0, -1])
            tokens = [int((rows[-1] if forced is None else forced[number, step]).argmax())]
        found.append(rows)
    return np.array(found)


def save_prompts(case, folder):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(case / "tokenizer.json").compile()
    prompts = [tokenizer.encode(line).ids for line in (case / "prompts.txt").read_text().splitlines()]
    (folder / "prompts.json").write_text(json.dumps(prompts))


def divergences(case, folder):
    """From the same weights with float32 products."""
    import onnx

    model = onnx.load(case / "model.onnx")
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 1
    a, b, forced = (np.load(folder / f"{name}.npy") for name in ("a", "b", "b-forced"))
    right, *sides = (
        each - np.logaddexp.reduce(each, axis=-1, keepdims=True)
        for each in map(np.float64, (logits_of(model.SerializeToString(), folder, a), a, forced))
    )
    kl_a, kl_b = ((np.exp(right) * (right - side)).sum(axis=-1).mean() for side in sides)
    return f"KL {kl_a:.4g} to {kl_b:.4g}, and {(a.argmax(-1) != b.argmax(-1)).any(axis=1).sum()} texts change"


if __name__ == "__main__":
    case, folder = map(Path, sys.argv[1:3])
    tokens_of_a = np.load(folder / "a.npy") if sys.argv[4:] else None
    np.save(folder / "-".join(sys.argv[3:]), logits_of(str(case / "model.onnx"), folder, tokens_of_a))
