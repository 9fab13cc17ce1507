"""A vendor's own calls on a `.tflite` file, with none of sdkdiff's drivers.

It runs where the SDK is:  bare_sdk.py rknn|acuity CASE OUT.npz.  The outputs are in the model's order.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np


def pictures(folder):
    return [next(iter(np.load(path).values())) for path in sorted(folder.glob("*.npz"), key=lambda it: int(it.stem))]


def rknn(model, calibration):
    from rknn.api import RKNN

    sdk = RKNN()
    sdk.config(target_platform="rk3588")
    sdk.load_tflite(model)
    for number, picture in enumerate(calibration):
        np.save(f"{number}.npy", picture.transpose(0, 3, 1, 2))
    Path("dataset.txt").write_text("".join(f"{number}.npy\n" for number in range(len(calibration))))
    sdk.build(do_quantization=bool(calibration), dataset="dataset.txt")
    sdk.init_runtime()
    return lambda picture: sdk.inference([picture])


def acuity(model, calibration):
    from acuitylib.interface import importer, inference, quantization

    network = importer.TFLiteLoader(model).load(outputs=[each["name"] for each in interpreter.get_output_details()])
    if calibration:
        quantization.Quantization(network).quantize(
            input_generator_func=lambda: ({port["name"]: picture} for picture in calibration),
            quantizer="asymmetric_affine",
            qtype="uint8",
            iterations=len(calibration),
        )
    session = inference.Inference(network)
    session.build_session()
    return lambda picture: session.run_session([picture])[1]


if __name__ == "__main__":
    import tensorflow as tf

    case, out = (Path(each).absolute() for each in sys.argv[2:])
    interpreter = tf.lite.Interpreter(str(case / "model.tflite"))
    (port,) = interpreter.get_input_details()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        infer = {"rknn": rknn, "acuity": acuity}[sys.argv[1]](
            str(case / "model.tflite"), pictures(case / "calibration")
        )
        rows = [infer(each) for each in pictures(case / "inputs")]
    np.savez(out, *map(np.stack, zip(*rows, strict=True)))
