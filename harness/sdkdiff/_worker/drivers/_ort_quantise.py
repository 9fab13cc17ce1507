"""A release's own `quantize_static`, for a user whose build starts with it."""

import inspect
import os
from typing import Any, Iterator, List, Optional

from ..job import Job, Sample

WIDTHS = {"int8": (8, 8), "w8a16": (8, 16), "int16": (16, 16), "w4a8": (4, 8), "w4a16": (4, 16)}
"""Of weights and of activations."""
_ENUMS = {
    "quant_format": "QuantFormat",
    "activation_type": "QuantType",
    "weight_type": "QuantType",
    "calibrate_method": "CalibrationMethod",
}


class _Reader:
    """All that the quantiser asks of a CalibrationDataReader."""

    def __init__(self, samples: List[Sample]) -> None:
        self._samples = samples
        self.set_range(0, len(samples))

    def __len__(self) -> int:
        return len(self._samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._unread: Iterator[Sample] = iter(self._samples[start_index:end_index])

    def get_next(self) -> Optional[Sample]:
        return next(self._unread, None)


def quantised(job: Job) -> str:
    """The path of the quantised model."""
    try:
        from onnxruntime import quantization
    except ImportError as error:
        job.give_up("onnxruntime's quantiser cannot be imported: {}".format(error))
    weights, activations = WIDTHS[job.options["quantize"]]
    arguments: Any = {"weight_type": "QInt{}".format(weights), "activation_type": "QInt{}".format(activations)}
    arguments.update(job.keyword_arguments("quantize_static"))
    if not (
        arguments["weight_type"].endswith(str(weights)) and arguments["activation_type"].endswith(str(activations))
    ):
        job.give_up("the types in quantize_static= are not those of quantize={}".format(job.options["quantize"]))
    if arguments.get("calibrate_method", "MinMax") != "MinMax":
        job.numerics["ranges"] = ["percentile"]
    for key in set(arguments).difference(inspect.signature(quantization.quantize_static).parameters):
        job.give_up("this release's quantize_static takes no " + key)
    for key in set(arguments).intersection(_ENUMS):
        if not hasattr(getattr(quantization, _ENUMS[key]), str(arguments[key])):
            job.give_up("this release's {} has no {}".format(_ENUMS[key], arguments[key]))
        arguments[key] = getattr(quantization, _ENUMS[key])[arguments[key]]
    job.stage("quantise")
    path = os.path.join(job.folder, "quantised.onnx")
    quantization.quantize_static(job.model_file(), path, _Reader(job.calibration), **arguments)
    job.stage("compile")
    return path
