"""Which of a model's values are not plain tensors: sequences, maps, optionals, sparse and bfloat16 tensors."""

import weakref

import onnx

from sdkdiff._core.numerics import Precision
from sdkdiff._graph.model import AnyModel
from sdkdiff._graph.shapes import typed_graph

_declarations: weakref.WeakKeyDictionary[AnyModel, dict[str, onnx.ValueInfoProto]] = weakref.WeakKeyDictionary()

_STORED_AS: dict[int, Precision] = {
    onnx.TensorProto.FLOAT16: Precision.FLOAT16,
    onnx.TensorProto.INT16: Precision.INT16,
    onnx.TensorProto.UINT16: Precision.INT16,
    onnx.TensorProto.INT8: Precision.INT8,
    onnx.TensorProto.UINT8: Precision.INT8,
    onnx.TensorProto.BFLOAT16: Precision.BFLOAT16,
    onnx.TensorProto.FLOAT8E4M3FN: Precision.FP8,
    onnx.TensorProto.INT4: Precision.W4A8,
    onnx.TensorProto.UINT4: Precision.W4A8,
}


def is_plain(declared: onnx.TypeProto) -> bool:
    """A tensor that is held as an array of its own type. What declares no type is taken for one."""
    kind = declared.WhichOneof("value")
    return kind is None or (kind == "tensor_type" and declared.tensor_type.elem_type != onnx.TensorProto.BFLOAT16)


def notation(declared: onnx.TypeProto) -> str:
    """The type as ONNX's operator schemas and onnxruntime write it, such as `seq(map(int64,tensor(float)))`."""
    match declared.WhichOneof("value"):
        case "sequence_type":
            return f"seq({notation(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({notation(declared.optional_type.elem_type)})"
        case "map_type":
            return f"map({_element(declared.map_type.key_type)},{notation(declared.map_type.value_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({_element(declared.sparse_tensor_type.elem_type)})"
    return f"tensor({_element(declared.tensor_type.elem_type)})"


def _element(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code).lower() if known else "undefined"


def input_types(model: AnyModel) -> dict[str, str]:
    """The `notation` of each input that is not a plain tensor."""
    return {value.name: notation(value.type) for value in model.index.inputs if not is_plain(value.type)}


def special_values(model: AnyModel) -> dict[str, onnx.ValueInfoProto]:
    """The declaration of every value in the graph that is not a plain tensor, and so cannot be told from its array."""
    if model not in _declarations:
        graph = typed_graph(model)
        values = (*graph.value_info, *model.index.inputs, *graph.output)
        _declarations[model] = {value.name: _copy(value) for value in values if not is_plain(value.type)}
    return _declarations[model]


def uses_bfloat16(model: AnyModel) -> bool:
    return any("bfloat16" in notation(value.type) for value in special_values(model).values())


def _copy(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """A part of a message keeps the whole alive."""
    return onnx.ValueInfoProto.FromString(value.SerializeToString())


def precision_of_constants(model: AnyModel) -> Precision:
    """The coarsest that the model itself stores anything in, such as a zero point."""
    index = model.index
    constants = [node.attribute[0].t for node in index.nodes if node.op_type == "Constant"]
    found = {
        _STORED_AS.get(tensor.data_type, Precision.FLOAT32) for tensor in (*index.initializers.values(), *constants)
    }
    if any(node.op_type.endswith("QuantizeLinear") and len(node.input) < 3 for node in index.nodes):
        found.add(Precision.INT8)
    return max(found, key=list(Precision).index, default=Precision.FLOAT32)
