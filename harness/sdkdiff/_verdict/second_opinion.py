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
from onnx.reference.op_run import OpRun

from sdkdiff._cases.signature import port_of
from sdkdiff._graph.edit import STANDARD_DOMAINS
from sdkdiff._worker.job import Job

_FIRST_OPSET_WITH_ALL_KERNELS = 19
_MISREAD_IN_OLD_OPSETS = (b"Softmax", b"Hardmax", b"Resize", b"Upsample")


class _OutOfTime(BaseException):
    """Not an Exception, which the evaluator would wrap."""


class ZipMap(OpRun):
    """The evaluator lacks it, and scikit-learn's classifiers end in it."""

    op_domain = "ai.onnx.ml"

    def _run(self, scores: Any, classlabels_int64s: Any = None, classlabels_strings: Any = None) -> tuple[Any]:
        labels = classlabels_strings or classlabels_int64s
        return ([dict(zip(labels, row, strict=True)) for row in np.atleast_2d(scores)],)


def version(settings: dict[str, Any]) -> str:
    return onnx.__version__


def run(job: Job) -> list[dict[str, Any]]:
    seconds = job.options["seconds"]
    try:
        with _cpu_limit(seconds), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            data = job.model_bytes()
            model = onnx.ModelProto.FromString(data)
            # Converting takes longer than running most models, so it is kept for those that need it.
            if not any(operator in data for operator in _MISREAD_IN_OLD_OPSETS):
                with contextlib.suppress(Exception):
                    return _evaluate(model, job)
            return _evaluate(_raised(model), job)
    except _OutOfTime:
        job.refuse(f"it did not finish in {seconds} s")


def _evaluate(model: onnx.ModelProto, job: Job) -> list[dict[str, Any]]:
    evaluator = ReferenceEvaluator(model, new_ops=[ZipMap])
    narrow = {port.name: port.dtype for port in map(port_of, model.graph.input) if port.is_bfloat16}
    feeds = (
        {name: np.asarray(value, narrow[name]) if name in narrow else value for name, value in sample.items()}
        for sample in job.inputs
    )
    return [dict(zip(job.output_names, evaluator.run(None, feed), strict=True)) for feed in feeds]


def _raised(model: onnx.ModelProto) -> onnx.ModelProto:
    opsets = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    if opsets and max(opsets) < _FIRST_OPSET_WITH_ALL_KERNELS:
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
