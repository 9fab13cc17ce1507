"""The part of a model that its user compiles: detectors often go to an NPU without their head."""

from collections.abc import Mapping

import onnx

from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.settings import UserSettings
from sdkdiff._graph.cut import Region, cut_out
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._graph.shapes import inferred


def with_cut(model: AnyModel, settings: UserSettings, subject: object) -> AnyModel:
    """From `cut_inputs` to `cut_outputs`, in the order given. Raises CaseError."""
    inputs, outputs = list(settings.cut_inputs or model.input_names), list(settings.cut_outputs or model.output_names)
    if (inputs, outputs) == (model.input_names, model.output_names):
        return model
    if model.obstacle:
        raise CaseError(f"{subject}: cannot be cut, as {model.obstacle}. Leave out the cut.")
    index = model.index
    tensors = [name for name in (*model.input_names, *index.producer) if name not in index.constants]
    for name in (*settings.cut_inputs, *settings.cut_outputs):
        if name not in tensors:
            node = dict(zip(index.labels, index.nodes, strict=True)).get(name)
            advice = f"That is a node, whose output is {node.output[0]}." if node else suggest(name, tensors)
            raise CaseError(f"{subject}: cannot be cut at {name}, which is not one of its computed tensors. {advice}")
        if max(inputs.count(name), outputs.count(name)) > 1:
            raise CaseError(f"{subject}: the cut names {name} twice. Give it once.")
    nodes = index.ancestors(outputs, stop_at=set(inputs))
    read = {name for position in nodes for name in index.reads[position]}.union(outputs)
    if unfed := [name for name in model.input_names if name in read and name not in inputs]:
        raise CaseError(f"{subject}: what is left after the cut still needs {unfed[0]}. Add it to the cut's inputs.")
    region = Region(tuple(nodes), tuple(name for name in inputs if name in read), tuple(outputs))
    proto = cut_out(model, region, _declarations(model, (*inputs, *outputs)))
    proto.metadata_props.extend(model.proto.metadata_props)
    return model.edited(proto)


def _declarations(model: AnyModel, names: tuple[str, ...]) -> Mapping[str, onnx.ValueInfoProto]:
    """A tensor behind an operator that ONNX does not know is taken for float."""
    graph = inferred(model.proto) if isinstance(model, Model) else model.index.graph
    known = {value.name: value for value in (*graph.value_info, *graph.output, *model.index.inputs)}
    return {
        name: known.get(name) or onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in names
    }
