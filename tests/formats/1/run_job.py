"""The board's half of on-board.sh. It runs in the job folder; replace onnxruntime with whatever your board has."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

UNSUPPORTED = 3

options = json.loads(Path("options.json").read_text())
try:
    session = onnxruntime.InferenceSession("model.onnx", providers=[options.get("provider", "CPUExecutionProvider")])
except Exception as error:
    print(error)
    sys.exit(UNSUPPORTED if "NOT_IMPLEMENTED" in str(error) else 1)

names = [output.name for output in session.get_outputs()]
for sample in Path("inputs").glob("*.npz"):
    results = session.run(names, dict(np.load(sample)))
    np.savez(Path("outputs", sample.name), **{name: results[position] for position, name in enumerate(names)})
