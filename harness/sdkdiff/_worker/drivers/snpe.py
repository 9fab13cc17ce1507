"""Qualcomm's SNPE, through its command-line tools: convert, quantise, run.

Written to Qualcomm's tools reference (80-63442-2). It has not been run against the SDK.
"""

import json
import os
import re
import shutil
import sys
from typing import Any, Dict, List, Sequence, Set

import numpy as np

from .. import layout
from ..job import Job, Sample

_HOST = "x86_64-linux-clang"
_RUNTIME_FLAGS = {"cpu": [], "dsp": ["--use_dsp"], "gpu": ["--use_gpu"], "aip": ["--use_aip"]}
_REFUSAL = re.compile(r"No translation registered|[Nn]ot supported|[Uu]nsupported|error_code=1102")
_NO_RUNTIME = re.compile(r"runtime is not available|Selected runtime not present|error_code=500", re.IGNORECASE)


def run(job: Job) -> List[Sample]:
    if any(re.search(r"\s", name) for name in job.input_names + job.output_names):
        job.refuse("SNPE's input lists cannot hold a tensor name with a space in it")
    declared = job.declared_outputs()
    channels_last = _channels_last(job, declared)
    container = _convert(job)
    if job.options["precision"] != "float32":
        container = _quantise(job, container, channels_last)
    job.stage("run")
    inputs = _write_list(job, "inputs", job.inputs, channels_last)
    program = job.words("net_run")
    arguments = ["--container", container, "--input_list", inputs, "--output_dir", "output"]
    _call(job, [*program, *arguments, *_RUNTIME_FLAGS[job.options["runtime"]]], "run_args")
    _declare(job)
    return [_read_result(job, number, declared, channels_last) for number in range(len(job.inputs))]


def _channels_last(job: Job, declared: Dict[str, Any]) -> Set[str]:
    """The converter makes images NHWC. The size is the same either way, so a wrong guess would give no error."""
    if "nhwc" in job.options:
        return set(job.options["nhwc"])
    images = {name for name, array in job.inputs[0].items() if array.ndim == 4}
    outputs = [name for name, tensor in declared.items() if len(tensor["shape"] or ()) == 4]
    return images.union(name for name in outputs if layout.is_channels_first(job.nodes, name, images))


def _convert(job: Job) -> str:
    job.stage("convert")
    with open(os.path.join(job.folder, "model.onnx"), "wb") as model:
        model.write(job.deployable_model())
    command = ["snpe-onnx-to-dlc", "--input_network", "model.onnx", "--output_path", "model.dlc"]
    if job.encodings and job.options["precision"] != "float32":
        with open(os.path.join(job.folder, "model.encodings"), "w") as file:
            json.dump(_aimet_encodings(job), file)
        command += ["--quantization_overrides", "model.encodings"]
    _call(job, command, "convert_args", makes="model.dlc")
    return "model.dlc"


def _quantise(job: Job, container: str, channels_last: Set[str]) -> str:
    job.stage("quantise")
    calibration = _write_list(job, "calibration", job.calibration, channels_last)
    command = ["snpe-dlc-quantize", "--input_dlc", container, "--input_list", calibration]
    command += ["--output_dlc", "quantised.dlc"]
    if job.encodings:
        command.append("--override_params")  # Without it the converter's overrides are dropped, silently.
    if job.options["precision"] == "int16":
        command += ["--act_bitwidth", "16", "--weights_bitwidth", "16"]
    if _bias_bits(job) != 8:
        command += ["--bias_bitwidth", str(_bias_bits(job))]
    _call(job, command, "quantise_args", makes="quantised.dlc")
    return "quantised.dlc"


def _bias_bits(job: Job) -> int:
    return int(job.options.get("bias_bitwidth", 32 if job.options["precision"] == "int16" else 8))


def _aimet_encodings(job: Job) -> Dict[str, Any]:
    activations = {name for node in job.nodes for name in node["inputs"] + node["outputs"] if not node["constant"]}
    sections: Dict[str, Any] = {"activation_encodings": {}, "param_encodings": {}}
    for name, encoding in job.encodings.items():
        width = {"bitwidth": encoding["bits"], "dtype": "float" if encoding["is_float"] else "int"}
        channels = [
            dict(
                width,
                is_symmetric=str(encoding["symmetric"]),
                scale=scale,
                offset=-zero,
                min=-zero * scale,
                max=(2 ** encoding["bits"] - 1 - zero) * scale,
            )
            for scale, zero in zip(encoding["scales"], encoding["zero_points"])
        ]
        sections["activation_encodings" if name in activations else "param_encodings"][name] = channels or [width]
    return sections


