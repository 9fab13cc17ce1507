"""Whether a model gives other outputs each time that it runs."""

import onnx

from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.weights import to_array


def draws_random_numbers(index: GraphIndex) -> bool:
    def is_training(node: onnx.NodeProto) -> bool:
        mode = index.initializers.get(node.input[2]) if len(node.input) > 2 else None
        return mode is not None and bool(to_array(mode).any())

    return any(
        node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        or (node.op_type == "Dropout" and is_training(node))
        for node in index.nodes
    )
