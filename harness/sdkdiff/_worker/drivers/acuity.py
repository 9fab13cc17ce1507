"""VeriSilicon's acuitylite: its importer and quantiser, then its OpenVX simulator or its own inference on the host."""

import contextlib
import multiprocessing.dummy
import os
import re
import sys
import traceback
from typing import Any, Dict, Iterator, List, Optional
from unittest import mock

import numpy as np
import onnx

from ..job import Job, JobEnded, Sample
from ..placement import place_nodes
from ..preprocessing import as_codes
from . import _no_torch, _npu, _ovxlib

_no_torch.stand_in_for_torch()

# To get a lock, the import starts a manager process, which would end with the first of the worker's forks.
with mock.patch("multiprocessing.Manager", multiprocessing.dummy.Manager):
    import acuitylib  # type: ignore[import-not-found]
    from acuitylib.interface import exporter, importer, inference, quantization  # type: ignore[import-not-found]

_QUANTISERS = {"int8": ("asymmetric_affine", "uint8"), "int16": ("dynamic_fixed_point", "int16")}
_SCALE_POSITION = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}
_REFUSAL = re.compile(r"not support|unsupp?ort|un-?implement|not implement", re.IGNORECASE)
_ERROR_LINE = re.compile(r"^(?:\x1b\[\d+m)?E (?:[\d:]+ )?([^-\x1b\n][^\x1b\n]*)", re.MULTILINE)
_NO_RULE = re.compile(r"Not match tensor (\S+):out\d")
_IGNORED = re.compile(r"Unsupport attribute (\w+)")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_LOG = "acuity.log"


def version(settings: Dict[str, Any]) -> str:
    return _npu.installed_version("acuitylite")


def compile(job: Job) -> str:
    _npu.work_in_job_folder(job)
    shapes = [list(job.inputs[0][name].shape) for name in job.input_names]
    with _reporting_failures(job):
        loader = (importer.TFLiteLoader if job.is_tflite else importer.OnnxLoader)(job.model_file())
        job.compiled = network = loader.load(inputs=job.input_names, input_size_list=shapes, outputs=job.output_names)
        job.on_exit(network.clear_session)
        _quantise(job, network)
        if job.options["inference"] == "simulator" or job.exports:
            exporter.OvxlibExporter(network).export(os.path.join(job.artefact_folder, "net"))
    return job.artefact_folder


def run_batch(job: Job, artefact: str) -> List[Sample]:
    rows = _on_host(job) if job.options["inference"] == "host" else _in_simulator(job, artefact)
    return [{name: _as_declared(job, name, array) for name, array in zip(job.output_names, row)} for row in rows]


def _quantise(job: Job, network: Any) -> None:
    if job.is_quantised:
        job.notes.append("the model is quantised already, so it ran as it is")
        job.numerics["precision"] = "int8"
    elif job.options["precision"] in _QUANTISERS:
        arguments = dict(zip(("quantizer", "qtype"), _QUANTISERS[job.options["precision"]]))
        arguments.update(
            {name: job.options[name] for name in ("quantizer", "qtype", "algorithm") if name in job.options}
        )
        job.numerics["precision"] = "int16" if arguments["qtype"] == "int16" else "int8"
        if arguments.get("algorithm", "normal") != "normal":
            job.numerics["ranges"] = ["percentile"]  # The nearest rule that the budget has.

        def samples() -> Iterator[Sample]:
            for sample in job.calibration:
                yield {name: np.array(sample[name]) for name in job.input_names}

        others = job.keyword_arguments("quantize_options")
        arguments.update(others)
        quantiser = quantization.Quantization(network)
        quantiser.quantize(input_generator_func=samples, iterations=len(job.calibration), **arguments)
        sys.stderr.flush()
        for ignored in sorted(set(others).intersection(_IGNORED.findall(_npu.read_log(_LOG)))):
            job.give_up("this release's quantiser ignores {} in quantize_options=".format(ignored))


