"""The inputs that scale a model's random noise, as a voice's do. With them at zero, it has one right answer."""

from collections.abc import Iterator

import onnx

from sdkdiff._cases.signature import input_ports
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import Model
from sdkdiff._graph.weights import to_array


def noise_scales(model: Model) -> list[tuple[str, int]]:
    """Each as an input's name and a flat position in it. Only single numbers count, so data is never zeroed."""
    index, ports = model.index, input_ports(model)
    single = {port.name for port in ports if port.shape is not None and set(port.shape) <= {1}}
    lists = {port.name for port in ports if port.shape is not None and len(port.shape) == 1}
    found = []
    for factor in _factors_of_noise(index) if len(ports) > 1 else ():
        node = index.nodes[index.producer[factor]] if factor in index.producer else None
        if factor in single:
            found.append((factor, 0))
        elif node and node.op_type == "Gather" and node.input[0] in lists:
            found.extend((node.input[0], position) for position in _single_index(index, node.input[1]))
    return sorted(set(found))


def _factors_of_noise(index: GraphIndex) -> Iterator[str]:
    noise = {name for node in index.nodes if node.op_type.startswith("Random") for name in node.output}
    for node in index.nodes if noise else ():
        if node.op_type == "Mul" and not noise.isdisjoint(node.input):
            yield from (name for name in node.input if name not in noise)
            noise.update(node.output)


def _single_index(index: GraphIndex, name: str) -> list[int]:
    tensor = index.initializers.get(name)
    if name in index.producer and (node := index.nodes[index.producer[name]]).op_type == "Constant":
        tensor = next(
            (attribute.t for attribute in node.attribute if attribute.type == onnx.AttributeProto.TENSOR), None
        )
    positions = [] if tensor is None else to_array(tensor).ravel().tolist()
    return positions if len(positions) == 1 else []
