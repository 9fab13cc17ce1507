"""Qualcomm's HTP (DSP) back end from the `onnxruntime-qnn` wheel. On x86-64 it is Qualcomm's simulator."""

import contextlib
import functools
import os
import re
from typing import Any, Dict, Iterator, List

import onnxruntime
import onnxruntime_qnn

from ..job import Infer, Job
from . import _htp, _npu, _ort

_ARTEFACT = "model_ctx.onnx"
_CHIPS = {"int16": {"htp_arch": "73"}, "float16": {"soc_model": "57"}}
"""Unless the user names one. The provider's default chip has no 16-bit weights, and simulates float16 as float32."""
# After the first the provider goes on without the option, and after the second without the DSP.
_NOT_TAKEN = re.compile(
    r"\[[WE]:[^\]]* (?:Parse\w+\] |QnnEp\] (?=Invalid|Ignoring|Failed to parse))([^\x1b\n]*)"
    r"|SetupBackend failed (Failed to create device[^\x1b\n]*)"
)


def version(settings: Dict[str, Any]) -> str:
    return str(onnxruntime_qnn.__version__)


def compile(job: Job) -> str:
    """The artefact is the DSP's context binary, in an ONNX model with whatever stays on the CPU."""
    options = _ort.session_options(job)
    _ort.ask_for_placement(job, options)
    path = os.path.join(job.artefact_folder, _ARTEFACT)
    if job.exports:
        options.add_session_config_entry("ep.context_enable", "1")
        options.add_session_config_entry("ep.context_embed_mode", "1")
        options.add_session_config_entry("ep.context_file_path", path)
    job.compiled = _open(job, job.model, options)
    _ort.record_placement(job, job.compiled, "DSP")
    _declare_float_nodes(job)
    if job.options["runtime"] == "dsp":
        job.numerics["function_bits"] = _htp.FUNCTION_BITS
    if job.exports and not os.path.exists(path):  # With nothing on the DSP, the model itself is deployed.
        os.replace(job.model_file(), path)
    return job.artefact_folder


def load(job: Job, artefact: str) -> Infer:
    session = job.compiled or _open(job, os.path.join(artefact, _ARTEFACT), _ort.session_options(job))
    return _ort.infer_with(job, session)


def _open(job: Job, model: Any, options: Any) -> Any:
    if job.options["runtime"] == "dsp":
        options.add_provider_for_devices(_devices(), _provider_options(job))
        arguments = {}
    else:
        # The CPU's fused integer kernels saturate on some processors; without them it computes what the graph says.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        arguments = {"providers": [_ort.CPU_PROVIDER]}
    try:
        with _refusing_options_not_taken(job), _ort.reporting_failures(job):
            return _ort.open_session(job, model, options, **arguments)
    except job.Ended as ended:
        precisions = [job.options["precision"], *job.numerics.get("node_precisions", {}).values()]
        has_floats = any(precision.startswith("float") for precision in precisions)
        if (
            ended.status == "error"
            and has_floats
            and not arguments
            and _provider_options(job).get("soc_model", "0") == "0"
        ):
            job.notes.append("many float operators do not compile for this chip. Try soc_model=57")
        raise


@contextlib.contextmanager
def _refusing_options_not_taken(job: Job) -> Iterator[None]:
    """The provider only logs a value that it does not know, and releases know different ones."""
    if {*_htp.PROVIDER_OPTIONS, "provider_options"}.isdisjoint(job.options):
        yield
        return
    log = os.path.join(job.folder, "provider.log")
    try:
        with _npu.copying_errors_to(log):
            yield
    finally:
        for complaint in _NOT_TAKEN.findall(_npu.read_log(log)):
            job.give_up("this release does not take the provider's options: " + "".join(complaint))


def _declare_float_nodes(job: Job) -> None:
    """Float is 16 bits on the DSP and 32 on the CPU."""
    declared = job.numerics.setdefault("node_precisions", {})
    usual = job.numerics.get("precision", job.options["precision"])
    for label, (core, _) in job.placement.items():
        if declared.get(label, usual).startswith("float"):
            declared[label] = "float32" if core == "CPU" else "float16"
        if declared.get(label) == usual:
            del declared[label]


@functools.lru_cache(maxsize=None)
def _devices() -> List[Any]:
    name = onnxruntime_qnn.get_ep_name()
    onnxruntime.register_execution_provider_library(name, onnxruntime_qnn.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name][:1]


def _provider_options(job: Job) -> Dict[str, str]:
    chosen = {name: str(job.options[name]) for name in _htp.PROVIDER_OPTIONS if name in job.options}
    chosen.update(job.key_values("provider_options"))
    if {"soc_model", "htp_arch"}.isdisjoint(chosen):
        asked = job.options["precision"]
        chosen.update(_CHIPS.get(asked if asked == "float16" else job.numerics.get("precision", asked), {}))
    return {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), **chosen}
