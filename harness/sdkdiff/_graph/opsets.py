"""Lowering a model's opset without touching its nodes, where the older operators mean the same."""

import functools
import re

import onnx
from onnx import defs, helper

from sdkdiff._graph.edit import STANDARD_DOMAINS, all_nodes
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS
from sdkdiff._graph.shapes import INFERENCE_ERRORS, strictly_inferred

_LOWEST = 13  # Below this, Softmax and others change their meaning and keep their signature.
_NEW_MEANING = frozenset({("Attention", 24), ("HammingWindow", 29), ("RoiAlign", 16)})
"""Versions that changed what an operator computes by default, which no signature shows."""
_FLOORED_FLOAT_MOD = 28


def with_lowest_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Edits and returns `proto`. Its IR version becomes the oldest that has that opset."""
    for entry in (entry for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS):
        written = entry.version
        nodes = [node for node in all_nodes(proto.graph) if node.domain in STANDARD_DOMAINS]
        lowest = max((_oldest_alike(node, written) for node in nodes), default=written)
        if any(_is_floored_float_mod(node, proto.graph) for node in nodes):
            lowest = min(written, max(lowest, _FLOORED_FLOAT_MOD))
        for version in range(lowest, written + 1):
            entry.version = version
            if version == written or _types_and_shapes_hold(proto):
                break
    oldest = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(oldest, FIRST_IR_WITH_FREE_INITIALIZERS)
    return proto


def _is_floored_float_mod(node: onnx.NodeProto, graph: onnx.GraphProto) -> bool:
    """Older opsets forbid this in words alone."""
    if node.op_type != "Mod" or any(attribute.name == "fmod" and attribute.i for attribute in node.attribute):
        return False
    types = [value.type.tensor_type.elem_type for value in graph.output if value.name == node.output[0]]
    return any("INT" not in onnx.TensorProto.DataType.Name(element) for element in types)


@functools.cache
def _schema(operator: str, version: int) -> defs.OpSchema | None:
    try:
        schema = defs.get_schema(operator, version)
    except defs.SchemaError:
        return None
    return None if schema.deprecated else schema


def _oldest_alike(node: onnx.NodeProto, version: int) -> int:
    current = _schema(node.op_type, version)
    while current is not None and version > _LOWEST:
        older = _schema(node.op_type, version - 1)
        if older is None or (
            older.since_version != current.since_version and not _means_the_same(node, older, current)
        ):
            break
        version, current = version - 1, older
    return version


def _means_the_same(node: onnx.NodeProto, older: defs.OpSchema, newer: defs.OpSchema) -> bool:
    """True if the newer operator only added things, and the node uses none of them."""
    old, new = older.attributes, newer.attributes
    if len(node.input) > older.max_input or len(node.output) > older.max_output or old.keys() - new.keys():
        return False
    if (node.op_type, newer.since_version) in _NEW_MEANING:
        return False
    if any(attribute.default_value != new[name].default_value for name, attribute in old.items()):
        return False
    for used in node.attribute:
        if used.name not in old:
            return False
        if used.s and not _mentions(old[used.name].description + (older.doc or ""), used.s.decode(errors="replace")):
            return False
    return True


def _mentions(text: str, word: str) -> bool:
    return re.search(rf"\b{re.escape(word)}\b", text) is not None


def _types_and_shapes_hold(proto: onnx.ModelProto) -> bool:
    try:
        strictly_inferred(proto, through_values=False)
    except INFERENCE_ERRORS:
        return False
    return True
