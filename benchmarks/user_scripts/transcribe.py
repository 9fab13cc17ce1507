"""Whisper as applications run it: the encoder once for each clip, and the decoder once for each token."""

from pathlib import Path

import numpy as np
import onnxruntime

START, END = [50258, 50259, 50359, 50363], 50257

encoder = onnxruntime.InferenceSession("encoder_model.onnx")
decoder = onnxruntime.InferenceSession("decoder_model_merged.onnx")
caches = [port.name for port in decoder.get_inputs() if port.name.startswith("past")]
outputs = ["logits", *(name.replace("past_key_values", "present") for name in caches)]

for clip in sorted(Path("clips").iterdir()):
    heard = encoder.run(["last_hidden_state"], dict(np.load(clip)))[0]
    past, new, tokens = dict.fromkeys(caches, np.zeros((1, 6, 0, 64), np.float32)), START, []
    while END not in tokens and len(tokens) < 64:
        feed = {
            "input_ids": np.array([new]),
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([bool(tokens)]),
        }
        logits, *present = decoder.run(outputs, {**feed, **past})
        past.update({name: present[at] for at, name in enumerate(caches) if "decoder" in name or not tokens})
        new = [int(logits[0, -1].argmax())]
        tokens += new
    print("RESULT", tokens)
