"""What a model leaves to the runtime: which random numbers it draws, and whether it takes a low-precision shortcut."""

from collections.abc import Iterable, Iterator

import onnx

from sdkdiff._core.numerics import NumberFormat
from sdkdiff._graph.index import subgraphs
from sdkdiff._graph.model import AnyModel, Model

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
    return set(filter(None, map(shortcut_of, _nodes(model.index.graph, model.functions))))


def without_shortcuts(model: Model) -> Model:
    """The model itself, unless an attribute permits arithmetic coarser than its types."""
    if not shortcuts_of(model):
        return model
    proto = model.copy()
    for node in filter(shortcut_of, _nodes(proto.graph, proto.functions)):
        take_no_shortcut(node)
    return Model.from_proto(proto)


def take_no_shortcut(node: onnx.NodeProto) -> None:
    next(attribute for attribute in node.attribute if attribute.name == _SHORTCUT).i = 0


def may_draw(model: AnyModel) -> bool:
    """Whether it has a random operator with no seed of its own."""
    return any(map(_is_unseeded, _nodes(model.index.graph, model.functions)))


def with_seed(model: Model, seed: int) -> Model:
    """onnxruntime seeds such operators once in a process, so two plain runs there can agree whatever the model does."""
    proto = model.copy()
    nodes = list(filter(_is_unseeded, _nodes(proto.graph, proto.functions)))
    for number, node in enumerate(nodes, start=seed * len(nodes)):
        node.attribute.append(
            onnx.helper.make_attribute("seed", number if node.op_type == "Dropout" else float(number))
        )
    return Model.from_proto(proto)


def _is_unseeded(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and any(node.input[_DROPOUT_TRAINING_MODE:])
    draws = may_train or (node.op_type.startswith(_DRAWING) and node.domain in ("", "ai.onnx"))
    return draws and all(attribute.name != "seed" for attribute in node.attribute)


def _nodes(top: onnx.GraphProto, functions: Iterable[onnx.FunctionProto]) -> Iterator[onnx.NodeProto]:
    pending = [*top.node, *(node for function in functions for node in function.node)]
    while pending:
        yield (node := pending.pop())
        pending.extend(inner for graph in subgraphs(node) for inner in graph.node)
