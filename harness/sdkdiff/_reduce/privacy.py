"""Finding what is left of the user's values in a case."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array
from sdkdiff._reduce import made_up
from sdkdiff._reduce.operands import all_graphs, all_nodes, structural_tensors

_MOST_LISTED_FLOATS = 8


def private_values(case: Case, real: Collection[str]) -> list[str]:
    """The tensors, and the nodes with values in their attributes, that still hold something of the user's."""
    graph = case.model.proto.graph
    found = [name for name in data_tensors(case) if name in real and not all(map(made_up.is_plain, held(case, name)))]
    structural = structural_tensors(graph)
    for inner in all_graphs(graph):
        found += [sparse.values.name for sparse in inner.sparse_initializer]
        hidden = [tensor for tensor in inner.initializer if inner is not graph and tensor.name not in structural]
        found += [tensor.name for tensor in hidden if not made_up.is_plain(numpy_helper.to_array(tensor))]
    functions = [node for function in case.model.proto.functions for node in function.node]
    for node in (*all_nodes(graph), *functions):
        if node.output[0] not in structural and any(_holds_values(node, item) for item in node.attribute):
            found.append(node.output[0])
    for name, encoding in case.encodings.items():
        if not made_up.is_plain(np.array(encoding.scales)):
            found.append(f"the encoding of {name}")
    return found


def _holds_values(node: onnx.NodeProto, item: onnx.AttributeProto) -> bool:
    if item.HasField("t"):
        return not made_up.is_plain(numpy_helper.to_array(item.t))
    if item.tensors or item.HasField("sparse_tensor") or item.sparse_tensors:
        return True
    if node.op_type == "Constant" or node.domain == "ai.onnx.ml":
        numbers = [*item.floats, *[item.f] * item.HasField("f")]
        text = item.strings or (node.op_type == "Constant" and item.s)
        return bool(text) or len(set(item.ints)) > 1 or not made_up.is_plain(np.array(numbers, np.float32))
    return len(item.floats) > _MOST_LISTED_FLOATS or (bool(item.strings) and item.name != "activations")


def data_tensors(case: Case) -> list[str]:
    structural = structural_tensors(case.model.proto.graph)
    return [name for name in (*case.model.input_names, *case.model.index.initializers) if name not in structural]


def held(case: Case, name: str) -> list[Array]:
    if name in case.model.index.initializers:
        return [numpy_helper.to_array(case.model.index.initializers[name])]
    return [sample[name] for sample in (*case.inputs, *case.calibration)]
