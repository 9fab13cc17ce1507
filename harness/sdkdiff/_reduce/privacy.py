"""Finding what is left of the user's values in a case.

Every number is taken for the user's, whatever role it plays, unless it is commonplace or is the model's geometry: the
shapes, pads and axes that the vendor needs to see, and that the shapes of the tensors show anyway.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import all_nodes
from sdkdiff._graph.weights import to_array
from sdkdiff._reduce import made_up
from sdkdiff._reduce.operands import structural_tensors
from sdkdiff._worker.values import owner

# By type of attribute: its field, and the type of its items.
_LISTED = {
    AttributeProto.FLOAT: ("f", np.float32),
    AttributeProto.FLOATS: ("floats", np.float32),
    AttributeProto.INT: ("i", np.int64),
    AttributeProto.INTS: ("ints", np.int64),
    AttributeProto.STRING: ("s", object),
    AttributeProto.STRINGS: ("strings", object),
}
_LONGEST_GEOMETRY = 32
"""Pads have two numbers for each axis; the sizes of a Split may be a few more."""
_LARGEST_COMMON_INTEGER = 1 << 16
"""Sizes, indices and zero points are below it. A larger number that is not round could identify something."""
_LARGEST_DENOMINATOR = 256
"""Ratios of sizes have a small one. About one arbitrary float32 in 500 is such a fraction by chance."""
_REARRANGERS = frozenset({"Cast", "Concat", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})
_FLOATS_AS_GEOMETRY = frozenset({"Resize", "Upsample"})
_ATTRIBUTES_THAT_CHOOSE = frozenset({"activations", "aggregate_function", "kernel_type", "norm", "post_transform"})
"""Their text is one of a few words that ONNX defines."""


@dataclass(frozen=True)
class Embedded:
    """A value that a model holds outside the initializers of its main graph."""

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
    yield from (_tensor(name, tensor) for tensor in item.tensors)
    if item.HasField("t"):
        yield _tensor(name, item.t)
    yield from (_sparse(name, tensor) for tensor in item.sparse_tensors)
    if item.HasField("sparse_tensor"):
        yield _sparse(name, item.sparse_tensor)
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
    return Embedded(name, to_array(tensor), lambda new: tensor.CopyFrom(numpy_helper.from_array(new, tensor.name)))


def _sparse(name: str, tensor: onnx.SparseTensorProto) -> Embedded:
    values = _tensor(name, tensor.values)

    def put(new: Array) -> None:
        values.put(new)
        # Which weights were pruned is the user's too.
        tensor.indices.CopyFrom(numpy_helper.from_array(np.arange(new.size, dtype=np.int64)))

    return Embedded(name, values.values, put)


def private_values(case: Case, real: Collection[str]) -> list[str]:
    """The tensors, and the nodes with values in their attributes, that still hold something of the user's."""
    found = [name for name in data_tensors(case) if name in real and not all(map(is_commonplace, held(case, name)))]
    found += [item.name for item in private_embedded(case.model.proto)]
    for name, encoding in case.encodings.items():
        if not (is_commonplace(np.array(encoding.scales)) and is_commonplace(np.array(encoding.zero_points))):
            found.append(f"the encoding of {name}")
    return list(dict.fromkeys(found))


def private_embedded(proto: onnx.ModelProto) -> list[Embedded]:
    geometry = _Geometry(proto)
    return [item for item in embedded_values(proto) if not _is_public(item, geometry)]


def data_tensors(case: Case) -> list[str]:
    """The inputs, and the initializers that are not geometry."""
    geometry, weights = _Geometry(case.model.proto), case.model.index.initializers
    public = {name for name in geometry.candidates & weights.keys() if geometry.holds(name, held(case, name)[0])}
    return [*case.model.input_names, *(name for name in weights if name not in public)]


def held(case: Case, name: str) -> list[Array]:
    if name in case.model.index.initializers:
        return [to_array(case.model.index.initializers[name])]
    samples = (*case.inputs, *case.calibration, *(case.flattened.inputs if case.sequences else ()))
    return [array for sample in samples for key, array in sample.items() if owner(key) == name]


