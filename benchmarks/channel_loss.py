"""An SDK whose Conv called `b2_conv4` loses its channels from 32 on. It shares no code with sdkdiff.

`channel_loss.py JOB` is a `command` toolchain. `channel_loss.py MODEL.onnx` is a check for Polygraphy: it exits 1 if
the fault changes an output. If CALL_LOG names a file, each call adds a line with the model's number of nodes, and
whether the guilty one is among them.
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

GUILTY = "b2_conv4"
CHANNELS_KEPT = 32


def run(model: onnx.ModelProto, sample: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return dict(zip([value.name for value in model.graph.output], session.run(None, sample), strict=True))


def with_fault(model: onnx.ModelProto) -> onnx.ModelProto:
    faulty = onnx.ModelProto.FromString(model.SerializeToString())
    operands = [name for node in model.graph.node if node.name == GUILTY for name in node.input[1:]]
    for tensor in faulty.graph.initializer:
        if tensor.name in operands:
            values = onnx.numpy_helper.to_array(tensor).copy()
            values[CHANNELS_KEPT:] = 0
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return faulty


def main(path: Path) -> int:
    model = onnx.load(path / "model.onnx" if path.is_dir() else path)
    if log := os.environ.get("CALL_LOG"):
        with open(log, "a") as file:
            print(len(model.graph.node), any(node.name == GUILTY for node in model.graph.node), file=file)
    if path.is_dir():
        for sample in (path / "inputs").iterdir():
            np.savez(path / "outputs" / sample.name, **run(with_fault(model), dict(np.load(sample))))
        return 0
    random = np.random.default_rng(0)
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in model.graph.input}
    sample = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    right, wrong = run(model, sample), run(with_fault(model), sample)
    return int(not all(np.allclose(right[name], wrong[name], atol=1e-5) for name in right))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
