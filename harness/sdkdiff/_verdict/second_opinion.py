"""The driver that runs a model on `onnx.reference`, in a worker. It shares no kernel with onnxruntime."""

import contextlib
import signal
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import version_converter
from onnx.reference import ReferenceEvaluator

from sdkdiff._worker.job import Job

_FIRST_OPSET_WITH_ALL_KERNELS = 19
_FIRST_OPSET_WITH_TODAYS_SOFTMAX = 13


class _OutOfTime(BaseException):
    """Not an Exception, which the evaluator would wrap."""


def version(settings: dict[str, Any]) -> str:
    return onnx.__version__


def run(job: Job) -> list[dict[str, Any]]:
    seconds = job.options["seconds"]
    try:
        with _cpu_limit(seconds), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(_raised(job.model_bytes()))
            return [dict(zip(job.output_names, evaluator.run(None, sample), strict=True)) for sample in job.inputs]
    except _OutOfTime:
        job.refuse(f"it did not finish in {seconds} s")


def _raised(data: bytes) -> onnx.ModelProto:
    """Converting takes longer than running most models, so it is kept for those that the evaluator would get wrong."""
    model = onnx.ModelProto.FromString(data)
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    needed = _FIRST_OPSET_WITH_ALL_KERNELS if b"DequantizeLinear" in data else _FIRST_OPSET_WITH_TODAYS_SOFTMAX
    if opsets and max(opsets) < needed:
        with contextlib.suppress(RuntimeError, version_converter.ConvertError):
            return version_converter.convert_version(model, _FIRST_OPSET_WITH_ALL_KERNELS)
    return model


@contextlib.contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """CPU time, so that a busy machine reaches the same verdicts."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