def is_commonplace(array: Array) -> bool:
    """Whether it holds just one value that many models have, such as a bound of 6, and so says nothing of its owner."""
    if not array.size or array.dtype.kind not in "iu":
        return made_up.is_plain(array)
    size = abs(int(array.flat[0]))
    # Powers of two and their neighbours are the limits of types.
    is_round = min(size.bit_count(), (size + 1).bit_count()) == 1 or len(str(size).rstrip("0")) <= 2
    return made_up.is_plain(array) and (size <= _LARGEST_COMMON_INTEGER or is_round)


def _is_public(item: Embedded, geometry: "_Geometry") -> bool:
    values, node = item.values, item.node
    if is_commonplace(values):
        return True
    if not item.attribute or (node is not None and node.op_type == "Constant"):
        return geometry.holds(item.name, values)
    if values.dtype.kind == "f":
        is_ratio = values.size == 1 or (node is not None and node.op_type in _FLOATS_AS_GEOMETRY)
        return (is_ratio and _are_simple_fractions(values)) or _is_default(item)
    if node is not None and node.domain == "ai.onnx.ml":
        return item.attribute in _ATTRIBUTES_THAT_CHOOSE
    if values.dtype.kind == "i":
        return values.size <= _LONGEST_GEOMETRY and all(map(is_commonplace, values)) and "pool_" not in item.attribute
    # One word is a mode or the like. The audit of a bundle refuses any that ONNX does not define.
    return (values.size == 1 and item.attribute != "stopwords") or item.attribute in _ATTRIBUTES_THAT_CHOOSE


def _is_default(item: Embedded) -> bool:
    if item.node is None or not onnx.defs.has(item.node.op_type):
        return False
    declared = onnx.defs.get_schema(item.node.op_type).attributes.get(item.attribute)
    return declared is not None and item.values.tolist() == [declared.default_value.f]


def _are_simple_fractions(values: Array) -> bool:
    return bool(np.isfinite(values).all()) and all(
        values.dtype.type(Fraction(float(value)).limit_denominator(_LARGEST_DENOMINATOR)) == value
        or made_up.is_plain(np.array(value))
        for value in values.flat
    )


class _Geometry:
    """The constants that are read as a shape, pads or axes, as they are or merely rearranged.

    A weight that only goes into computing one, through an ArgMin say, is still a weight.
    """

    def __init__(self, proto: onnx.ModelProto) -> None:
        bodies = [
            onnx.GraphProto(node=item.node, output=[onnx.ValueInfoProto(name=name) for name in item.output])
            for item in proto.functions
        ]
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._used: set[str] = set()
        self.candidates: set[str] = set()
        data: set[str] = set()
        for graph in (proto.graph, *bodies):
            structural = structural_tensors(graph)
            self.candidates |= structural
            self._used.update(value.name for value in graph.output)
            for node in all_nodes(graph):
                self._used.update(node.input)
                data.update(set(node.input) - structural)
                for name in node.input:
                    self._readers[name].append(node)
        self.candidates -= data  # A function may use the same name for something else.

    def holds(self, name: str, values: Array) -> bool:
        if name not in self.candidates or values.size > _LONGEST_GEOMETRY or not self._is_read_as_it_is(name):
            return False
        if values.dtype.kind == "f":
            scales = all(node.op_type in _FLOATS_AS_GEOMETRY | _REARRANGERS for node in self._readers[name])
            return scales and _are_simple_fractions(values)
        return values.dtype.kind in "iu"

    def _is_read_as_it_is(self, name: str) -> bool:
        for node in self._readers[name]:
            results = self.candidates.intersection(node.output)
            if not results and self._used.isdisjoint(node.output):
                return False
            if results and not (node.op_type in _REARRANGERS and all(map(self._is_read_as_it_is, results))):
                return False
        return True
