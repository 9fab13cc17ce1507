"""The SNPE-like family: Qualcomm's TF-style quantiser, with encodings as overrides."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdkdiff._core.outcome import Array
from sdkdiff._emulator.arithmetic import Grid, Limits
from sdkdiff._emulator.calibration import Statistics
from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.scheme import WIDE_BIAS_BITS, ChannelGrids, FamilyScheme, row_extremes
from sdkdiff._emulator.target import CompileTarget, target_fields
from sdkdiff._graph.edit import STANDARD_DOMAINS
from sdkdiff._worker.job import Job

MINIMUM_RANGE = 0.01
_WIDEST_BITS = 16
_BUILT_IN_DOMAINS = (*STANDARD_DOMAINS, "ai.onnx.ml", "com.microsoft")


def tf_grid(low: float, high: float, bits: int = 8) -> Grid:
    """The range gets a minimum width, is stretched to zero, and is shifted so that zero is a code (ties away)."""
    high = max(high, low + MINIMUM_RANGE, 0.0)
    low = min(low, 0.0)
    step = (high - low) / (2**bits - 1)
    return Grid.of(step, bits, signed=False, zero_point=math.floor(-low / step + 0.5))


@dataclass(frozen=True, kw_only=True)
class SnpeScheme(FamilyScheme):
    bias_width: int = 8
    symmetric_weights: bool = False
    per_channel: bool = False

    def activation_grid(self, seen: Statistics, bits: int, limits: Limits) -> Grid:
        return tf_grid(*seen.extremes, bits)

    def weight_grids(self, rows: Array, bits: int, *, depthwise: bool) -> ChannelGrids:
        if not (self.symmetric_weights or self.per_channel):
            return ChannelGrids.of([tf_grid(float(rows.min()), float(rows.max()), bits)])
        low, high = row_extremes(rows, per_row=self.per_channel)
        ranges = np.maximum(np.maximum(-low, high), MINIMUM_RANGE / 2)
        return ChannelGrids.symmetric(ranges / (2 ** (bits - 1) - 1), bits)

    def bias_bits(self, operand_bits: int) -> int:
        # An 8-bit bias has a grid of its own, which puts no limit on the accumulator's.
        return WIDE_BIAS_BITS if self.bias_width == 8 else super().bias_bits(operand_bits)

    def stored_bias(self, name: str, bias: Array) -> Array:
        given = self.overrides.get(name, ())
        if len(given) not in (1, len(bias)) and self.bias_width > 8:
            return bias
        grids = ChannelGrids.of(list(given) if len(given) in (1, len(bias)) else [tf_grid(bias.min(), bias.max())])
        return np.asarray(grids.quantise(bias[:, None])[:, 0] * grids.step)


def target(job: Job, graph: Graph) -> CompileTarget:
    options = job.options
    on_cpu = options["runtime"] == "cpu"
    offline = options["quantize"] == "offline"
    if offline and not on_cpu:
        _refuse_user_defined_layers(job, graph)
    encodings = job.encodings if offline and options["override_params"] else {}
    in_float = {name for name, encoding in encodings.items() if encoding["is_float"]}
    fixed = {name: it for name, it in encodings.items() if name not in in_float and it["bits"] <= _WIDEST_BITS}
    _note_unused_encodings(job, graph, used=bool(encodings) and not on_cpu)
    scheme = SnpeScheme(
        bits=options["act_bitwidth"],
        weight_bits=options["weights_bitwidth"],
        bias_width=options["bias_bitwidth"],
        symmetric_weights=bool(options["use_symmetric_quantize_weights"]),
        per_channel=bool(options["axis_quant"]),
        overrides={name: _grids(encoding) for name, encoding in fixed.items() if encoding["scales"]},
        widths={name: encoding["bits"] for name, encoding in fixed.items()},
    )
    job.numerics.update(
        bias_bits=8 if scheme.bias_width == 8 else scheme.bias_bits(max(scheme.bits, scheme.weight_bits)),
        bias_scale="own" if scheme.bias_width == 8 else "accumulator",
        uses_encodings=bool(encodings) and not on_cpu,
    )

    def denial(node: Node) -> str:
        if on_cpu:
            return "runtime=cpu"
        if _is_user_defined(node):
            return "user-defined layers run on the CPU"
        return "" if in_float.isdisjoint(node.outputs) else "its encoding is float"

    return CompileTarget(
        host="CPU", accelerator="DSP", scheme=scheme, denial=denial, in_float=on_cpu, **target_fields(job)
    )


def _grids(encoding: Mapping[str, Any]) -> list[Grid]:
    pairs = zip(encoding["scales"], encoding["zero_points"], strict=True)
    return [Grid.of(scale, encoding["bits"], signed=False, zero_point=zero_point) for scale, zero_point in pairs]


def _is_user_defined(node: Node) -> bool:
    return node.proto.domain not in _BUILT_IN_DOMAINS


def _refuse_user_defined_layers(job: Job, graph: Graph) -> None:
    if layers := [f"{node.label} ({node.op})" for node in graph.nodes if _is_user_defined(node)]:
        job.refuse(
            f"offline quantisation cannot take the user-defined layer {', '.join(layers)}. "
            "Ship the float model and let the DSP quantise it: quantize=load"
        )


def _note_unused_encodings(job: Job, graph: Graph, *, used: bool) -> None:
    if job.encodings and not used and job.options["runtime"] != "cpu":
        job.notes.append("warning: the case's encodings are ignored unless quantize=offline and override_params=1")
    known = {*graph.constants, *graph.index.producer, *job.input_names}
    if used and (unknown := sorted(job.encodings.keys() - known)):
        job.notes.append(f"warning: {len(unknown)} of the encodings name no tensor of the model, such as {unknown[0]}")
