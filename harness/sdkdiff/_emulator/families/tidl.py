"""The TIDL-like family: TI's compile options as a target."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import onnx

from sdkdiff._emulator.families.settings import target_fields
from sdkdiff._emulator.families.tidl_scheme import ScaleType, TidlScheme
from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.target import Target
from sdkdiff._worker.drivers import _tidl_options as rules
from sdkdiff._worker.drivers._tidl_options import DENYING, WIDENING
from sdkdiff._worker.job import Job

_NAMING = ("deny_list_layer_name", "allow_list_layer_name", *WIDENING[:2])


def target(job: Job, graph: Graph) -> Target:
    options = job.options
    rules.check(job, options["soc"])
    scheme = _scheme(options)
    job.notes.extend(_notes(job, graph))
    job.numerics.update(rules.calibration_numerics(options), bias_bits=scheme.bias_bits(scheme.bits))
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
        **target_fields(job, rules.chip(options["soc"])),
    )


def _scheme(options: Mapping[str, Any]) -> TidlScheme:
    bits = min(options["tensor_bits"], 16)
    return TidlScheme(
        bits=bits,
        weight_bits=bits,
        prequantised=rules.is_prequantised(options),
        scale_type=ScaleType(options["quantization_scale_type"]),
        clips_activations=rules.is_on(options, "activation_clipping"),
        clips_weights=rules.is_on(options, "weight_clipping"),
        channel_wise=rules.is_on(options, "channel_wise_quantization"),
        bias_passes=rules.bias_passes(options),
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


def _notes(job: Job, graph: Graph) -> Iterator[str]:
    options, settings = job.options, job.settings
    if graph.opset > settings["opset"]:
        yield f"the model has opset {graph.opset}; this version documents opsets up to {settings['opset']}"
    yield from rules.warnings(job, {"by the emulator": tuple(settings["not_emulated"])})
    for option in DENYING[:2]:
        if unknown := [name for name in options.get(option, ()) if not onnx.defs.has(name)]:
            yield f"warning: {option} has {', '.join(unknown)}, which ONNX has no operator for"
    for option in _NAMING:
        if listed := options.get(option):
            known = {*graph.index.labels, *(graph.index.producer if option in WIDENING else ())}
            if unknown := [name for name in listed if name not in known]:
                yield f"warning: {option} has {', '.join(unknown)}, which the model has no layer for"
