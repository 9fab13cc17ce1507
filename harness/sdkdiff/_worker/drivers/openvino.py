"""Intel's OpenVINO."""

import functools
import importlib
import io
import re
import sys
from typing import Any, Dict, List

import numpy as np

from ..job import Job, Sample
from ..messages import one_line

# Importing its model converter reports to Intel wherever the telemetry package is installed, as in a user's own Python.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

openvino = importlib.import_module("openvino")
if not hasattr(openvino, "Core"):
    openvino = importlib.import_module("openvino.runtime")  # In 2023.0; that module is gone from 2026.0.

_PRECISION_HINTS = {"float32": "f32", "float16": "f16"}
_REFUSAL = re.compile(
    r"No conversion rule found|does not support the following ONNX operations|Unsupported operation of type"
    r"|[Nn]ot [Ii]mplemented|is not supported|are not supported|doesn't support|does not support|[Uu]nsupported"
)


def version(settings: Dict[str, Any]) -> str:
    return str(openvino.get_version()).partition("-")[0]


def run(job: Job) -> List[Sample]:
    job.stage("compile")
    device = job.options["device"]
    if device != "CPU" and ":" not in device and device.partition(".")[0] not in _device_kinds():
        job.give_up("OpenVINO finds no device {!r}, only {}".format(device, ", ".join(_device_kinds())))
    try:
        model = _core().read_model(io.BytesIO(job.model) if isinstance(job.model, bytes) else job.model)
        compiled = _core().compile_model(model, device, _properties(job))
    except Exception as error:
        print(error)
        message = one_line(error)
        if _REFUSAL.search(message):
            job.refuse(message)
        job.fail(message)
    job.stage("run")
    request = compiled.create_infer_request()
    return [_infer(job, compiled, request, sample) for sample in job.inputs]


@functools.lru_cache(maxsize=None)
def _core() -> Any:
    return openvino.Core()


def _device_kinds() -> List[str]:
    return sorted({device.partition(".")[0] for device in _core().available_devices})


def _properties(job: Job) -> Dict[str, str]:
    # Unless it is asked for f32, it computes in bf16 on processors that have it.
    properties = {"INFERENCE_PRECISION_HINT": _PRECISION_HINTS[job.options["precision"]]}
    if job.options["device"] == "CPU":
        properties.update(INFERENCE_NUM_THREADS="1", ENABLE_CPU_PINNING="NO")
    return {**properties, **job.key_values("properties")}


def _infer(job: Job, compiled: Any, request: Any, sample: Sample) -> Sample:
    # By position where that is safe: a tensor loses its name when the node next to it is optimised away.
    if len(compiled.inputs) == len(job.input_names):
        feeds = {position: sample[name] for position, name in enumerate(job.input_names)}
    else:
        feeds = {at: sample[name] for at, port in enumerate(compiled.inputs) for name in port.names if name in sample}
    results = request.infer({at: array.astype(str) if array.dtype.hasobject else array for at, array in feeds.items()})
    return {name: np.array(results[port]) for name, port in zip(job.output_names, compiled.outputs)}