def _on_host(job: Job) -> List[List[Any]]:
    with _reporting_failures(job):
        session = inference.Inference(job.compiled)
        session.build_session()
        return [session.run_session([np.array(sample[name]) for name in job.input_names])[1] for sample in job.inputs]


def _in_simulator(job: Job, artefact: str) -> List[List[Any]]:
    def as_input(array: Any) -> Any:
        return array if _code_type(job, array.dtype.name) else array.astype(np.float32)

    sdk = _ovxlib.simulator_folder(os.path.dirname(acuitylib.__file__), scratch=os.path.dirname(job.folder))
    samples = [[as_input(sample[name]) for name in job.input_names] for sample in job.inputs]
    weights = os.path.join(artefact, "net.export.data")
    log = _ovxlib.simulate(job, sdk, _ovxlib.build(job, sdk, artefact), weights, samples)
    _report_placement(job, log)
    if _ovxlib.cycles(log):
        job.estimates["cycles"] = _ovxlib.cycles(log)
    types = [_code_type(job, job.declared_outputs()[name]["dtype"]) for name in job.output_names]
    return [[_ovxlib.read_output(number, *output) for output in enumerate(types)] for number in range(len(samples))]


def _report_placement(job: Job, log: str) -> None:
    on_cpu = [(name, "CPU") for name in _ovxlib.nodes_on_the_cpu(job.nodes, log)]
    job.placement = dict(place_nodes(job.nodes, on_cpu, unnamed="NPU"))
    job.notes += ["OpenVX ran its layer {} on the CPU".format(layer) for layer in _ovxlib.on_the_cpu(log)]


def _code_type(job: Job, dtype: Optional[str]) -> Optional[str]:
    """The type, if it is that of a quantised model's codes."""
    return dtype if job.is_quantised and dtype in ("int8", "uint8") else None


def _as_declared(job: Job, name: str, array: Any) -> Any:
    declared = job.declared_outputs()[name]
    if _code_type(job, declared["dtype"]) and array.dtype.kind == "f" and not job.is_tflite:
        array = _as_codes(onnx.load(job.model_file()).graph, name, array)
    array = _npu.as_output(job, name, array)
    return array.reshape(()) if declared["shape"] == [] and array.size == 1 else array  # OpenVX has no scalars.


def _as_codes(graph: Any, tensor: str, values: Any) -> Any:
    """To the SDK, a quantised tensor holds real values. Its scale is that of the nearest quantiser before it."""
    producers = {output: node for node in graph.node for output in node.output}
    constants = {constant.name: onnx.numpy_helper.to_array(constant) for constant in graph.initializer}
    while tensor in producers and producers[tensor].input:
        node = producers[tensor]
        parameters: List[Any] = [constants.get(name) for name in node.input[_SCALE_POSITION.get(node.op_type, 0) :][:2]]
        if node.op_type in _SCALE_POSITION and all(each is not None and each.size == 1 for each in parameters):
            scale, zero_point = [*parameters, np.uint8(0)][:2]
            return as_codes(values, scale, zero_point, zero_point.dtype)
        tensor = node.input[0]
    return values


@contextlib.contextmanager
def _reporting_failures(job: Job) -> Iterator[None]:
    """It logs why it stops, and then raises an exception that says less."""
    try:
        with _no_torch.without_calling_torch(job), _npu.printing_to(_LOG, 2):
            yield
    except (JobEnded, OSError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        for tensor in _NO_RULE.findall(_npu.read_log(_LOG)):
            job.refuse("the importer has no rule for the node that gives " + tensor)
        raised = "{}: {}".format(type(error).__name__, _ADDRESS.sub("", str(error)))
        message = " ".join([*_ERROR_LINE.findall(_npu.read_log(_LOG)), raised][0].split())
        (job.refuse if _REFUSAL.search(message) else job.fail)(message)
    finally:
        print(_npu.read_log(_LOG))
        os.remove(_LOG)
