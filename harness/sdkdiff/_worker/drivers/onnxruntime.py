"""Any release of onnxruntime, on the CPU or on any execution provider that its build has."""

from typing import Any, Dict, List

import onnxruntime

from ..job import Job, Sample
from . import _ort

_SUFFIX = "ExecutionProvider"


def version(settings: Dict[str, Any]) -> str:
    return str(onnxruntime.__version__)


def run(job: Job) -> List[Sample]:
    provider = _provider(job)
    with _ort.reporting_failures(job):
        job.stage("compile")
        if provider != _ort.CPU_PROVIDER:
            return _run_on(job, provider)
        return _ort.infer(job, _ort.open_session(job, job.model, _ort.session_options(job), providers=[provider]))


def _run_on(job: Job, provider: str) -> List[Sample]:
    outputs = _place_and_infer(job, provider, _ort.session_options(job))
    is_split = len({core for core, _ in job.placement.values()}) > 1
    if is_split and not _ort.LISTS_ASSIGNMENTS and job.options["optimization"] in ("extended", "all"):
        # These levels fuse the CPU's nodes, which then look offloaded. They act after the split, so basic has the same.
        options = _ort.session_options(job)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        _place_and_infer(job, provider, options)
    return outputs


def _place_and_infer(job: Job, provider: str, options: Any) -> List[Sample]:
    _ort.ask_for_placement(job, options)
    session = _ort.open_session(
        job,
        job.deployable_model(),
        options,
        providers=[provider, _ort.CPU_PROVIDER],
        provider_options=[job.key_values("provider_options"), {}],
    )
    if provider not in session.get_providers():
        job.give_up("{} did not start, so the CPU would have run everything; see the log".format(provider))
    outputs = _ort.infer(job, session)
    _ort.record_placement(job, session, _short(provider))
    return outputs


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
