"""The TIDL-like family: TI's compile options as a target."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import onnx

from sdkdiff._core.numerics import RangeRule
from sdkdiff._emulator.families.settings import target_fields
from sdkdiff._emulator.families.tidl_scheme import ScaleType, TidlScheme
from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.target import Target
from sdkdiff._worker.job import Job

_CUSTOM_LEVEL = 9
_CUSTOM_SWITCHES = ("activation_clipping", "weight_clipping", "bias_calibration", "channel_wise_quantization")
_WIDENING = ("output_feature_16bit_names_list", "params_16bit_names_list", "mixed_precision_factor")
_CALIBRATING = ("accuracy_level", "calibration_frames", "calibration_iterations", *_CUSTOM_SWITCHES, *_WIDENING)
_DENYING = ("deny_list", "deny_list_layer_type", "deny_list_layer_name")
_NAMING = ("deny_list_layer_name", "allow_list_layer_name", *_WIDENING[:2])


def target(job: Job, graph: Graph) -> Target:
    options = job.options
    _check(job)
    scheme = _scheme(options)
    job.notes.extend(_notes(job, graph, scheme))
    clipped = (RangeRule.PERCENTILE, RangeRule.MEAN_OF_EXTREMES)
    job.numerics.update(
        ranges=[rule.value for rule in (clipped if scheme.clips_activations else (RangeRule.MINMAX,))],
        bias_bits=scheme.bias_bits(scheme.bits),
        weight_clipping=scheme.clips_weights,
    )
    mixed = scheme.bits == 8 and not scheme.prequantised
    return Target(
        host="ARM",
        accelerator="DSP",
        scheme=scheme,
        denial=_denial(options),
        max_subgraphs=options["max_num_subgraphs"],
        lone_clip=False,
        host_converts_inputs=not options["add_data_convert_ops"] & 1,
        host_converts_outputs=not options["add_data_convert_ops"] & 2,
        in_float=options["tensor_bits"] == 32,
        frames=options["calibration_frames"],
        wide_outputs=set(options.get("output_feature_16bit_names_list", ()) if mixed else ()),
        wide_weights=set(options.get("params_16bit_names_list", ()) if mixed else ()),
        latency_factor=options.get("mixed_precision_factor", 0) if mixed else 0,
        **target_fields(job),
    )


def _check(job: Job) -> None:
    options = job.options
    if options.get("allow_list_layer_name") and any(options.get(name) for name in _DENYING):
        job.give_up("allow_list:layer_name cannot be combined with a deny list. Give one or the other.")
    if options["quantization_scale_type"] == ScaleType.TFLITE:
        job.refuse("quantization_scale_type=3 is for pre-quantised TFLite models, and this one is ONNX")


def _scheme(options: Mapping[str, Any]) -> TidlScheme:
    bits = min(options["tensor_bits"], 16)
    level = options["accuracy_level"]
    prequantised = bool(options.get("prequantized_model")) and bits == 8

    def is_on(switch: str) -> bool:
        wanted = options[switch] if level == _CUSTOM_LEVEL else level and switch != "channel_wise_quantization"
        return bool(wanted) and not prequantised

    return TidlScheme(
        bits=bits,
        weight_bits=bits,
        prequantised=prequantised,
        scale_type=ScaleType(options["quantization_scale_type"]),
        clips_activations=is_on("activation_clipping"),
        clips_weights=is_on("weight_clipping"),
        channel_wise=is_on("channel_wise_quantization"),
        bias_passes=options["calibration_iterations"] if is_on("bias_calibration") and bits == 8 else 0,
    )


def _denial(options: Mapping[str, Any]) -> Callable[[Node], str]:
    types = {*options.get("deny_list", ()), *options.get("deny_list_layer_type", ())}
    denied, allowed = (set(options.get(name, ())) for name in ("deny_list_layer_name", "allow_list_layer_name"))

    def denial(node: Node) -> str:
        if node.proto.op_type in types:
            return f"{node.proto.op_type} is on the deny list"
        if node.label in denied:
            return "it is on the deny list"
        return "it is not on the allow list" if allowed and node.label not in allowed else ""

    return denial


def _notes(job: Job, graph: Graph, scheme: TidlScheme) -> Iterator[str]:
    options, settings = job.options, job.settings
    if graph.opset > settings["opset"]:
        yield f"the model has opset {graph.opset}; this version documents opsets up to {settings['opset']}"
    for reason, names in _ignored(job, scheme).items():
        if pinned := [name for name in names if name in job.pinned and options[name] not in ("", [], ())]:
            yield f"warning: {', '.join(pinned)} {'are' if len(pinned) > 1 else 'is'} ignored {reason}"
    for option in _DENYING[:2]:
        if unknown := [name for name in options.get(option, ()) if not onnx.defs.has(name)]:
            yield f"warning: {option} has {', '.join(unknown)}, which ONNX has no operator for"
    for option in _NAMING:
        if listed := options.get(option):
            known = {*graph.index.labels, *(graph.index.producer if option in _WIDENING else ())}
            if unknown := [name for name in listed if name not in known]:
                yield f"warning: {option} has {', '.join(unknown)}, which the model has no layer for"


def _ignored(job: Job, scheme: TidlScheme) -> dict[str, tuple[str, ...]]:
    """By the reason, the options that have no effect in this combination."""
    options = job.options
    ignored = {"by the emulator": tuple(job.settings["not_emulated"])}
    if options["tensor_bits"] == 32:
        ignored["with tensor_bits=32"] = (*_CALIBRATING, "quantization_scale_type", "prequantized_model")
    elif scheme.prequantised:
        ignored["with prequantized_model=1"] = (*_CALIBRATING, "quantization_scale_type")
    else:
        if options["accuracy_level"] != _CUSTOM_LEVEL:
            ignored["unless accuracy_level=9"] = _CUSTOM_SWITCHES
        if scheme.bits == 16:
            ignored["unless tensor_bits=8"] = (*_WIDENING, "prequantized_model")
        if not scheme.bias_passes:
            ignored["without 8-bit bias calibration"] = ("calibration_iterations",)
    return ignored
