"""Qualcomm's HTP (DSP) back end from the `onnxruntime-qnn` wheel. On x86-64 it is Qualcomm's simulator."""

import functools
from typing import Any, Dict, List

import onnxruntime
import onnxruntime_qnn

from ..job import Job, Sample
from . import _ort

_BITS = {"int8": 8, "int16": 16}
_FIRST_ARCH_WITH_16_BIT_WEIGHTS = "73"
_PROVIDER_OPTIONS = (
    "htp_arch",
    "soc_model",
    "vtcm_mb",
    "htp_graph_finalization_optimization_mode",
    "offload_graph_io_quantization",
)


def version(settings: Dict[str, Any]) -> str:
    return str(onnxruntime_qnn.__version__)


def run(job: Job) -> List[Sample]:
    model = _model(job)
    job.stage("compile")
    options = _ort.session_options(job)
    _ort.ask_for_placement(job, options)
    if job.options["runtime"] == "dsp":
        options.add_provider_for_devices(_devices(), _provider_options(job))
        arguments = {}
    else:
        # The CPU's fused integer kernels saturate on some processors; without them it computes what the graph says.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        arguments = {"providers": [_ort.CPU_PROVIDER]}
    with _ort.reporting_failures(job):
        session = _ort.open_session(job, model, options, **arguments)
        _ort.record_placement(job, session, "DSP")
        _declare_float_nodes(job)
        return _ort.infer(job, session)


def _model(job: Job) -> bytes:
    bits = _BITS.get(job.options["precision"])
    if bits is None:
        return job.deployable_model()
    if job.is_quantised:
        job.notes.append("the model is quantised already, so it ran as it is")
        return job.deployable_model()
    widened = job.options.get("tensors_16bit", [])
    model = job.quantised_model(bits, per_channel=bool(job.options["per_channel"]), widen=widened)
    wide_nodes = [node["label"] for node in job.nodes if set(node["outputs"]) & set(widened)]
    job.numerics["node_precisions"].update(dict.fromkeys(wide_nodes, "int16"))
    return model


def _declare_float_nodes(job: Job) -> None:
    """Float is 16 bits on the DSP and 32 on the CPU."""
    declared = job.numerics.setdefault("node_precisions", {})
    for label, (core, _) in job.placement.items():
        if declared.get(label, job.options["precision"]).startswith("float"):
            declared[label] = "float32" if core == "CPU" else "float16"
        if declared.get(label) == job.options["precision"]:
            del declared[label]


@functools.lru_cache(maxsize=None)
def _devices() -> List[Any]:
    name = onnxruntime_qnn.get_ep_name()
    onnxruntime.register_execution_provider_library(name, onnxruntime_qnn.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name][:1]


def _provider_options(job: Job) -> Dict[str, str]:
    chosen = {name: str(job.options[name]) for name in _PROVIDER_OPTIONS if name in job.options}
    if job.options["precision"] == "int16" and "soc_model" not in chosen:
        chosen.setdefault("htp_arch", _FIRST_ARCH_WITH_16_BIT_WEIGHTS)
    return {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), **chosen, **job.key_values("provider_options")}
