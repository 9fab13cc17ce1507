"""A `command` toolchain whose dilated Convs lose their output channels from 32 on. It shares no code with sdkdiff."""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

CHANNELS_KEPT = 32


def with_fault(model: onnx.ModelProto) -> onnx.ModelProto:
    def is_dilated(node: onnx.NodeProto) -> bool:
        return any(item.name == "dilations" and max(item.ints) > 1 for item in node.attribute)

    weights = {node.input[1] for node in model.graph.node if node.op_type == "Conv" and is_dilated(node)}
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            values = onnx.numpy_helper.to_array(tensor).copy()
            values[CHANNELS_KEPT:] = 0
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return model


if __name__ == "__main__":
    job = Path(sys.argv[1])
    session = onnxruntime.InferenceSession(with_fault(onnx.load(job / "model.onnx")).SerializeToString())
    names = [value.name for value in session.get_outputs()]
    for sample in (job / "inputs").iterdir():
        outputs = session.run(None, dict(np.load(sample)))
        np.savez(job / "outputs" / sample.name, **dict(zip(names, outputs, strict=True)))
