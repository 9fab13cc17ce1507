"""Qualcomm's SNPE, through its command-line tools: convert, quantise, run.

Written to Qualcomm's tools reference (80-63442-2). It has not been run against the SDK.
"""

import json
import os
import re
import shutil
from typing import Any, Dict, List, Mapping, Tuple

from ..advisories import note_advisories
from ..job import Job, Sample
from . import _htp, _snpe_ports
from . import _snpe_tools as tools
from ._snpe_ports import Ports

_RUNTIME_FLAGS = {"cpu_fxp": "--enable_cpu_fxp", "dsp": "--use_dsp", "gpu": "--use_gpu", "aip": "--use_aip"}
_IN_FLOAT = ("cpu", "gpu")
_WIDTHS = {"int8": (8, 8), "int16": (16, 16), "w8a16": (8, 16), "w4a16": (4, 16), "w4a8": (4, 8)}
"""Of weights and of activations."""


def identify(options: Mapping[str, Any]) -> Tuple[str, str]:
    return tools.identify(options)


def compile(job: Job) -> str:
    _refuse_what_files_cannot_carry(job)
    _take_runtime_from_arguments(job)
    ports = _convert(job)
    container = "model.dlc" if job.options["precision"] == "float32" else _quantise(job, ports)
    shutil.move(os.path.join(job.folder, container), os.path.join(job.artefact_folder, "model.dlc"))
    with open(os.path.join(job.artefact_folder, "ports.json"), "w") as file:
        json.dump(ports, file)
    return job.artefact_folder


def run_batch(job: Job, artefact: str) -> List[Sample]:
    _refuse_what_files_cannot_carry(job)
    _take_runtime_from_arguments(job)
    # All that a script for a device has to copy is in the folder in which it starts.
    shutil.copy(os.path.join(artefact, "model.dlc"), os.path.join(job.folder, "deployed.dlc"))
    if os.path.exists(os.path.join(artefact, "ports.json")):
        with open(os.path.join(artefact, "ports.json")) as file:
            ports = json.load(file)
    else:
        ports = _snpe_ports.describe(job, "deployed.dlc", {}, preserved=False)
    command = [*job.words("net_run"), "--container", "deployed.dlc", "--output_dir", "output"]
    command += ["--input_list", _snpe_ports.write_list(job, "inputs", job.inputs, ports), *job.words("run_args")]
    flag = _RUNTIME_FLAGS.get(job.options["runtime"])
    tools.call(job, [*command, flag] if flag and flag not in command else command, makes="output")
    _declare(job)
    return [_snpe_ports.read_result(job, number, ports) for number in range(len(job.inputs))]


def _refuse_what_files_cannot_carry(job: Job) -> None:
    if any(re.search(r"\s", name) for name in job.input_names + job.output_names):
        job.refuse("SNPE's input lists cannot hold a tensor name with a space in it")
    if not job.input_names:
        job.refuse("snpe-net-run cannot run a model that has no input")
    for name, array in job.inputs[0].items():
        if not array.size or array.dtype.kind not in "biuf":
            job.refuse("SNPE's raw files hold numbers, and {} has none".format(name))
        if any(sample[name].shape != array.shape for sample in job.inputs + job.calibration):
            job.refuse("a DLC has fixed shapes, and the samples of {} have several".format(name))


def _take_runtime_from_arguments(job: Job) -> None:
    for runtime, flag in _RUNTIME_FLAGS.items():
        if flag in job.words("run_args") and job.options["runtime"] == "cpu":
            job.override_option("runtime", runtime, "run_args has " + flag)
    if job.options["runtime"] == "cpu_fxp" and job.options["precision"] == "float32":
        job.give_up("runtime=cpu_fxp needs a quantised model. Give precision=int8")


def _convert(job: Job) -> Ports:
    job.stage("convert")
    model, flattened = _with_batch_of_one(job)
    with open(os.path.join(job.folder, "model.onnx"), "wb") as written:
        written.write(model)
    if flattened:
        job.facts.append("inputs reshaped from a batch of one")
    command = [tools.CONVERTER, "--input_network", "model.onnx", "--output_path", "model.dlc"]
    command += job.words("convert_args")
    if job.encodings and job.options["precision"] != "float32":
        with open(os.path.join(job.folder, "model.encodings"), "w") as file:
            json.dump(_overrides(job, flattened), file)
        command += ["--quantization_overrides", "model.encodings"]
    offered = tools.printed_by(tools.CONVERTER, "--help", job.options)
    # The converter strips Q and DQ, so a runtime that computes in float would neither round nor clip.
    if job.is_quantised and job.options["runtime"] in _IN_FLOAT and "--keep_quant_nodes" in offered:
        command.append("--keep_quant_nodes")
    chooses_layout = "nhwc" in job.options or not {"--preserve_io", "--custom_io"}.isdisjoint(command)
    if "--preserve_io" in offered and not chooses_layout:
        command += ["--preserve_io", "layout"]
    tools.call(job, command, makes="model.dlc")
    return _snpe_ports.describe(job, "model.dlc", flattened, preserved="--preserve_io" in command)


