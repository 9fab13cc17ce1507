"""onnx2tf converts the model to a `.tflite` file, and the LiteRT beside it runs that."""

import functools
import glob
import os
import re
from typing import Any, Dict, List

import numpy as np
import onnx2tf  # type: ignore[import-not-found]

from .. import layout
from ..job import Infer, Job
from . import _npu, litert

_FILES = {"float32": "*_float32.tflite", "int8": "*_full_integer_quant.tflite"}
_ARTEFACT = "model.tflite"
_SETS_A_LAYOUT = re.compile(r"TRANSPOSE|RESHAPE|CONV|POOL|RESIZE")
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
        return litert.infer_with(job, file.read(), functools.partial(_is_turned, job))


def _is_turned(job: Job, interpreter: Any, name: str, tensor: Dict[str, Any]) -> bool:
    """An output is channels last unless the converter has turned it back, which it does after most operators."""
    if name in job.input_names:
        return _takes_turned(job, name)
    if not layout.is_channels_first(job.nodes, name, [each for each in job.input_names if _takes_turned(job, each)]):
        return False
    operators = [each for each in interpreter._get_ops_details() if each["op_name"] != "DELEGATE"]
    writers = {index: each for each in operators for index in each["outputs"]}
    index = tensor["index"]
    while index in writers and not _SETS_A_LAYOUT.search(writers[index]["op_name"]):
        index = next((each for each in writers[index]["inputs"] if each in writers), -1)
    return index not in writers or writers[index]["op_name"] not in ("TRANSPOSE", "RESHAPE")


def _takes_turned(job: Job, name: str) -> bool:
    rank = np.ndim(job.calibration[0][name])
    return rank in layout.IMAGE_RANKS and (rank > layout.IMAGE_RANKS[0] or layout.is_channels_first(job.nodes, name))


def _calibration(job: Job) -> List[List[Any]]:
    """For each input: its name, a file of its samples as the converted model takes them, a mean and a deviation."""
    entries = []
    for number, name in enumerate(job.input_names):
        arrays = [np.atleast_1d(sample[name]) for sample in job.calibration]
        arrays = list(map(layout.to_channels_last, arrays)) if _takes_turned(job, name) else arrays
        path = os.path.join(job.folder, "calibration-{}.npy".format(number))
        np.save(path, np.concatenate(arrays))
        entries.append([name, path, 0.0, 1.0])
    return entries
