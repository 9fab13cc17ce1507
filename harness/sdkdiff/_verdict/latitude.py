"""What a model leaves to the runtime: which random numbers it draws, and whether it takes a low-precision shortcut."""

import numpy as np
import onnx

from sdkdiff._core.numerics import NumberFormat
from sdkdiff._graph.edit import all_nodes, is_standard
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._graph.weights import to_array

_SHORTCUT = "accuracy_level"
"""On MatMulNBits and its kin, the lowest precision that the runtime may compute in."""
_SHORTCUT_FORMATS = {2: NumberFormat.FLOAT16, 3: NumberFormat.BFLOAT16, 4: NumberFormat.INT8}
_DRAWING = ("Random", "Bernoulli", "Multinomial")
_DROPOUT_TRAINING_MODE = 2


def shortcut_of(node: onnx.NodeProto) -> NumberFormat | None:
    """The format that the node lets the runtime round its first input to, if that is coarser than float32."""
    levels = [attribute.i for attribute in node.attribute if attribute.name == _SHORTCUT]
    return _SHORTCUT_FORMATS.get(levels[0]) if levels and node.domain == "com.microsoft" else None


def shortcuts_of(model: AnyModel) -> set[NumberFormat]:
    return set(filter(None, map(shortcut_of, all_nodes(model.index.graph, *model.functions))))


def without_shortcuts(model: Model) -> Model:
    """The model itself, unless an attribute permits arithmetic coarser than its types."""
    if not shortcuts_of(model):
        return model
    proto = model.copy()
    for node in filter(shortcut_of, all_nodes(proto.graph, *proto.functions)):
        take_no_shortcut(node)
    return Model.from_proto(proto)


def take_no_shortcut(node: onnx.NodeProto) -> None:
    next(attribute for attribute in node.attribute if attribute.name == _SHORTCUT).i = 0


def without_fine_rounding(model: Model) -> Model:
    """With 16-bit Q and DQ that only clip. A float runtime that leaves out their rounding is only nearer to float."""
    index, pairs = model.index, dict[int, tuple[str, float]]()
    for at, node in enumerate(index.nodes):
        if node.op_type == "QuantizeLinear" and (ends := _ends_of_16_bits(index, node)) is not None:
            readers = index.consumers.get(node.output[0], ())
            undone = [(index.nodes[it].op_type, _ends_of_16_bits(index, index.nodes[it])) for it in readers]
            if set(undone) == {("DequantizeLinear", ends)} and node.output[0] not in model.output_names:
                pairs |= {at: ("Max", ends[0]), **dict.fromkeys(readers, ("Min", ends[1]))}
    if not pairs:
        return model
    proto = model.copy()
    del proto.graph.value_info[:]
    for at, (operator, end) in pairs.items():
        node = proto.graph.node[at]
        limit = onnx.numpy_helper.from_array(np.array(end, np.float32), f"{node.output[0]}::limit")
        proto.graph.initializer.append(limit)
        node.CopyFrom(onnx.helper.make_node(operator, [node.input[0], limit.name], node.output, node.name))
    return Model.from_proto(proto)


def _ends_of_16_bits(index: GraphIndex, node: onnx.NodeProto) -> tuple[float, float] | None:
    """The range of an activation that has one float32 scale."""
    if node.input[0] in index.initializers or [name in index.initializers for name in node.input[1:]] != [True, True]:
        return None
    scale, zero = (to_array(index.initializers[name]) for name in node.input[1:])
    if scale.size != 1 or scale.dtype != np.float32 or zero.dtype not in (np.int16, np.uint16):
        return None
    codes = np.iinfo(zero.dtype)
    return (codes.min - zero.item()) * scale.item(), (codes.max - zero.item()) * scale.item()


def may_draw(model: AnyModel) -> bool:
    """Whether it has a random operator with no seed of its own."""
    return any(map(_is_unseeded, all_nodes(model.index.graph, *model.functions)))


def with_seed(model: Model, seed: int) -> Model:
    """onnxruntime seeds such operators once in a process, so two plain runs there can agree whatever the model does."""
    proto = model.copy()
    nodes = list(filter(_is_unseeded, all_nodes(proto.graph, *proto.functions)))
    for number, node in enumerate(nodes, start=seed * len(nodes)):
        node.attribute.append(
            onnx.helper.make_attribute("seed", number if node.op_type == "Dropout" else float(number))
        )
    return Model.from_proto(proto)


def _is_unseeded(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and any(node.input[_DROPOUT_TRAINING_MODE:])
    draws = may_train or (node.op_type.startswith(_DRAWING) and is_standard(node))
    return draws and all(attribute.name != "seed" for attribute in node.attribute)
