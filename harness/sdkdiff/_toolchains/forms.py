"""A case as a worker's request, with its model in the form that the profile declares."""

import dataclasses
import json
import statistics
from collections.abc import Callable
from typing import Any

from sdkdiff._cases.case import NOT_USED, Case
from sdkdiff._core.numerics import Numerics
from sdkdiff._core.outcome import Failure
from sdkdiff._core.status import Status
from sdkdiff._graph.model import LARGEST_FILE, AnyModel, Model
from sdkdiff._graph.shapes import with_inner_shapes
from sdkdiff._graph.static import describe_graph, draws_random_numbers, static_model
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._graph.value_types import input_types, precision_of_constants
from sdkdiff._graph.weights import content
from sdkdiff._toolchains.artefacts import Artefact
from sdkdiff._toolchains.options import Form
from sdkdiff._toolchains.quantiser import Quantiser
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import NotSent
from sdkdiff._worker.placement import short_name

_AS_IT_IS = ("onnx", "linked-onnx")


Compile = Callable[[Toolchain, Case], Artefact]


def request_for(
    toolchain: Toolchain, case: Case, quantiser: Quantiser, compile_on: Compile, *, by_path: bool = False
) -> dict[str, Any]:
    """`by_path` says that the worker can open this machine's files. Raises NotSent."""
    if not (form := form_for(toolchain, case)):
        missing = "has no .tflite model" if case.has_onnx else "is a .tflite model, and this toolchain takes ONNX"
        raise _unsupported(f"the case {missing}")
    types = input_types(case.model)
    others = [f"{name} is a {kind}" for name, kind in types.items() if not kind.startswith("tensor")]
    # Unlike accelerators' compilers, onnxruntime takes any type, and keeps on the CPU what its provider cannot have.
    if others and form not in _AS_IT_IS and toolchain.profile.driver != "onnxruntime":
        raise _unsupported(f"it takes only tensors as inputs, and {others[0]}")
    is_described = form not in _AS_IT_IS or (form == "onnx" and toolchain.profile.reads_nodes)
    return {
        "form": form,
        "graph": describe_graph(case.model, case.inputs) if is_described else None,
        "input_types": types,
        "inputs": [dict(sample) for sample in case.inputs],
        "calibration": [dict(sample) for sample in case.calibration],
        "input_names": case.model.input_names,
        "output_names": case.model.output_names,
        "encodings": {name: dataclasses.asdict(encoding) for name, encoding in case.encodings.items()},
        "options": toolchain.options,
        "vendor_options": toolchain.vendor_options,
        "pinned": sorted(toolchain.pinned),
        "is_part": not case.as_given,
        "may_race": _may_race(toolchain, case, form),
        **(
            _as_tflite(toolchain, case, compile_on)
            if form == "tflite"
            else _as_onnx(form, toolchain, case, quantiser, by_path)
        ),
    }


def fixes_shapes(toolchain: Toolchain) -> bool:
    return not {"static-onnx", "shaped-onnx", "qdq"}.isdisjoint(toolchain.profile.forms)


def form_for(toolchain: Toolchain, case: Case) -> Form | None:
    """None if the case has none that the toolchain takes."""
    profile = toolchain.profile
    forms = profile.forms
    for name, value in toolchain.pinned.items():
        option = profile.options.get(name)
        if option and option.form and str(value).casefold() != str(option.default).casefold():
            forms = (option.form,)
    for form in forms:
        if case.flatbuffer is not None if form == "tflite" else case.has_onnx:
            return form
    return "tflite" if profile.converter and "tflite" in forms else None


def with_importer(toolchain: Toolchain, case: Case) -> Toolchain:
    """As it is installed for this case."""
    form = form_for(toolchain, case) if toolchain.profile.importers else None
    return toolchain.with_importer(form) if form else toolchain


def converter_for(toolchain: Toolchain, case: Case) -> Toolchain | None:
    """What makes the file that the toolchain gets, if the case does not bring it."""
    is_needed = toolchain.profile.converter and case.flatbuffer is None and form_for(toolchain, case) == "tflite"
    return toolchain.converter if is_needed else None


def why_only_whole(toolchain: Toolchain, case: Case) -> str:
    """Empty if the toolchain can be given parts and edits of this case's model."""
    if not toolchain.profile.takes_any_model:
        return f"{toolchain.profile.name} cannot run a model that sdkdiff makes"
    if case.model.obstacle:
        return f"the .tflite model cannot be cut, as {case.model.obstacle}"
    if case.has_onnx and case.tflite is not None and form_for(toolchain, case) == "tflite":
        return f"{toolchain.profile.name} ran the .tflite file, which is cut only when it is given alone"
    return ""


def takes_rewrites(toolchain: Toolchain, case: Case) -> bool:
    """Only ONNX is rewritten."""
    return case.has_onnx and not why_only_whole(toolchain, case)


def _unsupported(reason: str) -> NotSent:
    return NotSent(Failure(Status.UNSUPPORTED, "load", reason))


def _may_race(toolchain: Toolchain, case: Case, form: Form) -> bool:
    """It has several threads, and nothing else can make two inferences differ. A TFLite model may keep state."""
    threads = toolchain.options.get("threads")
    return threads not in (None, 1) and form != "tflite" and not draws_random_numbers(case.model.index)


