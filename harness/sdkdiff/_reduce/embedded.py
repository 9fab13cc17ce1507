"""The values that a model holds outside the initializers of its main graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, numpy_helper

from sdkdiff._core.outcome import Array

# By type of attribute: its field, and the type of its items.
_LISTED = {
    AttributeProto.FLOAT: ("f", np.float32),
    AttributeProto.FLOATS: ("floats", np.float32),
    AttributeProto.INT: ("i", np.int64),
    AttributeProto.INTS: ("ints", np.int64),
    AttributeProto.STRING: ("s", object),
    AttributeProto.STRINGS: ("strings", object),
}


@dataclass(frozen=True)
class Embedded:
    name: str
    """Of the tensor, or of the first output of the node that has the attribute."""
    values: Array
    put: Callable[[Array], None]
    """Stores other values of the same shape and type in the model."""
    node: onnx.NodeProto | None = None
    attribute: str = ""
    """Empty for a tensor."""


def messages(message: Message) -> Iterator[Message]:
    """A message and all inside it. Walking the schema, and no list of ours, misses no place where data can hide."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(message, field.name)
            if isinstance(value, Message):
                value = [value] if message.HasField(field.name) else []
            for inner in value:
                yield from messages(inner)


def embedded_values(proto: onnx.ModelProto) -> Iterator[Embedded]:
    """Those in attributes, subgraphs, functions and sparse tensors."""
    for message in messages(proto):
        if isinstance(message, onnx.GraphProto):
            yield from (_tensor(item.name, item) for item in message.initializer if message is not proto.graph)
            yield from (_sparse(item.values.name, item) for item in message.sparse_initializer)
        elif isinstance(message, onnx.NodeProto):
            name = next(filter(None, message.output), message.name)
            yield from (found for item in message.attribute for found in _of_attribute(name, item, message))
        elif isinstance(message, onnx.FunctionProto):
            yield from (found for item in message.attribute_proto for found in _of_attribute(message.name, item, None))


def _of_attribute(name: str, item: AttributeProto, node: onnx.NodeProto | None) -> Iterator[Embedded]:
    yield from (_tensor(name, tensor) for tensor in [*item.tensors, *[item.t] * item.HasField("t")])
    sparse = [*item.sparse_tensors, *[item.sparse_tensor] * item.HasField("sparse_tensor")]
    yield from (_sparse(name, tensor) for tensor in sparse)
    if item.type not in _LISTED or item.ref_attr_name:
        return
    field, dtype = _LISTED[item.type]
    single = len(field) == 1

    def put(values: Array) -> None:
        items = [value.encode() if isinstance(value, str) else value for value in values.ravel().tolist()]
        if single:
            setattr(item, field, items[0])
        else:
            getattr(item, field)[:] = items

    stored = getattr(item, field)
    yield Embedded(name, np.array([stored] if single else list(stored), dtype), put, node, item.name)


def _tensor(name: str, tensor: onnx.TensorProto) -> Embedded:
    return Embedded(
        name, numpy_helper.to_array(tensor), lambda new: tensor.CopyFrom(numpy_helper.from_array(new, tensor.name))
    )


def _sparse(name: str, tensor: onnx.SparseTensorProto) -> Embedded:
    values = _tensor(name, tensor.values)

    def put(new: Array) -> None:
        values.put(new)
        # Which weights were pruned is the user's too.
        tensor.indices.CopyFrom(numpy_helper.from_array(np.arange(new.size, dtype=np.int64)))

    return Embedded(name, values.values, put)