def _quantise(job: Job, ports: Ports) -> str:
    job.stage("quantise")
    command = [tools.QUANTISER, "--input_dlc", "model.dlc", "--output_dlc", "quantised.dlc"]
    command += ["--input_list", _snpe_ports.write_list(job, "calibration", job.calibration, ports)]
    # The converter records encodings, and the scales of Q and DQ, as overrides. Without this they are dropped.
    if job.encodings or job.is_quantised:
        command.append("--override_params")
    for flag, bits in _widths(job).items():
        if bits != 8 and flag not in _given_widths(job):
            command += [flag, str(bits)]
    tools.call(job, command + job.words("quantise_args"), makes="quantised.dlc")
    return "quantised.dlc"


def _given_widths(job: Job) -> Dict[str, int]:
    found = re.findall(r"(--(?:weights|act|bias)_bitwidth)[= ](\d+)", " ".join(job.words("quantise_args")))
    return {flag: int(bits) for flag, bits in found}


def _widths(job: Job) -> Dict[str, int]:
    weights, activations = _WIDTHS[job.options["precision"]]
    bias = job.options.get("bias_bitwidth", 32 if activations == 16 else 8)
    return {"--weights_bitwidth": weights, "--act_bitwidth": activations, "--bias_bitwidth": bias, **_given_widths(job)}


def _declare(job: Job) -> None:
    runtime = job.options["runtime"]
    if job.options["precision"] != "float32":
        _declare_quantised(job)
    elif runtime == "gpu":
        job.override_option("precision", "float16", "the GPU stores every tensor as float16")
    elif runtime != "cpu":
        job.override_option("precision", "int8", "the DSP quantises a float model as it loads it")
        job.numerics["uses_encodings"] = False
        job.facts.append("quantised at load")
    job.numerics["precision"] = job.options["precision"]
    if runtime == "dsp":
        job.numerics["function_bits"] = _htp.FUNCTION_BITS
    live = [node for node in job.nodes if not node["constant"]]
    if re.search("--enable_cpu_fallback|--runtime_order", job.options.get("run_args", "")):
        job.notes.append("warning: run_args lets layers fall back, so it is not known what the accelerator ran")
    elif runtime != "cpu_fxp":  # It stands in for the DSP, so it is no fallback.
        job.placement = {node["label"]: (runtime.upper(), "runtime=" + runtime) for node in live}
    note_advisories(job, live)


def _declare_quantised(job: Job) -> None:
    widths = _widths(job)
    used = (widths["--weights_bitwidth"], widths["--act_bitwidth"])
    # A pair that has no name is judged as 8 bits.
    precision = next((name for name, pair in _WIDTHS.items() if pair == used), "int8")
    job.override_option("precision", precision, "quantise_args sets the widths")
    if widths["--bias_bitwidth"] != 8:
        job.numerics.update(bias_bits=widths["--bias_bitwidth"], bias_scale="accumulator")
    if "enhanced" in job.options.get("quantise_args", ""):
        job.numerics["ranges"] = ["percentile"]
    if job.options["runtime"] in _IN_FLOAT:
        job.notes.append(
            "only the weights were quantised: this runtime computes in float, so it does not predict the DSP. "
            "runtime=cpu_fxp computes in fixed point on a PC, in the releases that have --enable_cpu_fxp"
        )


def _with_batch_of_one(job: Job) -> Tuple[bytes, Dict[str, str]]:
    """The model, and the new name of each input that it now takes as one flat row and reshapes.

    The quantiser takes only a batch of one, and snpe-net-run cuts every tensor into as many parts as the batch has. A
    first axis need not be a batch, so running its elements apart could compute something else.
    """
    shapes = {name: array.shape for name, array in job.inputs[0].items() if array.shape[:1] != (1,)}
    if not shapes:
        return job.model_bytes(), {}
    import onnx  # The converter needs it too.

    model = onnx.load_from_string(job.model_bytes())
    flattened = {name: name + "_as_one_row" for name in shapes}
    nodes = []
    for value in (value for value in model.graph.input if value.name in shapes):
        name, row, sizes = value.name, flattened[value.name], shapes[value.name]
        shape = onnx.helper.make_tensor(row + "_shape", onnx.TensorProto.INT64, [len(sizes)], sizes)
        nodes.append(onnx.helper.make_node("Constant", [], [shape.name], shape.name, value=shape))
        nodes.append(onnx.helper.make_node("Reshape", [row, shape.name], [name], row + "_reshaped"))
        element = value.type.tensor_type.elem_type
        value.CopyFrom(onnx.helper.make_tensor_value_info(row, element, [1, job.inputs[0][name].size]))
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    return model.SerializeToString(), flattened


def _overrides(job: Job, flattened: Mapping[str, str]) -> Dict[str, Any]:
    """The case's encodings in the form of AIMET's version 0.5, which every release reads."""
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
        section = sections["activation_encodings" if name in activations else "param_encodings"]
        section[name] = section[flattened.get(name, name)] = channels or [width]
    return sections
