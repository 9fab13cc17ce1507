"""onnx2tf converts the model to a `.tflite` file, and the LiteRT beside it runs that."""

import glob
import json
import os
import re
import tempfile
import traceback
from typing import Any, Dict, List, Optional, Sequence, Set

import numpy as np
import onnx2tf  # type: ignore[import-not-found]
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from .. import layout
from ..job import Infer, Job, Sample
from . import _npu, _ort, litert

_FILES = {"float32": "*_float32.tflite", "int8": "*_full_integer_quant.tflite"}
_ARTEFACT, _LAYOUTS = "model.tflite", "channels-last.json"
_SEQUENCE_RANK = 3
"""The converter turns every input of more axes, and one of so many as it sees fit."""
_REFUSAL = re.compile(r"not support|unsupport|not (yet )?implement|only support|supports only", re.IGNORECASE)


def version(settings: Dict[str, Any]) -> str:
    return _npu.installed_version("onnx2tf")


def compile(job: Job) -> str:
    _npu.work_in_job_folder(job)
    quantises, ranks = job.options["precision"] == "int8", _ranks(job)
    turned = {name for name, rank in ranks.items() if rank in layout.IMAGE_RANKS}
    arguments: Dict[str, Any] = {}
    if quantises:
        if _SEQUENCE_RANK in ranks.values():  # The calibration samples must be laid out as it will take them.
            turned = _channels_last(job, _convert(job, "float32", {}), turned)
        arguments.update(
            output_integer_quantized_tflite=True, custom_input_op_name_np_data_path=_calibration(job, turned)
        )
    flatbuffer = _convert(job, job.options["precision"], arguments)
    with open(os.path.join(job.artefact_folder, _ARTEFACT), "wb") as file:
        file.write(flatbuffer)
    with open(os.path.join(job.artefact_folder, _LAYOUTS), "w") as text:
        json.dump(sorted(_channels_last(job, flatbuffer, turned.intersection(ranks))), text)
    return job.artefact_folder


def load(job: Job, artefact: str) -> Infer:
    with open(os.path.join(artefact, _ARTEFACT), "rb") as file, open(os.path.join(artefact, _LAYOUTS)) as text:
        return litert.infer_with(job, file.read(), json.load(text))


def _convert(job: Job, precision: str, arguments: Dict[str, Any]) -> bytes:
    folder = tempfile.mkdtemp(dir=job.folder)
    usual = {"tflite_backend": "flatbuffer_direct", "not_use_onnxsim": True, "verbosity": "warn"}
    arguments = {**usual, **arguments, **job.keyword_arguments("convert")}
    try:
        # It overwrites the file that it is given.
        onnx2tf.convert(input_onnx_file_path=job.write_model(folder), output_folder_path=folder, **arguments)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        cause = error.__cause__ or error  # Its own message says only that it failed.
        traceback.print_exc()
        message = str(cause).replace(folder + os.sep, "").strip()
        if isinstance(cause, NotImplementedError) or _REFUSAL.search(message):
            job.refuse(message)
        job.fail("{}: {}".format(type(cause).__name__, message))
    written = glob.glob(os.path.join(glob.escape(folder), _FILES[precision]))
    if not written:
        job.fail("onnx2tf reported no error, and wrote no " + _FILES[precision])
    with open(written[0], "rb") as file:
        return file.read()


def _ranks(job: Job) -> Dict[str, int]:
    return {name: np.ndim(job.calibration[0][name]) for name in job.input_names}


def _channels_last(job: Job, flatbuffer: bytes, inputs: Set[str]) -> Set[str]:
    """The inputs and outputs that it turned, where their shapes allow it. `inputs` are the likely ones.

    It says so nowhere, and a shape such as 1x8x8x8 fits either way, so there the way that fits the ONNX model is taken.
    """
    sample = job.inputs[0]
    try:
        ports = Interpreter(model_content=flatbuffer).get_input_details()
        either = {name for name in inputs if _fits_either_way(sample[name].shape)}
        as_in_onnx = {each["name"] for each in ports if tuple(each["shape"]) == np.shape(sample.get(each["name"], ()))}
        inputs = either | (inputs - as_in_onnx)
        doubtful = [name for name in sorted(either) if sample[name].ndim == _SEQUENCE_RANK]
        if not (doubtful or any(_fits_either_way(each["shape"]) for each in job.declared_outputs().values())):
            return inputs.union(job.output_names)  # Their shapes will tell.
        session = onnxruntime.InferenceSession(job.model, _ort.options_at("none"))
        right = dict(zip(job.output_names, session.run(job.output_names, sample)))

        def errors(turned: Set[str]) -> Dict[str, float]:
            return _errors(litert.infer_with(job, flatbuffer, turned)(sample), right)

        def least_error(turned: Set[str]) -> float:
            return sum(map(min, errors(turned).values(), errors(turned.union(right)).values()))

        for name in doubtful:
            inputs = min(inputs, inputs - {name}, key=least_error)
        as_they_are, if_turned = errors(inputs), errors(inputs.union(right))
        return inputs.union(name for name in job.output_names if not as_they_are[name] < if_turned[name])
    except Exception:  # A file that cannot run fails again when it is loaded, and is then reported.
        traceback.print_exc()
        return inputs.union(job.output_names)


def _fits_either_way(shape: Optional[Sequence[Any]]) -> bool:
    """Or is not known."""
    if shape is None or None in shape:
        return True
    return len(shape) in layout.IMAGE_RANKS and list(shape) == layout.channels_last_shape(shape)


def _errors(got: Sample, right: Sample) -> Dict[str, float]:
    fitting = (name for name in right if got[name].shape == right[name].shape)
    found = {name: float(np.nansum(np.abs(got[name].astype(float) - right[name]))) for name in fitting}
    return {name: found.get(name, np.inf) for name in right}


def _calibration(job: Job, turned: Set[str]) -> List[List[Any]]:
    """For each input: its name, a file of its samples as the converted model takes them, a mean and a deviation."""
    entries = []
    for number, name in enumerate(job.input_names):
        arrays = [np.atleast_1d(sample[name]) for sample in job.calibration]
        path = os.path.join(job.folder, "calibration-{}.npy".format(number))
        np.save(path, np.concatenate(list(map(layout.to_channels_last, arrays)) if name in turned else arrays))
        entries.append([name, path, 0.0, 1.0])
    return entries
