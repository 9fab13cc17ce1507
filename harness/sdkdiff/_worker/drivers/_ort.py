"""What the drivers built on onnxruntime share. It works from release 1.7 on."""

import contextlib
import inspect
import json
import re
from typing import Any, Iterator, Optional

import onnxruntime

from ..job import Infer, Job, JobEnded, Sample
from ..messages import one_line
from ..placement import place_nodes
from ._ort_values import inference

CPU_PROVIDER = "CPUExecutionProvider"
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_REFUSAL = re.compile(
    r"NOT_IMPLEMENTED|Unsupported model IR version|is under development and support for this is limited"
    r"|Current official support for domain|is not a registered function/op|No Op registered for"
    r"|Unknown model file format version"
)
_LOG_WARNINGS = 2
_TAKES_KEYWORDS = inspect.getfullargspec(onnxruntime.InferenceSession).varkw is not None
LISTS_ASSIGNMENTS = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")


def options_at(optimization: str, threads: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[optimization])
    # One thread by default: cases run side by side instead, and sums keep one order from run to run.
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = _LOG_WARNINGS
    return options


def session_options(job: Job, optimization: Optional[str] = None) -> Any:
    options = options_at(optimization or job.options.get("optimization", "all"), job.options.get("threads", 1))
    for key, value in job.key_values("session_config").items():
        options.add_session_config_entry(key, value)
    for key, value in job.keyword_arguments("session_options").items():
        try:
            usual = getattr(options, key)
            setattr(options, key, getattr(type(usual), value) if hasattr(usual, "name") else value)
        except (AttributeError, TypeError):
            job.give_up("this release's SessionOptions does not take {}={}".format(key, value))
    return options


def open_session(job: Job, model: Any, options: Any, **arguments: Any) -> Any:
    if job.options.get("disabled_optimizers"):
        arguments["disabled_optimizers"] = set(job.options["disabled_optimizers"])
    if _TAKES_KEYWORDS:
        arguments["enable_fallback"] = 0  # Otherwise a provider's failure is quietly run again on the CPU.
    session = onnxruntime.InferenceSession(model, options, **arguments)
    session.disable_fallback()
    return session


def infer_with(job: Job, session: Any) -> Infer:
    run = inference(session, job.output_names)

    def infer(sample: Sample) -> Sample:
        try:
            return run(sample)
        except Exception:
            with reporting_failures(job):
                raise

    return infer


def status_of(error: Exception) -> str:
    return "unsupported" if _REFUSAL.search(str(error)) else "error"


@contextlib.contextmanager
def reporting_failures(job: Job) -> Iterator[None]:
    """Ends the job as `unsupported` on a clean refusal, and as `error` on onnxruntime's other exceptions."""
    try:
        yield
    except Exception as error:
        if "[ONNXRuntimeError]" not in str(error):
            raise
        print(error)
        raise JobEnded(status_of(error), one_line(error)) from error


def ask_for_placement(job: Job, options: Any) -> None:
    if LISTS_ASSIGNMENTS:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    else:
        options.enable_profiling = True
        options.profile_file_prefix = job.folder + "/profile"


def record_placement(job: Job, session: Any, core: str) -> None:
    """`core` is what to call any provider but the CPU's. Before release 1.24 the session must have run."""

    def core_of(provider: str) -> str:
        return "CPU" if provider == CPU_PROVIDER else core

    unnamed: Optional[str] = None
    if LISTS_ASSIGNMENTS:
        parts = session.get_provider_graph_assignment_info()
        kernels = [(node.name, core_of(part.ep_name)) for part in parts for node in part.get_nodes()]
    else:
        with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
            events = [event for event in json.load(file) if "provider" in (event.get("args") or ())]
        kernels = [(event["name"], core_of(event["args"]["provider"])) for event in events]
        unnamed = core if any(place == core for _, place in kernels) else None
    job.placement.update(place_nodes(job.nodes, kernels, unnamed))
