"""What the user's own models are made of, for `--like`."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from sdkdiff._fuzz.operators import OPERATORS
from sdkdiff._fuzz.tensor import Shape
from sdkdiff._graph.edit import attribute, is_standard
from sdkdiff._graph.model import Model

_WIDEST_AXIS = 1024
_COVERED_BY_IDIOMS = {"Shape": "computed reshape", "DequantizeLinear": "QuantizeLinear"}


@dataclass(frozen=True)
class Likeness:
    operators: Counter[str] = field(default_factory=Counter)
    followers: Mapping[str, Counter[str]] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[Shape]] = field(default_factory=dict)
    """By operator, the shapes of its first input, with 0 for an axis of unknown size."""
    sizes: Sequence[int] = ()
    habits: Mapping[tuple[str, str], Sequence[Hashable]] = field(default_factory=dict)
    opsets: Sequence[int] = ()
    quantised: bool = False
    unknown: Sequence[str] = ()
    """Their operators that the table lacks."""


def likeness_of(models: Iterable[Model]) -> Likeness:
    """Takes operator types, attributes and sizes, and never a weight or a name."""
    counts: Counter[str] = Counter()
    followers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    shapes: defaultdict[str, list[Shape]] = defaultdict(list)
    habits: defaultdict[tuple[str, str], list[Hashable]] = defaultdict(list)
    sizes: set[int] = set()
    opsets: set[int] = set()
    for model in models:
        index, known_shapes = model.index, _shapes(model)
        opsets.add(model.opset)
        sizes.update(size for shape in known_shapes.values() for size in shape)
        for node in (index.nodes[position] for position in index.live_nodes):
            name = _row_name(node)
            counts[name] += 1
            readers = [index.nodes[at] for output in node.output for at in index.consumers.get(output, ())]
            followers[name].update(row for row in map(_row_name, readers) if row in OPERATORS)
            if node.input and node.input[0] in known_shapes:
                shapes[name].append(known_shapes[node.input[0]])
            for item in node.attribute:
                habits[name, item.name].extend(_plain_values(node, item))
    return Likeness(
        operators=Counter({name: count for name, count in counts.items() if name in OPERATORS}),
        followers=dict(followers),
        shapes=dict(shapes),
        sizes=sorted(size for size in sizes if 1 < size <= _WIDEST_AXIS),
        habits=dict(habits),
        opsets=sorted(opsets),
        quantised="QuantizeLinear" in counts,
        unknown=sorted(name for name in counts if name not in OPERATORS),
    )


def _row_name(node: onnx.NodeProto) -> str:
    if not is_standard(node):
        return f"{node.domain}.{node.op_type}"
    return _COVERED_BY_IDIOMS.get(node.op_type, node.op_type)


def _shapes(model: Model) -> dict[str, Shape]:
    graph = onnx.shape_inference.infer_shapes(model.proto, data_prop=True).graph
    shapes = {
        value.name: tuple(max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim)
        for value in (*graph.input, *graph.value_info, *graph.output)
        if value.type.tensor_type.HasField("shape")
    }
    return {**shapes, **{tensor.name: tuple(tensor.dims) for tensor in graph.initializer}}


def _plain_values(node: onnx.NodeProto, item: onnx.AttributeProto) -> list[Hashable]:
    value = attribute(node, item.name)
    if isinstance(value, int | float):
        return [round(value, 6)]
    return [value] if isinstance(value, str) else list(item.ints)
