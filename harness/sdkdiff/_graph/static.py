"""A model as accelerators want it, and a description of its graph for drivers, which have no `onnx`."""

from collections.abc import Sequence
from typing import Any

import onnx

from sdkdiff._core.outcome import Sample
from sdkdiff._graph.index import GraphIndex, node_label
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS, AnyModel, Model
from sdkdiff._graph.shapes import inferred, without_weights
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._graph.weights import to_array


def static_model(model: Model, samples: Sequence[Sample]) -> Model:
    """The same computation, with every node named, weights that are not inputs, and the shapes of `samples`."""
    proto = model.copy()
    graph = proto.graph
    for node, name in zip(graph.node, _node_names(model), strict=True):
        node.name = name
    if len(model.index.inputs) < len(graph.input):
        del graph.input[:]
        graph.input.extend(model.index.inputs)
        proto.ir_version = max(proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)
    for value in graph.input:
        _fix_shape(value, {sample[value.name].shape for sample in samples if value.name in sample})
    return Model.from_proto(proto)


def describe_nodes(model: AnyModel) -> list[dict[str, Any]]:
    """Every node, in order. `name` is its name in `static_model(model)`."""
    index = model.index
    live = set(index.live_nodes)
    return [
        {
            "label": index.labels[position],
            "name": name,
            "op_type": node.op_type,
            "inputs": [tensor for tensor in index.reads[position] if tensor not in index.constants],
            "outputs": list(filter(None, node.output)),
            "constant": position not in live,
            "attributes": _integer_attributes(node),
        }
        for position, (node, name) in enumerate(zip(index.nodes, _node_names(model), strict=True))
    ]


def describe_graph(model: AnyModel, samples: Sequence[Sample]) -> dict[str, Any]:
    """`nodes`, each also with the `shape` of its first output, and by name the `dtype` and `shape` of the `outputs`.

    They are for such samples, with None for whatever cannot be inferred. `tflite` has what only such a model says.
    """
    graph = model.index.graph
    if isinstance(model, Model):
        graph = inferred(static_model(Model.from_proto(without_weights(model.proto)), samples).proto)
    tensors = {value.name: _describe_tensor(value.type.tensor_type) for value in (*graph.value_info, *graph.output)}
    nodes = describe_nodes(model)
    for node in nodes:
        node["shape"] = next((tensors[name]["shape"] for name in node["outputs"][:1] if name in tensors), None)
    described: dict[str, Any] = {"nodes": nodes, "outputs": {value.name: tensors[value.name] for value in graph.output}}
    if isinstance(model, TfliteModel):
        found = {name: model.quantisations.get(name) for name in (*model.input_names, *model.output_names)}
        codes = {name: [own.scales[0], own.zero_points[0]] for name, own in found.items() if own}
        described["tflite"] = {"codes": codes, "is_quantised": model.rounds_activations}
    return described


def _integer_attributes(node: onnx.NodeProto) -> dict[str, int | list[int]]:
    kinds = (onnx.AttributeProto.INT, onnx.AttributeProto.INTS)
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute if each.type in kinds}


def _describe_tensor(tensor: onnx.TypeProto.Tensor) -> dict[str, Any]:
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    return {
        "dtype": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None,
        "shape": sizes if tensor.HasField("shape") else None,
    }


def _node_names(model: AnyModel) -> list[str]:
    taken = {node.name for node in model.index.nodes}
    names = []
    for node in model.index.nodes:
        name = node_label(node)
        while not node.name and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def _fix_shape(value: onnx.ValueInfoProto, shapes: set[tuple[int, ...]]) -> None:
    if len(shapes) == 1 and value.type.HasField("tensor_type"):
        dims = [onnx.TensorShapeProto.Dimension(dim_value=size) for size in shapes.pop()]
        value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=dims))


def draws_random_numbers(index: GraphIndex) -> bool:
    def is_training(node: onnx.NodeProto) -> bool:
        mode = index.initializers.get(node.input[2]) if len(node.input) > 2 else None
        return mode is not None and bool(to_array(mode).any())

    return any(
        node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        or (node.op_type == "Dropout" and is_training(node))
        for node in index.nodes
    )