def _as_tflite(toolchain: Toolchain, case: Case, compile_on: Compile) -> dict[str, Any]:
    if converter := converter_for(toolchain, case):
        artefact = compile_on(converter, case)
        if failure := artefact.outcome.failure:  # Whatever went wrong, the SDK had no part in it.
            status = Status.BROKEN if failure.transient else Status.UNSUPPORTED
            message = f"{converter.base} cannot convert the model: {failure.message}"
            raise NotSent(Failure(status, "convert", message, transient=failure.transient))
        note = f"{converter.base} converted the model to a .tflite file, at {converter.numerics.precision}"
        turned = json.loads(artefact.files["channels-last.json"])
        return {"model": artefact.files[TfliteModel.file_name], "channels_last": turned, "report": {"notes": [note]}}
    report: dict[str, Any] = {"numerics": {"precision": numerics_of(toolchain, case).precision.value}}
    if toolchain.profile.converter and (idle := {toolchain.profile.converter, "precision"} & toolchain.pinned.keys()):
        report["notes"] = [f"{NOT_USED}{', '.join(sorted(idle))}, since the case has its own .tflite file"]
    longest = None if case.as_given or case.has_onnx else toolchain.profile.longest_name
    return {"model": _with_short_ports(case.model, longest) if longest else case.flatbuffer, "report": report}


def _with_short_ports(model: AnyModel, longest: int) -> bytes:
    short = {name: short_name(name) for name in (*model.input_names, *model.output_names) if len(name) > longest}
    if not short:
        return model.to_bytes()
    graph = (proto := model.copy()).graph
    for names in (side for node in graph.node for side in (node.input, node.output)):
        names[:] = [short.get(name, name) for name in names]
    for value in (*graph.input, *graph.output):
        value.name = short.get(value.name, value.name)
    return model.edited(proto).to_bytes()


def numerics_of(toolchain: Toolchain, case: Case) -> Numerics:
    """Before any run. The integer kernels of a quantised `.tflite` model round as they like, whatever is declared."""
    if not isinstance(case.model, TfliteModel):
        return toolchain.numerics
    is_its_own = case.model.precision.is_quantised or toolchain.profile.converter
    return dataclasses.replace(toolchain.numerics, precision=case.model.precision) if is_its_own else toolchain.numerics


def _as_onnx(form: Form, toolchain: Toolchain, case: Case, quantiser: Quantiser, by_path: bool) -> dict[str, Any]:
    match form:
        case "linked-onnx" if by_path and case.onnx.spans:
            return {"model": case.onnx.serialised}
        case "linked-onnx":
            return {**_handed_over(case.onnx, by_path), "form": "onnx"}
        case "static-onnx":
            return _handed_over(_static(case), by_path)
        case "shaped-onnx":
            return _handed_over(with_inner_shapes(_static(case)), by_path)
        case "qdq":
            model, report = _as_qdq(toolchain, case, quantiser)
            return {**_handed_over(model, by_path), "report": report}
    beside = {"tflite_beside": case.tflite} if case.tflite and "tflite" in toolchain.profile.forms else {}
    return {**_handed_over(case.onnx, by_path), **beside}


def _handed_over(model: Model, by_path: bool) -> dict[str, Any]:
    """A large model goes as the pieces of its files, which the worker puts together only if its driver needs that."""
    if not (by_path and (model.own_files or model.spans)) and model.size <= LARGEST_FILE:
        return {"model": model.to_bytes()}
    files = model.files("model.onnx")
    if not by_path:
        return {"model": None, "model_files": {name: list(content(pieces)) for name, pieces in files.items()}}
    return {"model": model.own_files[0].path if model.own_files else None, "model_files": files}


def _static(case: Case) -> Model:
    return static_model(case.onnx, (*case.inputs, *case.calibration))


def _as_qdq(toolchain: Toolchain, case: Case, quantiser: Quantiser) -> tuple[Model, dict[str, Any]]:
    """The model, and the start of the job's report."""
    options = toolchain.options
    asked = toolchain.numerics.precision
    if case.model.is_quantised:
        numerics: dict[str, Any] = {"uses_encodings": False}
        if not asked.is_fixed_point and any(node.op_type == "QuantizeLinear" for node in case.model.index.nodes):
            numerics["precision"] = precision_of_constants(case.model).value
        return _static(case), {"numerics": numerics, "notes": ["the model is quantised already, so it ran as it is"]}
    if not asked.is_fixed_point:
        return _static(case), {"numerics": {"uses_encodings": False}}
    widened = listed if isinstance(listed := options.get("tensors_16bit"), tuple) else ()
    widths = {"bits": asked.activations.bits, "weight_bits": asked.weights.bits}
    switches = {"per_channel": bool(options.get("per_channel")), "preprocess": bool(options.get("qnn_preprocess"))}
    model, found, notes = quantiser.quantise(case, {**widths, **switches, "widen": widened})
    used = asked.value
    if case.encodings and found and used not in found.values():
        # An accelerator's float is float16. The driver says which nodes stay on the CPU.
        used = statistics.mode([it for it in found.values() if it != "float32"] or ["float16"])
        notes = (f"it ran with precision={used}, not {asked}: the case's encodings say so", *notes)
    others = {label: precision for label, precision in found.items() if precision != used}
    return model, {"numerics": {"precision": used, "node_precisions": others}, "notes": list(notes)}