def _write_list(job: Job, kind: str, samples: Sequence[Sample], channels_last: Set[str]) -> str:
    """Paths are relative, since those in a list cannot hold spaces and the job's folder might."""
    os.mkdir(os.path.join(job.folder, kind))
    # Unless they are named, only the last layer's outputs are saved. A calibration list must not name any.
    lines = ["%" + " ".join(job.output_names)] if kind == "inputs" and len(job.output_names) > 1 else []
    for number, sample in enumerate(samples):
        items = []
        for position, name in enumerate(job.input_names):
            path = "{}/{}_{}.raw".format(kind, number, position)
            array = layout.to_channels_last(sample[name]) if name in channels_last else sample[name]
            array.astype("<f4").tofile(os.path.join(job.folder, path))
            items.append("{}:={}".format(name, path) if len(job.input_names) > 1 else path)
        lines.append(" ".join(items))
    with open(os.path.join(job.folder, kind + ".txt"), "w", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
    return kind + ".txt"


def _call(job: Job, command: List[str], extra_option: str, makes: str = ".") -> None:
    environment = _environment(job)
    program = shutil.which(command[0], path=environment["PATH"])
    if program is None:
        job.give_up("{} is not on PATH. Give the SDK's folder with sdk=, or source its envsetup.sh".format(command[0]))
    arguments = [*command[1:], *job.words(extra_option)]
    code, printed = job.capture([os.path.abspath(program), *arguments], cwd=job.folder, env=environment)
    if code or not os.path.exists(os.path.join(job.folder, makes)):
        errors = [line.strip() for line in printed.splitlines() if re.search("error|fail", line, re.IGNORECASE)]
        reason = (errors or printed.strip().splitlines() or ["exit code {}".format(code)])[-1]
        if _NO_RUNTIME.search(printed):
            job.give_up("runtime={} needs a device; reach one with net_run=".format(job.options["runtime"]))
        (job.refuse if _REFUSAL.search(reason) else job.fail)("{}: {}".format(os.path.basename(program), reason))


def _environment(job: Job) -> Dict[str, str]:
    """What the SDK's envsetup.sh would set. The converter is a script, and should start in the worker's Python."""
    first = {"PATH": [os.path.dirname(sys.executable)]}
    if "sdk" in job.options:
        root = os.path.abspath(os.path.expanduser(job.options["sdk"]))
        first["PATH"].insert(0, os.path.join(root, "bin", _HOST))
        first.update(
            PYTHONPATH=[os.path.join(root, "lib", "python")], LD_LIBRARY_PATH=[os.path.join(root, "lib", _HOST)]
        )
    joined = {name: os.pathsep.join(filter(None, [*paths, os.environ.get(name)])) for name, paths in first.items()}
    return {**os.environ, **joined}


def _declare(job: Job) -> None:
    if _bias_bits(job) != 8:
        job.numerics.update(bias_bits=_bias_bits(job), bias_scale="accumulator")
    if job.options["runtime"] in ("cpu", "gpu") and job.options["precision"] != "float32":
        job.notes.append("this runtime computes a quantised model in float, so it does not predict the DSP")
    if job.options["precision"] == "float32" and job.options["runtime"] in ("dsp", "aip"):
        job.numerics["precision"] = "int8"
        job.facts.append("quantised at load")


def _read_result(job: Job, number: int, declared: Dict[str, Any], channels_last: Set[str]) -> Sample:
    """An output that was not written is left out, and one of the wrong size stays flat: the verdict reports both."""
    folder = os.path.join(job.folder, "output", "Result_{}".format(number))
    if not os.path.isdir(folder):
        job.fail("snpe-net-run exited with 0 but wrote no Result_{}".format(number))
    outputs = {}
    for name, tensor in declared.items():
        paths = [os.path.join(folder, stem + ".raw") for stem in (name.lstrip("/"), re.sub(r"\W", "_", name))]
        for path in list(filter(os.path.isfile, paths))[:1]:
            values = np.fromfile(path, "<f4").astype(tensor["dtype"] or "float32")
            outputs[name] = _shaped(job, name, values, tensor["shape"], name in channels_last)
    return outputs


def _shaped(job: Job, name: str, values: Any, shape: Any, is_channels_last: bool) -> Any:
    if shape is None or shape.count(None) > 1:
        job.give_up("a .raw file has no shape, and the model does not declare that of {}".format(name))
    sizes = [-1 if size is None else size for size in shape]
    try:
        shaped = values.reshape(layout.channels_last_shape(sizes) if is_channels_last else sizes)
    except ValueError:
        return values
    return layout.to_channels_first(shaped) if is_channels_last else shaped
