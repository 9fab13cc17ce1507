"""onnx2tf converts the model to a `.tflite` file, and the LiteRT beside it runs that."""

import glob
import os
import re
from typing import Any, Dict, List

import numpy as np
import onnx2tf  # type: ignore[import-not-found]

from .. import layout
from ..job import Infer, Job
from . import _converted, _npu, litert

_FILES = {"float32": "*_float32.tflite", "int8": "*_full_integer_quant.tflite"}
_ARTEFACT = "model.tflite"
_REFUSAL = re.compile(r"not support|unsupport|not (yet )?implement|only support|supports only", re.IGNORECASE)


def version(settings: Dict[str, Any]) -> str:
    return _npu.installed_version("onnx2tf")


def compile(job: Job) -> str:
    _npu.work_in_job_folder(job)
    precision, converted = job.options["precision"], os.path.join(job.folder, "converted")
    arguments: Dict[str, Any] = {"tflite_backend": "flatbuffer_direct", "not_use_onnxsim": True, "verbosity": "warn"}
    if precision == "int8":
        arguments.update(output_integer_quantized_tflite=True, custom_input_op_name_np_data_path=_calibration(job))
    arguments.update(job.keyword_arguments("convert"))
    try:
        # It overwrites the file that it is given.
        onnx2tf.convert(input_onnx_file_path=job.model_file(), output_folder_path=converted, **arguments)
    except Exception as error:
        if isinstance(error, NotImplementedError) or _REFUSAL.search(str(error)):
            job.refuse(str(error).strip())
        raise
    written = glob.glob(os.path.join(glob.escape(converted), _FILES[precision]))
    if not written:
        job.fail("onnx2tf reported no error, and wrote no " + _FILES[precision])
    os.replace(written[0], os.path.join(job.artefact_folder, _ARTEFACT))
    return job.artefact_folder


def load(job: Job, artefact: str) -> Infer:
    with open(os.path.join(artefact, _ARTEFACT), "rb") as file:
        return litert.infer_with(job, file.read(), converted=True)


def _calibration(job: Job) -> List[List[Any]]:
    """For each input: its name, a file of its samples as the converted model takes them, a mean and a deviation."""
    entries = []
    for number, name in enumerate(job.input_names):
        arrays = [np.atleast_1d(sample[name]) for sample in job.calibration]
        arrays = list(map(layout.to_channels_last, arrays)) if _converted.takes_turned(job, name) else arrays
        path = os.path.join(job.folder, "calibration-{}.npy".format(number))
        np.save(path, np.concatenate(arrays))
        entries.append([name, path, 0.0, 1.0])
    return entries
