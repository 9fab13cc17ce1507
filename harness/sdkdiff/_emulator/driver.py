"""The driver of every emulated profile. `settings.family` says which family sets up the engine."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from sdkdiff._core.errors import suggest
from sdkdiff._core.numerics import Precision
from sdkdiff._emulator import description, host
from sdkdiff._emulator.engine import Network
from sdkdiff._emulator.families import snpe, tidl, vsi
from sdkdiff._emulator.graph import Graph
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.model import Model
from sdkdiff._worker.job import Job, JobEnded, Sample

_FAMILIES = {"tidl": tidl.target, "snpe": snpe.target, "vsi": vsi.target}
_HOST_REFUSAL = re.compile(r"NOT_IMPLEMENTED|is not a registered function/op|No Op registered for")
_OPSET_CEILING = re.compile(r"Opset (\d+) is under development.* is till opset (\d+)", re.DOTALL)
_IN_CONTROL_FLOW = re.compile(r"running (If|Loop|Scan) node|Op \((If|Loop|Scan)\)")
_HOST = "onnxruntime, which stands in for the host processor,"
_WARM_UP = '<ir_version: 8, opset_import: ["": 13]> g () => (float y) <float x = {1}> { y = Relu(x) }'


def version(settings: dict[str, Any]) -> str:
    """Workers are forked from the process that calls this, so they inherit what the first session sets up."""
    Graph(Model.from_proto(onnx.parser.parse_model(_WARM_UP)))
    return "emulated"


def run(job: Job) -> list[Sample]:
    try:
        # Overflow and NaN in a model's float parts are its own results, not something to warn of.
        with np.errstate(all="ignore"):
            job.stage("compile")
            network = compile_job(job)
            job.stage("run")
            return [network.run(sample) for sample in job.inputs]
    except JobEnded:
        raise
    except Exception as error:
        if _HOST_REFUSAL.search(str(error)):
            job.refuse(str(error).strip())
        outputs = _run_undivided(job)
        if not _IN_CONTROL_FLOW.search(str(error)):
            raise
    # onnxruntime checks an If, Loop or Scan against the shapes around it, and some pass only in the whole graph.
    place = ("ARM" if job.settings["family"] == "tidl" else "CPU", "the graph cannot be divided at its control flow")
    job.placement.update(dict.fromkeys(_model(job).index.labels, place))
    job.facts.clear()
    job.numerics.update(precision=Precision.FLOAT32.value, node_precisions={})
    return outputs


def _model(job: Job) -> Model:
    return Model(job.model if isinstance(job.model, bytes) else Path(job.model))


def _run_undivided(job: Job) -> list[Sample]:
    """Ends the job if onnxruntime cannot run the whole model either: the failure is then not the emulator's own."""
    try:
        session = host.load(cpu_form(_model(job)).to_bytes())
    except Exception as error:
        if ceiling := _OPSET_CEILING.search(str(error)):
            job.refuse(f"the model has opset {ceiling[1]}, and {_HOST} runs up to {ceiling[2]}. Export an older one")
        end = job.refuse if _is_valid(job.model) else job.give_up
        end(f"{_HOST} cannot load this model: {str(error).strip()}")
    try:
        for sample in job.calibration:
            session.run(None, sample)
        return [dict(zip(job.output_names, session.run(None, sample), strict=True)) for sample in job.inputs]
    except Exception as error:
        job.give_up(f"{_HOST} cannot run this model on its samples: {str(error).strip()}")


def _is_valid(model: bytes | str) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def compile_job(job: Job) -> Network:
    """Also fills in what the job reports about the run."""
    family = job.settings.get("family", "")
    if family not in _FAMILIES:
        job.give_up(f"the profile's settings.family cannot be {family!r}. {suggest(family, _FAMILIES)}")
    graph = Graph(_model(job))
    labels = [node.label for node in graph.nodes]
    target = _FAMILIES[family](job, graph)
    network = Network(graph, target, job.calibration, job.inputs)
    precision = Precision.INT16 if target.scheme.bits == 16 else Precision.INT8
    precision = Precision.FLOAT32 if target.in_float else precision
    job.placement.update(description.placement(network))
    job.facts.extend(description.facts(network))
    job.numerics.update(
        precision=precision.value,
        node_precisions=description.node_precisions(network, labels, precision),
        calibration_frames=target.frames,
    )
    return network
