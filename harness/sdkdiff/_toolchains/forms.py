"""A case as a worker's request, with its model in the form that the profile declares."""

import dataclasses
import statistics
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Failure
from sdkdiff._core.status import Status
from sdkdiff._graph.model import LARGEST_FILE, Model
from sdkdiff._graph.shapes import with_inner_shapes
from sdkdiff._graph.static import describe_graph, draws_random_numbers, static_model
from sdkdiff._graph.value_types import input_types, precision_of_constants
from sdkdiff._graph.weights import content
from sdkdiff._toolchains.options import Form
from sdkdiff._toolchains.quantiser import Quantiser
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._toolchains.worker import NotSent
from sdkdiff._worker.job import is_quantised_op

_AS_IT_IS = ("onnx", "linked-onnx")


def request_for(toolchain: Toolchain, case: Case, quantiser: Quantiser, *, by_path: bool = False) -> dict[str, Any]:
    """`by_path` says that the worker can open this machine's files. Raises NotSent."""
    form, types = _form_for(toolchain, case), input_types(case.model)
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
        **_model_in(form, toolchain, case, quantiser, by_path),
    }


def fixes_shapes(toolchain: Toolchain) -> bool:
    return not {"static-onnx", "shaped-onnx", "qdq"}.isdisjoint(toolchain.profile.forms)


def _form_for(toolchain: Toolchain, case: Case) -> Form:
    profile = toolchain.profile
    forms = profile.forms
    for name, value in toolchain.pinned.items():
        option = profile.options.get(name)
        if option and option.form and str(value).casefold() != str(option.default).casefold():
            forms = (option.form,)
    for form in forms:
        if case.tflite is not None if form == "tflite" else case.has_onnx:
            return form
    if case.has_onnx:
        raise _unsupported("the case has no .tflite model")
    raise _unsupported("the case is a .tflite model, and this toolchain takes ONNX")


def _unsupported(reason: str) -> NotSent:
    return NotSent(Failure(Status.UNSUPPORTED, "load", reason))


def _may_race(toolchain: Toolchain, case: Case, form: Form) -> bool:
    """It has several threads, and nothing else can make two inferences differ. A TFLite model may keep state."""
    threads = toolchain.options.get("threads")
    return threads not in (None, 1) and form != "tflite" and not draws_random_numbers(case.model.index)


def _model_in(form: Form, toolchain: Toolchain, case: Case, quantiser: Quantiser, by_path: bool) -> dict[str, Any]:
    match form:
        case "tflite":
            return {"model": case.tflite}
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
    return _handed_over(case.onnx, by_path)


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
    if any(is_quantised_op(node.op_type) for node in case.model.index.nodes):
        report: dict[str, Any] = {"notes": ["the model is quantised already, so it ran as it is"]}
        if not asked.is_fixed_point and any(node.op_type == "QuantizeLinear" for node in case.model.index.nodes):
            report["numerics"] = {"precision": precision_of_constants(case.model).value}
        return _static(case), report
    if not asked.is_fixed_point:
        return _static(case), {"numerics": {"uses_encodings": False}}
    widened = listed if isinstance(listed := options.get("tensors_16bit"), tuple) else ()
    widths = {"bits": asked.activations.bits, "weight_bits": asked.weights.bits}
    switches = {"per_channel": bool(options.get("per_channel")), "preprocess": bool(options.get("qnn_preprocess"))}
    model, found = quantiser.quantise(case, {**widths, **switches, "widen": widened})
    used, notes = asked.value, []
    if case.encodings and found and used not in found.values():
        # An accelerator's float is float16. The driver says which nodes stay on the CPU.
        used = statistics.mode([it for it in found.values() if it != "float32"] or ["float16"])
        notes = [f"it ran with precision={used}, not {asked}: the case's encodings say so"]
    others = {label: precision for label, precision in found.items() if precision != used}
    return model, {"numerics": {"precision": used, "node_precisions": others}, "notes": notes}
