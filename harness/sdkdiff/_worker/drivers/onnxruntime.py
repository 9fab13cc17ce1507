"""Any release of onnxruntime."""

import re
from typing import Any, Dict, List

import onnxruntime

from ..job import Job, Sample

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_REFUSAL = re.compile(
    r"NOT_IMPLEMENTED|Unsupported model IR version|is under development and support for this is limited"
    r"|Current official support for domain|is not a registered function/op|No Op registered for"
)
_LOG_WARNINGS = 2


def version(settings: Dict[str, Any]) -> str:
    return str(onnxruntime.__version__)


def run(job: Job) -> List[Sample]:
    try:
        job.stage("compile")
        disabled = job.options.get("disabled_optimizers")
        extra = {"disabled_optimizers": set(disabled)} if disabled else {}
        session = onnxruntime.InferenceSession(
            job.model, session_options(job), providers=["CPUExecutionProvider"], **extra
        )
        job.stage("run")
        return [dict(zip(job.output_names, session.run(job.output_names, sample))) for sample in job.inputs]
    except Exception as error:
        if _REFUSAL.search(str(error)):
            job.refuse(str(error).strip())
        raise


def session_options(job: Job) -> Any:
    options = onnxruntime.SessionOptions()
    level = _LEVELS[job.options.get("optimization", "all")]
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    # One thread: cases run side by side instead, and sums keep one order from run to run.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = _LOG_WARNINGS
    return options
