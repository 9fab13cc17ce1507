"""The forward pass that QATv1 training would make through the built-in T2 detector, in numpy and nothing of ours.

`python -m tests.emulator.qat_training` prints the stored outputs of that case.
"""

import textwrap

import numpy as np
from onnx import numpy_helper

from sdkdiff._cases.discover import load_case

CASE = "t2-qat-detector"


def fake_quantised_outputs(case, sample):
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in case.model.proto.graph.initializer}

    def layer(values, step, name, stride=1):
        kernel = weights[f"w_{name}"].astype(np.float64)
        weight_step = 2.0 ** np.ceil(np.log2(np.abs(kernel).max())) / 128
        kernel = _round_away(kernel / weight_step).clip(-128, 127) * weight_step
        bias = _round_away(weights[f"b_{name}"] / (step * weight_step)).clip(-32768, 32767) * step * weight_step
        margin = kernel.shape[-1] // 2
        padded = np.pad(values, [(0, 0), (0, 0), (margin, margin), (margin, margin)])
        patches = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        return np.einsum("nchwij,ocij->nohw", patches, kernel) + bias[:, None, None]

    image, image_step = _clip(sample["image"].astype(np.float64), 0, 1)
    features, step = _clip(layer(image, image_step, "body", stride=2), 0, 4)
    scores, _ = _clip(layer(features, step, "score"), 0, 1)
    offsets, _ = _clip(layer(features, step, "box"), -2, 2)
    boxes, _ = _clip(offsets + weights["anchors"], 0, 64)
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def _round_away(values):
    return np.sign(values) * np.floor(np.abs(values) + 0.5)


def _clip(values, low, high):
    """In training, each Clip also rounds to the 256 steps of its range."""
    step = (high - low) / 256
    return (np.floor(values / step + 0.5) * step).clip(low, high - step), step


if __name__ == "__main__":
    detector = load_case(CASE)
    rows = [fake_quantised_outputs(detector, sample) for sample in detector.inputs]
    for output in rows[0]:
        print(f"outputs.{output} = [")
        for row in rows:
            values = ", ".join(f"{value:.8g}" for value in row[output].ravel())
            print(textwrap.fill(f'"""{{{values}}}""",', 120, initial_indent="  ", subsequent_indent="      "))
        print("]")
