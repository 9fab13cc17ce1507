"""A case as a worker's request, with its model in the form that the profile declares."""

import dataclasses
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Failure
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._graph.randomness import draws_random_numbers
from sdkdiff._graph.static import describe_graph, static_model, with_inner_shapes
from sdkdiff._graph.value_types import input_types, precision_of_constants
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.options import Form
from sdkdiff._toolchains.quantiser import Quantiser
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._worker.job import form_key, is_quantised_op


class NotSent(Exception):
    """The job ended before any worker saw it."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def form_of(toolchain: Toolchain) -> Form | None:
    profile = toolchain.profile
    for name, value in toolchain.pinned.items():
        option = profile.options.get(name)
        if option and option.form and profile.form and str(value).casefold() != str(option.default).casefold():
            return option.form
    if profile.form is None and profile.driver in catalogue.names():
        return catalogue.shipped_profile(profile.driver, None).form
    return profile.form


def request_for(
    toolchain: Toolchain,
    case: Case,
    quantiser: Quantiser,
    *,
    by_path: bool = False,
    also: Iterable[Mapping[str, Any]] = (),
) -> dict[str, Any]:
    """`also` are undeclared forms that the driver has been seen to want. Raises NotSent."""
    form = form_of(toolchain)
    types = input_types(case.model)
    _refuse_what_it_cannot_take(toolchain, case, form, types)
    request: dict[str, Any] = {
        "form": form,
        "input_types": types,
        "inputs": [dict(sample) for sample in case.inputs],
        "calibration": [dict(sample) for sample in case.calibration],
        "input_names": case.model.input_names,
        "output_names": case.model.output_names,
        "encodings": {name: dataclasses.asdict(encoding) for name, encoding in case.encodings.items()},
        "options": toolchain.options,
        "vendor_options": toolchain.vendor_options,
        "pinned": sorted(toolchain.pinned),
        "may_race": _may_race(toolchain, case, form),
    }
    if form in (None, "onnx"):
        source = case.model.source
        request["model"] = str(source.absolute()) if isinstance(source, Path) and by_path else case.model.to_bytes()
    elif form == "qdq":
        request["model"], request["report"] = _as_qdq(toolchain, case, quantiser)
    else:
        request["model"] = _prepare({"form": form}, case, quantiser)
    if form is None:
        request["tflite"] = case.tflite
    extras = [*also] if form == "onnx" else [{"form": "graph"}, *also]
    request["prepared"] = {form_key(dict(wanted)): _prepare(wanted, case, quantiser) for wanted in extras}
    return request


def _may_race(toolchain: Toolchain, case: Case, form: Form | None) -> bool:
    """It has several threads, and nothing else can make two inferences differ. A TFLite model may keep state."""
    threads = toolchain.options.get("threads")
    is_threaded = isinstance(threads, int) and threads > 1
    takes_onnx = form != "tflite" and (form is not None or case.tflite is None)
    return is_threaded and takes_onnx and not draws_random_numbers(case.model.index)


def _refuse_what_it_cannot_take(toolchain: Toolchain, case: Case, form: Form | None, types: Mapping[str, str]) -> None:
    # Unlike accelerators' compilers, onnxruntime takes any type, and keeps on the CPU what its provider cannot have.
    takes_any_type = form in (None, "onnx") or toolchain.profile.driver == "onnxruntime"
    others = [f"{name} is a {kind}" for name, kind in types.items() if not kind.startswith("tensor")]
    if form == "tflite" and case.tflite is None:
        reason = "the case has no .tflite model"
    elif form not in (None, "tflite") and not case.has_onnx:
        reason = "the case is a .tflite model, and this toolchain takes ONNX"
    elif others and not takes_any_type:
        reason = f"it takes only tensors as inputs, and {others[0]}"
    else:
        return
    raise NotSent(Failure(Status.UNSUPPORTED, "load", reason))


def _prepare(wanted: Mapping[str, Any], case: Case, quantiser: Quantiser) -> object:
    match wanted["form"]:
        case "graph":
            return describe_graph(case.model, case.inputs)
        case "static-onnx":
            return _static(case).to_bytes()
        case "shaped-onnx":
            return with_inner_shapes(_static(case)).to_bytes()
        case "qdq":
            return quantiser.quantise(case, wanted["recipe"])
    return case.tflite


def _static(case: Case) -> Model:
    return static_model(case.model, (*case.inputs, *case.calibration))


def _as_qdq(toolchain: Toolchain, case: Case, quantiser: Quantiser) -> tuple[bytes, dict[str, Any]]:
    """The model, and the start of the job's report."""
    options = toolchain.options
    asked = toolchain.numerics.precision
    if any(is_quantised_op(node.op_type) for node in case.model.index.nodes):
        report: dict[str, Any] = {"notes": ["the model is quantised already, so it ran as it is"]}
        if not asked.is_fixed_point and any(node.op_type == "QuantizeLinear" for node in case.model.index.nodes):
            report["numerics"] = {"precision": precision_of_constants(case.model).value}
        return _static(case).to_bytes(), report
    if not asked.is_fixed_point:
        return _static(case).to_bytes(), {"numerics": {"uses_encodings": False}}
    widened = listed if isinstance(listed := options.get("tensors_16bit"), tuple) else ()
    widths = {"bits": asked.activations.bits, "weight_bits": asked.weights.bits}
    switches = {"per_channel": bool(options.get("per_channel")), "preprocess": bool(options.get("qnn_preprocess"))}
    answer = quantiser.quantise(case, {**widths, **switches, "widen": widened})
    if "status" in answer:
        status = Status(answer["status"])
        raise NotSent(Failure(status, "quantise", answer["message"], transient=status is Status.BROKEN))
    found = answer["precisions"]
    used, notes = asked.value, []
    if case.encodings and found and used not in found.values():
        # An accelerator's float is float16. The driver says which nodes stay on the CPU.
        used = statistics.mode([it for it in found.values() if it != "float32"] or ["float16"])
        notes = [f"it ran with precision={used}, not {asked}: the case's encodings say so"]
    others = {label: precision for label, precision in found.items() if precision != used}
    return answer["model"], {"numerics": {"precision": used, "node_precisions": others}, "notes": notes}
