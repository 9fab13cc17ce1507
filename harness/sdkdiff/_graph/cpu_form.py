"""A model as sdkdiff's own onnxruntime gets it: for the reference, the noise budget and the emulator's host."""

from sdkdiff._graph.model import Model
from sdkdiff._graph.opsets import with_lowest_opset
from sdkdiff._graph.qlinear import expanded

_NEWEST_RUNNABLE_OPSET = 28
"""onnx stamps a new model with a later one by default, whatever its operators."""


def cpu_form(model: Model) -> Model:
    """The model itself unless it has fused quantised operators, or an opset that is too new and can be lowered."""
    if model.opset > _NEWEST_RUNNABLE_OPSET:
        lowered = Model.from_proto(with_lowest_opset(model.copy()))
        model = lowered if lowered.opset <= _NEWEST_RUNNABLE_OPSET else model
    return expanded(model)
