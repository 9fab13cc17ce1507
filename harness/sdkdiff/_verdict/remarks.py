"""What a reader should know about a run before trusting its status."""

import math

import onnx

from sdkdiff._cases.case import NOT_USED, Case
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.weights import to_array
from sdkdiff._verdict.operators import DOT_PRODUCTS

_FEWEST_CLIPS = 3
_NOT_IN_QAT_V1 = frozenset({"Relu", "QuantizeLinear", "DequantizeLinear"})


def remarks(case: Case, outcome: Outcome, status: Status) -> list[str]:
    notes = []
    if status.passing and outcome.offloaded_share == 0:
        notes.append("nothing was offloaded, so this pass says nothing about the accelerator")
    if case.encodings and not outcome.numerics.uses_encodings:
        notes.append(f"{NOT_USED}the case's encodings. This build does not read them.")
    frames, given = outcome.numerics.calibration_frames, len(case.calibration)
    if frames and frames < given and outcome.numerics.precision.is_quantised:
        notes.append(f"{NOT_USED}the calibration samples after the first {frames}. calibration_frames= takes more.")
    if is_qat_v1_export(case.model.index):
        remedy = "its stored outputs are used" if case.expected else "store the training framework's outputs with it"
        notes.append(f"this looks like a QATv1 export (power-of-two Clips), so float is the wrong reference: {remedy}")
    return notes


def is_qat_v1_export(index: GraphIndex) -> bool:
    """TI's QATv1 leaves a Clip to [0, 2^k] or [-2^k, 2^k] wherever training rounded, and drops the rounding itself."""
    clips = [node for node in index.nodes if node.op_type == "Clip"]
    if len(clips) < _FEWEST_CLIPS or any(node.op_type in _NOT_IN_QAT_V1 for node in index.nodes):
        return False
    layers = sum(node.op_type in DOT_PRODUCTS for node in index.nodes)
    return 0 < layers <= 2 * len(clips) and all(_has_power_of_two_bounds(index, clip) for clip in clips)


def _has_power_of_two_bounds(index: GraphIndex, clip: onnx.NodeProto) -> bool:
    attributes = {attribute.name: attribute.f for attribute in clip.attribute}
    bounds = [_scalar(index, name) for name in clip.input[1:]] or [attributes.get("min"), attributes.get("max")]
    low, high = [*bounds, None][:2]
    return high is not None and math.frexp(high)[0] == 0.5 and low in (0, -high)


def _scalar(index: GraphIndex, name: str) -> float | None:
    tensor = index.initializers.get(name)
    if name in index.producer and (node := index.nodes[index.producer[name]]).op_type == "Constant":
        if node.attribute[0].name == "value_float":
            return node.attribute[0].f
        tensor = node.attribute[0].t if node.attribute[0].name == "value" else None
    if tensor is None:
        return None
    values = to_array(tensor)
    return float(values.item()) if values.size == 1 else None
