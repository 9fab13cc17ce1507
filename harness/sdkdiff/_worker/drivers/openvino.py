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
from ..preprocessing import BuiltIn, as_taken, built_in

# Importing its model converter reports to Intel wherever the telemetry package is installed, as in a user's own Python.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

openvino = importlib.import_module("openvino")
if not hasattr(openvino, "Core"):
    openvino = importlib.import_module("openvino.runtime")  # In 2023.0; that module is gone from 2026.0.

_HINT = "INFERENCE_PRECISION_HINT"
_PRECISION_HINTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_PREPROCESSING = ("type", "layout", "model_layout", "reverse_channels", "mean", "scale")
_COARSEST_FIRST = ("bfloat16", "float16", "float32")
_CHOOSERS = ("AUTO", "MULTI")
"""No devices, but ways to choose among them."""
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
    for key in set(job.key_values("preprocess")).difference(_PREPROCESSING):
        job.give_up("preprocess= has no {}, only {}".format(key, ", ".join(_PREPROCESSING)))
    steps = built_in(job, "openvino")
    with _reporting_failures(job):
        job.compiled = _core().read_model(io.BytesIO(job.model) if isinstance(job.model, bytes) else job.model)
        for of_input in steps.values():
            job.compiled = _with_preprocessing(job.compiled, of_input, job.keyword_arguments("preprocess"))
        if not job.exports and not job.options.get("compress_to_fp16"):
            return ""
        _save(job, os.path.join(job.artefact_folder, "model.xml"))
    job.compiled = None
    return job.artefact_folder


def load(job: Job, artefact: str) -> Infer:
    device, properties = job.options["device"], _properties(job)
    if device not in ("CPU", *_CHOOSERS) and ":" not in device and device.partition(".")[0] not in _device_kinds():
        job.give_up("OpenVINO finds no device {!r}, only {}".format(device, ", ".join(_device_kinds())))
    try:
        with _reporting_failures(job):
            model = _core().read_model(os.path.join(artefact, "model.xml")) if job.compiled is None else job.compiled
            is_compressed = job.compiled is None and _has_compressed_weights(model)
            compiled = _core().compile_model(_without_bfloat16_ports(model), device, properties)
    except job.Ended:
        _check_set_up(job, properties)
        raise
    if device.partition(":")[0] in _CHOOSERS:
        _refuse_dropped_properties(job, compiled)
    _declare_precision(job, compiled, is_compressed)
    request, steps = compiled.create_infer_request(), built_in(job, "openvino")
    return lambda sample: _infer(
        job, compiled, request, {**sample, **{it: as_taken(steps, sample, it) for it in steps}}
    )


def _with_preprocessing(model: Any, steps: BuiltIn, written: Dict[str, Any]) -> Any:
    processor = importlib.import_module("openvino.preprocess").PrePostProcessor(model)
    port, model_layout = processor.input(0), written.get("model_layout", "NCHW")
    port.tensor().set_element_type(openvino.Type(np.dtype(steps.dtype)))
    port.tensor().set_layout(openvino.Layout(written.get("layout", model_layout)))
    port.model().set_layout(openvino.Layout(model_layout))
    port.preprocess().convert_element_type(openvino.Type.f32)
    if steps.reverses_channels:
        port.preprocess().reverse_channels()
    for step, numbers in (("mean", steps.mean), ("scale", steps.deviation)):
        if step in written:
            getattr(port.preprocess(), step)(numbers if len(numbers) > 1 else numbers[0])
    return processor.build()


def _save(job: Job, path: str) -> None:
    if hasattr(openvino, "save_model"):
        openvino.save_model(job.compiled, path, compress_to_fp16=bool(job.options.get("compress_to_fp16", 1)))
    elif job.options.get("compress_to_fp16"):
        job.give_up("compress_to_fp16=1 needs save_model, which came with OpenVINO 2023.1")
    else:
        importlib.import_module("openvino.runtime").serialize(job.compiled, path, os.path.splitext(path)[0] + ".bin")


