"""The first step of Qualcomm's recipe, which fuses Gelu, LpNormalization and SpaceToDepth before quantising."""

import os

import onnx
from onnxruntime.quantization.execution_providers.qnn import qnn_preprocess_model


def preprocessed(model: onnx.ModelProto, folder: str) -> onnx.ModelProto:
    """As in the recipe, the model stays as it is if the step reports no change."""
    source, result = (os.path.join(folder, name) for name in ("source.onnx", "preprocessed.onnx"))
    del model.metadata_props[:]  # The step raises a TypeError on any, and every Ultralytics export has some.
    onnx.save(model, source)
    try:
        if not qnn_preprocess_model(source, result):
            return model
    except Exception as error:
        if "[ONNXRuntimeError]" not in str(error):
            raise
        return model  # The optimiser that it runs first has faults of its own, and a user would then go on without it.
    fused = onnx.load(result)
    if not _gives_its_outputs(fused.graph):
        return model
    _restore_names(fused.graph, model.graph)
    return fused


def _gives_its_outputs(graph: onnx.GraphProto) -> bool:
    """The fusions overlook that an inner tensor may be an output too, as it is when sdkdiff looks at layers."""
    given = {name for node in graph.node for name in node.output}
    given.update([value.name for value in graph.input], [tensor.name for tensor in graph.initializer])
    return all(value.name in given for value in graph.output)


def _restore_names(graph: onnx.GraphProto, original: onnx.GraphProto) -> None:
    """Placement goes by name, so a new node takes that of the one whose output it gives."""
    known, kept = ({node.name for node in each.node} for each in (original, graph))
    free = {node.output[0]: node.name for node in original.node if node.name not in kept}
    for node in graph.node:
        if node.name not in known:
            node.name = free.get(node.output[0], node.name)
