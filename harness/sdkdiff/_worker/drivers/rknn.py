"""Rockchip's rknn-toolkit2. Its simulator runs the optimised and quantised graph, and not the `.rknn` file."""

import contextlib
import os
import re
import sys
from typing import Any, Dict, Iterator

import numpy as np

from ..job import Infer, Job, OptionDoesNotFit, Sample, is_quantised_op
from ..messages import one_line
from ..placement import place_nodes
from . import _no_torch, _npu, _rknn_log

_no_torch.stand_in_for_torch()

import onnxruntime  # noqa: E402, F401  The simulator's engine, which each fork would otherwise import anew.
from rknn.api import RKNN  # type: ignore[import-not-found]  # noqa: E402

_PASSED_ON = ("target_platform", "quantized_algorithm", "quantized_method", "optimization_level", "disable_rules")
_REFUSAL = re.compile(
    r"not support|unsupport|only support|No Op registered|No opset import|Invalid \w+ '\w+', expect", re.IGNORECASE
)
_TRACEBACK = re.compile(r"\A.*^  File [^\n]*\n(?:    [^\n]*\n)*", re.DOTALL | re.MULTILINE)
_VALID_KEYS = re.compile(r"Valid input is \[([^\]]*)\]")
_NO_SUCH_TARGET = re.compile(r"Invalid key of .* in 'op_target'")
_NUMBER = re.compile(r"\d*\.?\d+")
_NORMALISING = {"mean_values": 0, "std_values": 1}
_RULES_LOG = "rules.log"
_LOG = "compiler.log"
_WARNINGS_LOG = "warnings.log"


def version(settings: Dict[str, Any]) -> str:
    return _npu.installed_version("rknn-toolkit2")


def compile(job: Job) -> str:
    _npu.work_in_job_folder(job)
    quantises = job.options["precision"] != "float16" and not job.is_quantised
    if job.is_quantised:
        job.notes.append("the model is quantised already, so it ran as it is")
        rounds_activations = any(
            node["op_type"] != "DequantizeLinear" and is_quantised_op(node["op_type"]) for node in job.nodes
        )
        job.numerics["precision"] = "int8" if rounds_activations else "float16"
    try:
        with _reporting_failures(job), _npu.copying_errors_to(_WARNINGS_LOG):
            job.compiled = sdk = RKNN(verbose=True, verbose_file=_RULES_LOG)
            job.on_exit(sdk.release)
            _configure(job, sdk)
            _check(job, "load_onnx", sdk.load_onnx(job.model_file()))
            _check(job, "build", sdk.build(do_quantization=quantises, dataset=_dataset(job) if quantises else None))
            if job.exports:
                _check(job, "export_rknn", sdk.export_rknn(os.path.join(job.artefact_folder, "model.rknn")))
    finally:
        _report_build(job, _npu.read_log(_RULES_LOG) + _npu.read_log(_LOG))
    # The simulator does not run the generated code, so its outputs would not show the damage.
    has_fallback = any(core == "CPU" for core, _ in job.placement.values())
    for error in _rknn_log.errors(_npu.read_log(_WARNINGS_LOG)):
        if not (has_fallback and _REFUSAL.search(error)):  # It also says so of a layer that it leaves to the CPU.
            job.fail("the compiler only logged this error, and returned success: " + error)
    return job.artefact_folder


def load(job: Job, artefact: str) -> Infer:
    with _reporting_failures(job):
        _check(job, "init_runtime", job.compiled.init_runtime())
    declared, dropped = job.declared_outputs(), _rknn_log.dropped_outputs(_npu.read_log(_WARNINGS_LOG))
    names = [name for name in job.output_names if name not in dropped]
    if dropped:
        job.notes.append("RKNN leaves out the outputs that are constant: " + ", ".join(dropped))

    def infer(sample: Sample) -> Sample:
        inputs = [np.array(sample[name]) for name in job.input_names]
        with _reporting_failures(job):
            outputs = job.compiled.inference(inputs, data_format=["nchw"] * len(inputs))
        if outputs is None:
            job.fail("inference returned nothing")
        if len(outputs) != len(names):
            job.fail("inference returned {} outputs for the model's {}".format(len(outputs), len(names)))
        return {name: _npu.in_declared_type(array, declared[name]["dtype"]) for name, array in zip(names, outputs)}

    return infer


def _configure(job: Job, sdk: Any) -> None:
    """The SDK has not seen the model yet, so what it refuses here is the set-up."""
    configuration = _configuration(job)
    try:
        code = sdk.config(**configuration)
    except ValueError as error:
        valid = _VALID_KEYS.search(str(error))
        unknown = [key for key in configuration if valid and repr(key) not in valid.group(1)]
        why = "this release has no " + ", ".join(unknown) if unknown else _reason(error)
        job.give_up("RKNN.config does not take its options: " + why)
    if code:
        job.give_up("RKNN.config does not take its options: it returned {}".format(code))


def _configuration(job: Job) -> Dict[str, Any]:
    configuration = {name: job.options[name] for name in _PASSED_ON if name in job.options}
    if job.options["precision"] not in ("int8", "float16"):
        configuration["quantized_dtype"] = job.options["precision"]
    if job.options.get("op_target"):
        first_output = {node[key]: node["outputs"][0] for node in job.nodes for key in ("name", "label")}
        configuration["op_target"] = {first_output.get(item, item): "cpu" for item in job.options["op_target"]}
    others = job.keyword_arguments("config")
    for key, neutral in _NORMALISING.items():
        if any(float(number) != neutral for number in _NUMBER.findall(str(others.get(key)))):
            _npu.refuse_preprocessing(job, key)
    return {**configuration, **others}


def _dataset(job: Job) -> str:
    """A line for each sample, with a file for each input."""
    with open("dataset.txt", "w") as listing:
        for number, sample in enumerate(job.calibration):
            files = ["sample{}_{}.npy".format(number, position) for position in range(len(job.input_names))]
            for file, name in zip(files, job.input_names):
                np.save(file, sample[name])
            print(*files, file=listing)
    return listing.name


def _report_build(job: Job, log: str) -> None:
    job.passes = _rknn_log.fired_rules(log)
    layers = _rknn_log.layer_of_each_node(log)
    if not layers:
        return
    job.placement = dict(place_nodes(job.nodes, ((name, layer.core) for name, layer in layers.items())))
    job.estimates["cycles"] = sum(layer.cycles for layer in _rknn_log.layers(log))
    job.estimates["memory_bytes"] = _rknn_log.memory_bytes(log)


def _check(job: Job, call: str, code: int) -> None:
    if code:
        job.fail("{} returned {}".format(call, code))


def _reason(error: ValueError) -> str:
    """Every exception arrives as a ValueError that holds the traceback of the first, perhaps several deep."""
    return one_line(ValueError(_TRACEBACK.sub("", str(error))))


@contextlib.contextmanager
def _reporting_failures(job: Job) -> Iterator[None]:
    start = len(_npu.read_log(_LOG)) if os.path.exists(_LOG) else 0
    try:
        with _no_torch.without_calling_torch(job), _npu.printing_to(_LOG, 1):
            yield
    except ValueError as error:
        message = _reason(error)
        if _NO_SUCH_TARGET.search(message):
            raise OptionDoesNotFit("op_target names no node of the optimised graph: " + message) from None
        (job.refuse if _REFUSAL.search(message) else job.fail)(message)
    finally:
        sys.stderr.write(_rknn_log.without_noise(_npu.read_log(_LOG)[start:]))
