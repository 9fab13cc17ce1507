"""Any release of onnxruntime, on the CPU or on any execution provider that its build has."""

import os
from typing import Any, Dict, List

import onnxruntime

from ..job import Infer, Job, Sample
from . import _ort, _ort_quantise

_ARTEFACT = "model.onnx"
_SUFFIX = "ExecutionProvider"


def version(settings: Dict[str, Any]) -> str:
    return str(onnxruntime.__version__)


def compile(job: Job) -> str:
    """The artefact is the optimised model, as a session saves it."""
    provider = _provider(job)
    options = _ort.session_options(job)
    if job.form == "linked-onnx":
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.sep)
    if job.exports:
        options.optimized_model_filepath = os.path.join(job.artefact_folder, _ARTEFACT)
    if "quantize" in job.options and provider != _ort.CPU_PROVIDER:
        job.give_up("quantize= is for the CPU. For another provider, give the quantised model")
    with _ort.reporting_failures(job):
        if "quantize" in job.options:
            job.compiled = _ort.open_session(job, _ort_quantise.quantised(job), options, providers=[provider])
        elif provider == _ort.CPU_PROVIDER:
            # The saved model goes on referring to the weights that optimising leaves as they are.
            model = job.write_model(job.artefact_folder) if job.exports and job.has_data_file else job.model
            job.compiled = _ort.open_session(job, model, options, providers=[provider])
        elif job.exports:
            job.give_up("onnxruntime can save a model only as optimised for the CPU. Leave out provider=")
        else:
            job.compiled = _open_on(job, provider, options)
    return job.artefact_folder if job.exports else ""


def load(job: Job, artefact: str) -> Infer:
    provider = _provider(job)
    if job.compiled is None:
        return _ort.infer_with(job, _open_saved(job, provider, os.path.join(artefact, _ARTEFACT)))
    infer = _ort.infer_with(job, job.compiled)
    if provider == _ort.CPU_PROVIDER:
        return infer
    unplaced = [job.compiled]

    def infer_and_place(sample: Sample) -> Sample:
        outputs = infer(sample)
        if unplaced:
            with _ort.reporting_failures(job):
                _record_placement(job, provider, unplaced.pop(), sample)
        return outputs

    return infer_and_place


def _open_saved(job: Job, provider: str, path: str) -> Any:
    """It is optimised already, and optimising it again would hide what the compiler did."""
    if provider != _ort.CPU_PROVIDER:
        job.give_up("a saved model is optimised for the CPU. Leave out provider=")
    options = _ort.session_options(job, "none")
    with open(path, "rb") as file:
        if file.read(8)[4:] == b"ORTM":
            options.add_session_config_entry("session.load_model_format", "ORT")
    with _ort.reporting_failures(job):
        return _ort.open_session(job, path, options, providers=[provider])


def _open_on(job: Job, provider: str, options: Any) -> Any:
    _ort.ask_for_placement(job, options)
    session = _ort.open_session(
        job,
        job.model,
        options,
        providers=[provider, _ort.CPU_PROVIDER],
        provider_options=[job.key_values("provider_options"), {}],
    )
    if provider not in session.get_providers():
        job.give_up("{} did not start, so the CPU would have run everything; see the log".format(provider))
    return session


def _record_placement(job: Job, provider: str, session: Any, sample: Sample) -> None:
    _ort.record_placement(job, session, _short(provider))
    is_split = len({core for core, _ in job.placement.values()}) > 1
    if is_split and not _ort.LISTS_ASSIGNMENTS and job.options["optimization"] in ("extended", "all"):
        # These levels fuse the CPU's nodes, which then look offloaded. They act after the split, so basic has the same.
        unfused = _open_on(job, provider, _ort.session_options(job, "basic"))
        _ort.infer_with(job, unfused)(sample)
        _ort.record_placement(job, unfused, _short(provider))


def _provider(job: Job) -> str:
    wanted = job.options.get("provider", "CPU")
    if wanted == "CPU":
        return _ort.CPU_PROVIDER
    available: List[str] = onnxruntime.get_available_providers()
    matches = [provider for provider in available if _short(provider).lower() == _short(wanted).lower()]
    if not matches:
        job.give_up(
            "this onnxruntime has no provider {!r}, only {}. Give a build that has it with python= or image=".format(
                wanted, ", ".join(map(_short, available))
            )
        )
    return matches[0]


def _short(provider: str) -> str:
    return provider[: -len(_SUFFIX)] if provider.lower().endswith(_SUFFIX.lower()) else provider
