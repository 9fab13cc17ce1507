"""Replacing nodes that compute constants by their results."""

from collections.abc import Callable, Collection

from onnx import numpy_helper

from sdkdiff._core.outcome import Array
from sdkdiff._graph.cut import Region, cut
from sdkdiff._graph.model import Model


def folded(model: Model, nodes: Collection[int], value_of: Callable[[str], Array]) -> Model:
    """The model without `nodes`. What is still read of their outputs is stored as initializers."""
    index = model.index
    kept = tuple(position for position in range(len(index.nodes)) if position not in nodes)
    read = {name for position in kept for name in index.reads[position]}.union(model.output_names)
    results = [name for position in sorted(nodes) for name in index.nodes[position].output if name in read]
    declarations = {value.name: value for value in (*index.inputs, *index.graph.output)}
    proto = cut(model, Region(kept, tuple(model.input_names), tuple(model.output_names)), declarations).copy()
    proto.graph.initializer.extend(numpy_helper.from_array(value_of(name), name) for name in results)
    return Model.from_proto(proto)