def _has_compressed_weights(model: Any) -> bool:
    return any("decompression_0" in operation.get_rt_info() for operation in model.get_ops())


def _check_set_up(job: Job, properties: Dict[str, str]) -> None:
    """If not even a Relu compiles, the device or a property is at fault, and the model has shown nothing."""
    api = openvino if hasattr(openvino, "opset1") else importlib.import_module("openvino.runtime")
    parameter = api.opset1.parameter([1, 8], np.float32)
    try:
        _core().compile_model(api.Model([api.opset1.relu(parameter)], [parameter]), job.options["device"], properties)
    except RuntimeError as error:
        job.give_up("OpenVINO compiles nothing with this device and these properties: " + one_line(error))


def _refuse_dropped_properties(job: Job, compiled: Any) -> None:
    """A device refuses a property that it does not know, but one that chooses among devices drops it."""
    for key in job.key_values("properties"):
        chosen = [name.strip("()") for name in compiled.get_property("EXECUTION_DEVICES")]
        devices = [job.options["device"].partition(":")[0], *chosen]
        if not any(key in _core().get_property(device, "SUPPORTED_PROPERTIES") for device in devices):
            job.give_up("{} would ignore the property {}".format(" and ".join(devices), key))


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


def _declare_precision(job: Job, compiled: Any, is_compressed: bool) -> None:
    """Unasked, OpenVINO goes by the device. Even a hint is dropped in silence by a processor that lacks the format."""
    hints = [hint.get_type_name() for hint in _hints_in_effect(job, compiled)]
    asked = job.options.get("precision", "float32")
    used = next((precision for precision in _COARSEST_FIRST if _PRECISION_HINTS[precision] in hints), asked)
    job.facts.append("it computes in " + used)
    if used != asked:
        job.override_option("precision", used, "OpenVINO chose that for this device and these properties")
    job.numerics["precision"] = "float16" if is_compressed and used == "float32" else used
    if is_compressed:
        job.notes.append("the IR holds its weights as float16, as save_model writes them unless compress_to_fp16=0")


def _hints_in_effect(job: Job, compiled: Any) -> List[Any]:
    """One for each device that runs the model. Devices differ in where they tell it."""
    with contextlib.suppress(RuntimeError):
        return [compiled.get_property(_HINT)]
    with contextlib.suppress(RuntimeError, KeyError):
        return [properties[_HINT] for properties in compiled.get_property("DEVICE_PROPERTIES").values()]
    with contextlib.suppress(RuntimeError):
        return [] if "precision" in job.options else [_core().get_property(job.options["device"], _HINT)]
    return []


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
    properties = {_HINT: _PRECISION_HINTS[job.options["precision"]]} if "precision" in job.options else {}
    if job.options["device"] == "CPU" and job.options.get("threads", 1):
        properties.update(INFERENCE_NUM_THREADS=str(job.options.get("threads", 1)), ENABLE_CPU_PINNING="NO")
    elif job.options.get("threads") and "threads" in job.pinned:
        job.give_up("threads= is for device=CPU. Leave it out, or give the device's own setting in properties=")
    return {**properties, **job.key_values("properties")}


def _infer(job: Job, compiled: Any, request: Any, sample: Sample) -> Sample:
    # By position where that is safe: a tensor loses its name when the node next to it is optimised away.
    if len(compiled.inputs) == len(job.input_names):
        feeds = {position: sample[name] for position, name in enumerate(job.input_names)}
    else:
        feeds = {at: sample[name] for at, port in enumerate(compiled.inputs) for name in port.names if name in sample}
    results = request.infer({at: array.astype(str) if array.dtype.hasobject else array for at, array in feeds.items()})
    return {name: np.array(results[port]) for name, port in zip(job.output_names, compiled.outputs)}
