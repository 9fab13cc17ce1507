"""The driver of every emulated profile. `settings.family` says which family sets up the engine."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import onnx

from sdkdiff._core.errors import suggest
from sdkdiff._core.numerics import Precision
from sdkdiff._emulator import description, host
from sdkdiff._emulator.engine import Network
from sdkdiff._emulator.errata import Hang
from sdkdiff._emulator.families import snpe, tidl, vsi
from sdkdiff._emulator.graph import Graph
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.model import Model
from sdkdiff._worker.advisories import note_advisories
from sdkdiff._worker.drivers._ort_values import inference
from sdkdiff._worker.job import Infer, Job, Sample

__all__ = ["compile", "load", "version"]

_Result = TypeVar("_Result")
_FAMILIES = {"tidl": tidl.target, "snpe": snpe.target, "vsi": vsi.target}
_HOST_REFUSAL = re.compile(r"NOT_IMPLEMENTED|is not a registered function/op|No Op registered for")
_OPSET_CEILING = re.compile(r"Opset (\d+) is under development.* is till opset (\d+)", re.DOTALL)
_IN_CONTROL_FLOW = re.compile(r"running (If|Loop|Scan) node|Op \((If|Loop|Scan)\)")
_BFLOAT16 = onnx.TensorProto.BFLOAT16
_HOST = "onnxruntime, which stands in for the host processor,"
_WARM_UP = '<ir_version: 8, opset_import: ["": 13]> g () => (float y) <float x = {1}> { y = Relu(x) }'


def version(settings: dict[str, Any]) -> str:
    """Workers are forked from the process that calls this, so they inherit what the first session sets up."""
    Graph(Model.from_proto(onnx.parser.parse_model(_WARM_UP)))
    return "emulated"


class _Undividable(Exception):
    """The whole graph must run on the host, for this reason."""


def compile(job: Job) -> None:
    """The compiled network stays in memory: it has no file, so there is no `compiled_by=`."""
    try:
        job.compiled = _attempt(job, lambda: compile_job(job)).run
    except _Undividable as reason:
        job.compiled = _on_the_host(job, str(reason))


def load(job: Job, artefact: str) -> Infer:
    def infer(sample: Sample) -> Sample:
        try:
            return dict(_attempt(job, lambda: job.compiled(sample)))
        except _Undividable as reason:
            job.compiled = _on_the_host(job, str(reason))
            return dict(job.compiled(sample))

    return infer


def _attempt(job: Job, step: Callable[[], _Result]) -> _Result:
    """An exception gets out only if it is the emulator's own fault."""
    try:
        # Overflow and NaN in a model's float parts are its own results, not something to warn of.
        with np.errstate(all="ignore"):
            return step()
    except (job.Ended, _Undividable):
        raise
    except Hang as hang:
        raise job.Ended("timeout", str(hang)) from None
    except Exception as error:
        if _HOST_REFUSAL.search(str(error)):
            job.refuse(str(error).strip())
        # onnxruntime checks an If, Loop or Scan against the shapes around it, and some pass only in the whole graph.
        if _IN_CONTROL_FLOW.search(str(error)):
            raise _Undividable("the graph cannot be divided at its control flow") from error
        _whole_model(job)
        raise


def _on_the_host(job: Job, reason: str) -> Infer:
    place = ("ARM" if job.settings["family"] == "tidl" else "CPU", reason)
    job.placement.update(dict.fromkeys(_model(job).index.labels, place))
    job.facts.clear()
    job.numerics.update(precision=Precision.FLOAT32.value, node_precisions={})
    return _whole_model(job)


def _model(job: Job) -> Model:
    return Model(job.model_bytes())


def _whole_model(job: Job) -> Infer:
    """Ends the job if onnxruntime cannot run the whole model either: the failure is then not the emulator's own."""
    try:
        infer = inference(host.load(cpu_form(_model(job)).to_bytes()), job.output_names)
    except Exception as error:
        if ceiling := _OPSET_CEILING.search(str(error)):
            job.refuse(f"the model has opset {ceiling[1]}, and {_HOST} runs up to {ceiling[2]}. Export an older one")
        end = job.refuse if _is_valid(_model(job).to_bytes()) else job.give_up
        end(f"{_HOST} cannot load this model: {str(error).strip()}")
    try:
        for sample in (*job.calibration, *job.inputs):
            infer(sample)
    except Exception as error:
        job.give_up(f"{_HOST} cannot run this model on its samples: {str(error).strip()}")
    return infer


def _graph(job: Job) -> Graph:
    model = _model(job)
    declared = [value.type for value in (*model.index.inputs, *model.proto.graph.output)]
    for kind in declared:
        if kind.WhichOneof("value") not in (None, "tensor_type") or kind.tensor_type.elem_type == _BFLOAT16:
            raise _Undividable("an input or output of the model is not a plain tensor")
    return Graph(model)


def _is_valid(model: bytes) -> bool:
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
    graph = _graph(job)
    labels = [node.label for node in graph.nodes]
    target = _FAMILIES[family](job, graph)
    network = Network(graph, target, job.calibration, job.inputs)
    precision = description.precision_of(target.scheme.weight_bits, target.scheme.bits)
    precision = Precision.FLOAT32 if target.in_float else precision
    job.placement.update(description.placement(network))
    job.facts.extend(description.facts(network))
    job.numerics.update(
        precision=precision.value,
        node_precisions=description.node_precisions(network, labels, precision),
        calibration_frames=target.frames,
    )
    note_advisories(job, description.offloaded_nodes(network), target.chip)
    return network
