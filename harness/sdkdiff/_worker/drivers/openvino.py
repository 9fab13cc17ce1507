"""Intel's OpenVINO."""

import contextlib
import functools
import importlib
import io
import os
import re
import sys
from typing import Any, Dict, Iterator, List

import numpy as np

from ..job import Infer, Job, Sample
from ..messages import one_line

# Importing its model converter reports to Intel wherever the telemetry package is installed, as in a user's own Python.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

openvino = importlib.import_module("openvino")
if not hasattr(openvino, "Core"):
    openvino = importlib.import_module("openvino.runtime")  # In 2023.0; that module is gone from 2026.0.

_PRECISION_HINTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_PRECISIONS = {hint: precision for precision, hint in _PRECISION_HINTS.items()}
_REFUSAL = re.compile(
    r"No conversion rule found|does not support the following ONNX operations|Unsupported operation of type"
    r"|[Nn]ot [Ii]mplemented|is not supported|are not supported|doesn't support|does not support|[Uu]nsupported"
)


def version(settings: Dict[str, Any]) -> str:
    return str(openvino.get_version()).partition("-")[0]


def compile(job: Job) -> str:
    """The artefact is OpenVINO's IR. A device's own blob is tied to one release, so nobody carries it to the next."""
    if any(not kind.startswith("tensor") for kind in job.input_types.values()):
        job.refuse("OpenVINO takes only tensors as inputs")
    with _reporting_failures(job):
        job.compiled = _core().read_model(io.BytesIO(job.model) if isinstance(job.model, bytes) else job.model)
        if not job.exports:
            return ""
        serialize = getattr(openvino, "serialize", None) or importlib.import_module("openvino.runtime").serialize
        serialize(job.compiled, *(os.path.join(job.artefact_folder, name) for name in ("model.xml", "model.bin")))
    return job.artefact_folder


def load(job: Job, artefact: str) -> Infer:
    device = job.options["device"]
    if device != "CPU" and ":" not in device and device.partition(".")[0] not in _device_kinds():
        job.give_up("OpenVINO finds no device {!r}, only {}".format(device, ", ".join(_device_kinds())))
    properties = _properties(job)
    with _reporting_failures(job):
        model = _core().read_model(os.path.join(artefact, "model.xml")) if job.compiled is None else job.compiled
        compiled = _core().compile_model(_without_bfloat16_ports(model), device, properties)
    _declare_precision(job, compiled)
    return functools.partial(_infer, job, compiled, compiled.create_infer_request())


def _without_bfloat16_ports(model: Any) -> Any:
    """numpy has no bfloat16, and OpenVINO would hand its bits over as float16."""
    inputs, outputs = (
        [at for at, port in enumerate(ports) if port.element_type == openvino.Type.bf16]
        for ports in (model.inputs, model.outputs)
    )
    if not inputs and not outputs:
        return model
    processor = importlib.import_module("openvino.preprocess").PrePostProcessor(model)
    for port in (*map(processor.input, inputs), *map(processor.output, outputs)):
        port.tensor().set_element_type(openvino.Type.f32)
    return processor.build()


def _declare_precision(job: Job, compiled: Any) -> None:
    """The hint is only a hint: a processor without float16 computes in float32, and says nothing."""
    if job.options["device"] != "CPU" or (job.options["precision"] == "float32" and "properties" not in job.options):
        return
    used = _PRECISIONS.get(compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
    if used:
        job.numerics["precision"] = used
        job.override_option("precision", used, "OpenVINO chose that for this processor and these properties")


@contextlib.contextmanager
def _reporting_failures(job: Job) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(error)
        message = one_line(error)
        (job.refuse if _REFUSAL.search(message) else job.fail)(message)


@functools.lru_cache(maxsize=None)
def _core() -> Any:
    return openvino.Core()


def _device_kinds() -> List[str]:
    return sorted({device.partition(".")[0] for device in _core().available_devices})


def _properties(job: Job) -> Dict[str, str]:
    # Unless it is asked for f32, it computes in bf16 on processors that have it.
    properties = {"INFERENCE_PRECISION_HINT": _PRECISION_HINTS[job.options["precision"]]}
    if job.options["device"] == "CPU":
        properties.update(INFERENCE_NUM_THREADS=str(job.options.get("threads", 1)), ENABLE_CPU_PINNING="NO")
    elif "threads" in job.pinned:
        job.notes.append("threads= was not used: it is for device=CPU")
    return {**properties, **job.key_values("properties")}


def _infer(job: Job, compiled: Any, request: Any, sample: Sample) -> Sample:
    # By position where that is safe: a tensor loses its name when the node next to it is optimised away.
    if len(compiled.inputs) == len(job.input_names):
        feeds = {position: sample[name] for position, name in enumerate(job.input_names)}
    else:
        feeds = {at: sample[name] for at, port in enumerate(compiled.inputs) for name in port.names if name in sample}
    results = request.infer({at: array.astype(str) if array.dtype.hasobject else array for at, array in feeds.items()})
    return {name: np.array(results[port]) for name, port in zip(job.output_names, compiled.outputs)}
