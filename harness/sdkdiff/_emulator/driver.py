"""The driver of every emulated profile. `settings.family` says which family sets up the engine."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import onnx

from sdkdiff._core.errors import suggest
from sdkdiff._core.numerics import Precision
from sdkdiff._emulator import host
from sdkdiff._emulator.engine import CompiledNetwork
from sdkdiff._emulator.errata import Hang
from sdkdiff._emulator.families import snpe, tidl, vsi
from sdkdiff._emulator.graph import Graph
from sdkdiff._graph.cpu_form import cpu_form
from sdkdiff._graph.model import Model
from sdkdiff._graph.value_types import is_plain
from sdkdiff._worker.advisories import note_advisories
from sdkdiff._worker.drivers._ort_values import inference
from sdkdiff._worker.job import Infer, Job, Sample

__all__ = ["compile", "load", "version"]

_Result = TypeVar("_Result")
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
    if not all(is_plain(value.type) for value in (*model.index.inputs, *model.proto.graph.output)):
        raise _Undividable("an input or output of the model is not a plain tensor")
    return Graph(model)


def _is_valid(model: bytes) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def compile_job(job: Job) -> CompiledNetwork:
    """Also fills in what the job reports about the run. No erratum shows in that."""
    family = job.settings.get("family", "")
    if family not in _FAMILIES:
        job.give_up(f"the profile's settings.family cannot be {family!r}. {suggest(family, _FAMILIES)}")
    graph = _graph(job)
    labels = [node.label for node in graph.nodes]
    target = _FAMILIES[family](job, graph)
    network = CompiledNetwork(graph, target, job.calibration, job.inputs)
    precision = _precision_of(target.scheme.weight_bits, target.scheme.bits)
    precision = Precision.FLOAT32 if target.in_float else precision
    job.placement.update(_placement(network))
    job.facts.extend(_facts(network))
    job.numerics.update(
        precision=precision.value,
        node_precisions=_node_precisions(network, labels, precision),
        calibration_frames=target.frames,
    )
    note_advisories(job, _offloaded_nodes(network), target.chip)
    return network


def _placement(network: CompiledNetwork) -> dict[str, tuple[str, str]]:
    """Nodes that were folded into constants run nowhere, and have no entry."""
    target = network.target
    found: dict[str, tuple[str, str]] = {}
    for layer in network.layers:
        for node in layer.nodes:
            merged = "" if node is layer.head else f"merged into {layer.head.label}"
            found.setdefault(
                node.label, (target.host, layer.on_host) if layer.on_host else (target.accelerator, merged)
            )
    return {label: place for label, place in found.items() if label in network.graph.written_as}


def _offloaded_nodes(network: CompiledNetwork) -> list[dict[str, Any]]:
    """In the form of `job.nodes`, as far as advisories read it."""
    return [
        {"op_type": node.op, "inputs": node.inputs, "outputs": node.outputs, "attributes": node.attributes}
        for layer in network.layers
        if not layer.on_host
        for node in layer.nodes
    ]


def _facts(network: CompiledNetwork) -> list[str]:
    graph, target = network.graph, network.target
    offloaded = [layer for layer in network.layers if not layer.on_host]
    read = {name for layer in offloaded for name in layer.inputs if name not in graph.constants}
    written = {name for layer in offloaded for name in layer.outputs}
    from_user = {name for name in read if not graph.producer(name)}
    host, accelerator = target.host, target.accelerator
    article = "an" if accelerator == "NPU" else "a"
    holds = {
        f"{host}-side input conversion": target.host_converts_inputs and bool(from_user),
        f"{host} node feeds {article} {accelerator} subgraph": bool(read - written - from_user),
        f"{host}-side output conversion": target.host_converts_outputs and not written.isdisjoint(graph.outputs),
    }
    return [fact for fact, true in holds.items() if true]


def _precision_of(weight_bits: int, bits: int) -> Precision:
    """Wide weights do not make a narrow result any finer."""
    if bits < 16:
        return Precision.INT8
    return Precision.INT16 if weight_bits >= 16 else Precision.W8A16


def _node_precisions(network: CompiledNetwork, labels: Iterable[str], usual: Precision) -> dict[str, str]:
    """Of the nodes in `labels`, those not computed at the `usual` precision."""
    found = dict.fromkeys(labels, Precision.FLOAT32)
    for layer, bits in network.output_bits.items():
        found.update(dict.fromkeys((node.label for node in layer.nodes), _precision_of(layer.weight_bits, bits)))
    return {label: precision.value for label, precision in found.items() if precision is not usual}
