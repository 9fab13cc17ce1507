"""What SNPE's converter is given: the model with a batch of one, and the case's encodings as overrides."""

from typing import Any, Dict, Mapping, Tuple

from ..job import Job


def with_batch_of_one(job: Job) -> Tuple[bytes, Dict[str, str]]:
    """The model, and the new name of each input that it now takes as one flat row and reshapes.

    The quantiser takes only a batch of one, and snpe-net-run cuts every tensor into as many parts as the batch has. A
    first axis need not be a batch, so running its elements apart could compute something else.
    """
    shapes = {name: array.shape for name, array in job.inputs[0].items() if array.shape[:1] != (1,)}
    if not shapes:
        return job.model_bytes(), {}
    import onnx  # The converter needs it too.

    model = onnx.load_from_string(job.model_bytes())
    flattened = {name: name + "_as_one_row" for name in shapes}
    nodes = []
    for value in (value for value in model.graph.input if value.name in shapes):
        name, row, sizes = value.name, flattened[value.name], shapes[value.name]
        shape = onnx.helper.make_tensor(row + "_shape", onnx.TensorProto.INT64, [len(sizes)], sizes)
        nodes.append(onnx.helper.make_node("Constant", [], [shape.name], shape.name, value=shape))
        nodes.append(onnx.helper.make_node("Reshape", [row, shape.name], [name], row + "_reshaped"))
        element = value.type.tensor_type.elem_type
        value.CopyFrom(onnx.helper.make_tensor_value_info(row, element, [1, job.inputs[0][name].size]))
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    return model.SerializeToString(), flattened


def overrides(job: Job, flattened: Mapping[str, str]) -> Dict[str, Any]:
    """In the form of AIMET's version 0.5, which every release reads."""
    activations = {name for node in job.nodes for name in node["inputs"] + node["outputs"] if not node["constant"]}
    sections: Dict[str, Any] = {"activation_encodings": {}, "param_encodings": {}}
    for name, encoding in job.encodings.items():
        width = {"bitwidth": encoding["bits"], "dtype": "float" if encoding["is_float"] else "int"}
        channels = [
            dict(
                width,
                is_symmetric=str(encoding["symmetric"]),
                scale=scale,
                offset=-zero,
                min=-zero * scale,
                max=(2 ** encoding["bits"] - 1 - zero) * scale,
            )
            for scale, zero in zip(encoding["scales"], encoding["zero_points"])
        ]
        section = sections["activation_encodings" if name in activations else "param_encodings"]
        section[name] = section[flattened.get(name, name)] = channels or [width]
    return sections
