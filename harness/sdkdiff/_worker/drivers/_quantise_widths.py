"""How wide each tensor and node is once a case's encodings have had their say. A graph is an `onnx.GraphProto`."""

from typing import Any, Dict, List, Mapping

FLOAT = 32
"""The width that stands for a tensor left in float, so that it counts as the widest."""
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

_KEEP_THEIR_GRID = ("Flatten", "Identity", "MaxPool", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_PRECISIONS = {(16, 16): "int16", (8, 16): "w8a16", (4, 16): "w4a16", (4, 8): "w4a8"}
"""By the widths of weights and of activations. Any other pair counts as int8."""

Encodings = Mapping[str, Mapping[str, Any]]


def width_of(encoding: Mapping[str, Any]) -> int:
    """Of the narrowest ONNX type that holds its codes."""
    return FLOAT if encoding["is_float"] else next(bits for bits in (4, 8, 16, FLOAT) if encoding["bits"] <= bits)


def activation_widths(graph: Any, encodings: Encodings) -> Dict[str, int]:
    """Those that the encodings list, and those that they imply.

    AIMET lists nothing inside a fused group such as Conv and Relu, or after an operator that only moves values. Left to
    the default width, such a tensor would round a 16-bit or float model to 8 bits.
    """
    weights = {tensor.name for tensor in graph.initializer}
    listed = {name: max(width_of(encoding), 8) for name, encoding in encodings.items() if name not in weights}
    upstream = _spread(listed, [(node.input, node.output) for node in graph.node])
    downstream = _spread(listed, [(node.output, node.input) for node in reversed(graph.node)])
    widths = dict(listed)
    for node in graph.node:
        for name in node.output:
            if node.op_type in _KEEP_THEIR_GRID and node.input[0] in widths:
                widths.setdefault(name, widths[node.input[0]])
            elif name in upstream and upstream[name] == downstream.get(name) != 8:
                widths.setdefault(name, upstream[name])
    return widths


def _spread(listed: Dict[str, int], steps: List[Any]) -> Dict[str, int]:
    """For each tensor, the narrowest of the nearest listed ones in one direction."""
    found = dict(listed)
    for sources, targets in steps:
        known = [found[name] for name in sources if name in found]
        for name in targets if known else ():
            found[name] = listed.get(name) or min(found.get(name, FLOAT), *known)
    return found


def node_precisions(graph: Any, widths: Mapping[str, int], weight_bits: int, bits: int) -> Dict[str, str]:
    """By node name. `widths` has the weights and activations that differ from `weight_bits` and `bits`."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = {value.name for value in graph.input} - constants
    layers = [node for node in graph.node if node.op_type in LAYERS and node.input[1] in constants]
    of_layers = {node.name: widths.get(node.input[1], weight_bits) for node in layers}
    # A node with no weights of its own goes with the rest, so that a uniform model has one precision.
    others = min([*of_layers.values(), FLOAT if of_layers else weight_bits])
    found = {}
    for node in graph.node:
        rounded = [*node.output[:1], *inputs.intersection(node.input)]
        pair = (of_layers.get(node.name, others), min(widths.get(name, bits) for name in rounded))
        found[node.name] = _PRECISIONS.get((min(pair[0], 16), min(pair[1], 16)), "int8")
    return found
