"""The TIDL-like family: TI's compile options as a target.

The quantisation is after TI's guide and its PyTorch simulation. TI's "scale" is the reciprocal of a step.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import onnx

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid, Limits, ceil_power_of_two
from sdkdiff._emulator.calibration import Statistics
from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.scheme import WIDE_BIAS_BITS, ChannelGrids, FamilyScheme, row_extremes
from sdkdiff._emulator.target import CompileTarget, target_fields
from sdkdiff._worker.drivers import _tidl_options as rules
from sdkdiff._worker.drivers._tidl_options import DENYING, WIDENING
from sdkdiff._worker.job import NOT_USED, Job

_SMALLEST_RANGE = 2.0**-100
_WIDEST_CHANNEL_RATIO = 256
_CLIP_WEIGHTS_ABOVE = 15
_CLIP_WEIGHTS_AT_MEDIANS = 16
_NAMING = ("deny_list_layer_name", "allow_list_layer_name", *WIDENING[:2])


class ScaleType(IntEnum):
    FREE = 0
    POWER_OF_TWO = 1
    ASYMMETRIC = 4


@dataclass(frozen=True, kw_only=True)
class TidlScheme(FamilyScheme):
    scale_type: ScaleType = ScaleType.FREE
    clips_weights: bool = False
    channel_wise: bool = False
    """Depthwise weights get a scale per channel."""

    def activation_grid(self, seen: Statistics, bits: int, limits: Limits) -> Grid:
        low, high = self._range(seen)
        if self.scale_type is ScaleType.ASYMMETRIC and low < 0:
            step = (high - low) / (2**bits - 1)
            return Grid.of(step, bits, signed=False, zero_point=round(-low / step))
        signed = seen.low < 0
        if self.scale_type is not ScaleType.POWER_OF_TWO:
            return Grid.of(max(-low, high) / (2 ** (bits - signed) - 1), bits, signed=signed)
        if not self.clips_activations and _is_trained_range(limits):
            low, high = limits
            signed = low < 0
        return Grid.of(float(ceil_power_of_two(max(-low, high))) / 2 ** (bits - signed), bits, signed=signed)

    def accumulator_grid(self, accumulator_step: Array, seen: Statistics, bits: int, limits: Limits) -> Grid:
        """With free scales there is no multiplier: the output is the accumulator after the smallest shift that fits."""
        grid = self.activation_grid(seen, bits, limits)
        if self.scale_type is not ScaleType.FREE or len(accumulator_step) > 1:
            return grid
        step = accumulator_step * np.maximum(ceil_power_of_two(grid.step / accumulator_step), 1)
        return Grid(step.item(), grid.low, grid.high, grid.signed)

    def weight_grids(self, rows: Array, bits: int, *, depthwise: bool) -> ChannelGrids:
        per_row = self.scale_type is ScaleType.ASYMMETRIC or (depthwise and self.channel_wise)
        low, high = row_extremes(rows, per_row=per_row)
        ranges = np.maximum(-low, high)
        widest = float(ranges.max()) or 1.0
        if self.clips_weights and bits == 8 and not per_row:
            widest = _clipped_range(rows, widest)
        ranges = ranges.clip(widest / _WIDEST_CHANNEL_RATIO, widest)
        return ChannelGrids.symmetric(self.allowed_step(ranges / 2 ** (bits - 1)), bits)

    def allowed_step(self, step: Array) -> Array:
        return ceil_power_of_two(step) if self.scale_type is ScaleType.POWER_OF_TWO else step

    def bias_bits(self, operand_bits: int) -> int:
        if operand_bits > 8:
            return WIDE_BIAS_BITS
        return 32 if self.prequantised or self.scale_type is ScaleType.ASYMMETRIC else 16

    def _range(self, seen: Statistics) -> Limits:
        """It includes zero, and is never empty."""
        for low, high in (seen.clipped_extremes if self.clips_activations else seen.extremes, seen.extremes):
            if max(-low, high) > _SMALLEST_RANGE:
                return min(low, 0.0), max(high, 0.0)
        return 0.0, 1.0


def _is_trained_range(limits: Limits) -> bool:
    """Quantisation-aware training exports each tensor's range as Clip(0, 2^k) or Clip(-2^k, 2^k)."""
    low, high = limits
    return math.frexp(high)[0] == 0.5 and low in (0, -high)


def _clipped_range(rows: Array, largest: float) -> float:
    if largest <= _CLIP_WEIGHTS_ABOVE:
        return largest
    usual = _CLIP_WEIGHTS_AT_MEDIANS * float(np.median(np.abs(rows)))
    if largest <= usual:
        return largest
    return min(largest, float(ceil_power_of_two(max(usual, _CLIP_WEIGHTS_ABOVE))) - 1)


def target(job: Job, graph: Graph) -> CompileTarget:
    options = job.options
    rules.check(job, options["soc"])
    scheme = _scheme(options)
    job.notes.extend(_notes(job, graph))
    job.numerics.update(rules.calibration_numerics(options), bias_bits=scheme.bias_bits(scheme.bits))
    mixed = scheme.bits == 8 and not scheme.prequantised
    return CompileTarget(
        host="ARM",
        accelerator="DSP",
        scheme=scheme,
        denial=_denial(options),
        max_subgraphs=options["max_num_subgraphs"],
        lone_clip=False,
        host_converts_inputs=not options["add_data_convert_ops"] & 1,
        host_converts_outputs=not options["add_data_convert_ops"] & 2,
        in_float=options["tensor_bits"] == 32,
        frames=rules.frames(job),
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
            yield f"{NOT_USED}{option} has {', '.join(unknown)}, which ONNX has no operator for"
    for option in _NAMING:
        if listed := options.get(option):
            known = {*graph.index.labels, *(graph.index.producer if option in WIDENING else ())}
            if unknown := [name for name in listed if name not in known]:
                yield f"{NOT_USED}{option} has {', '.join(unknown)}, which the model has no layer for"
