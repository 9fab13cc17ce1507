"""A program for an SDK's own Python, which runs a model as the vendor's examples do. It shares no code with sdkdiff.

`bare_sdk.py JOB` reads `JOB/job.json`, and writes the outputs of each sample to `JOB/N.npz`.
"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Sample = dict[str, np.ndarray]
Job = dict[str, Any]
Infer = Callable[[Sample], Sequence[np.ndarray]]


def onnxruntime(job: Job) -> Infer:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(job["model"], options, providers=["CPUExecutionProvider"])
    return lambda sample: session.run(job["outputs"], sample)


def qnn(job: Job) -> Infer:
    import onnxruntime as ort
    import onnxruntime_qnn as plugin

    ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    chip = {"soc_model": job["soc_model"]} if "soc_model" in job else {}
    options.add_provider_for_devices(devices[:1], {"backend_path": plugin.get_qnn_htp_path(), **chip})
    # Otherwise a model that fails on the DSP is run on the CPU instead, with only a warning.
    session = ort.InferenceSession(job["model"], options, enable_fallback=0)
    return lambda sample: session.run(job["outputs"], sample)


def openvino(job: Job) -> Infer:
    sys.modules["openvino_telemetry"] = None
    import openvino as ov

    compiled = ov.Core().compile_model(job["model"], "CPU", {"INFERENCE_NUM_THREADS": "1"})
    return lambda sample: list(compiled([sample[name] for name in job["inputs"]]).values())


def litert(job: Job) -> Infer:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(Path(job["model"]).with_suffix(".tflite")), num_threads=1)
    interpreter.allocate_tensors()
    ports = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    index = {port["name"]: port["index"] for port in ports}

    def infer(sample: Sample) -> list[np.ndarray]:
        for name, array in sample.items():
            interpreter.set_tensor(index[name], array)
        interpreter.invoke()
        return [interpreter.get_tensor(index[name]) for name in job["outputs"]]

    return infer


def rknn(job: Job) -> Infer:
    sys.path.append(job["torch"])
    from rknn.api import RKNN

    lines = []
    for number, sample in enumerate(_samples(Path(job["case"], "calibration"))):
        for position, name in enumerate(job["inputs"]):
            np.save(f"{number}_{position}.npy", sample[name])
        lines.append(" ".join(f"{number}_{position}.npy" for position in range(len(sample))))
    Path("dataset.txt").write_text("\n".join(lines))
    sdk = RKNN()
    if (
        sdk.config(target_platform="rk3588")
        or sdk.load_onnx(job["model"])
        or sdk.build(do_quantization=job["precision"] == "int8", dataset="dataset.txt")
        or sdk.init_runtime()
    ):
        sys.exit("a call of the SDK returned an error")
    return lambda sample: sdk.inference([sample[name] for name in job["inputs"]], data_format=["nchw"] * len(sample))


def _samples(folder: Path) -> list[Sample]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"), key=lambda path: int(path.stem))]


def main(folder: Path) -> None:
    os.chdir(folder)
    job = json.loads(Path("job.json").read_text())
    infer = {load.__name__: load for load in (onnxruntime, qnn, openvino, litert, rknn)}[job["sdk"]](job)
    for number, sample in enumerate(_samples(Path(job["case"], "inputs"))):
        np.savez(f"{number}.npz", **dict(zip(job["outputs"], infer(sample), strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
