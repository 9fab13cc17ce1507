"""The pass that shrinks kernels, and drops the attributes and optional operands that the fault does not need."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array
from sdkdiff._graph.edit import attribute, attribute_message, keep_only
from sdkdiff._graph.qdq_groups import QUANTISERS
from sdkdiff._graph.weights import to_array
from sdkdiff._reduce.axes import CONVOLUTIONS, POOLS
from sdkdiff._reduce.draft import Draft
from sdkdiff._reduce.search import Search
from sdkdiff._reduce.sizes import cropped

_Edit = Callable[[Draft, onnx.NodeProto], None]
_NEUTRAL_ITEMS = {"dilations": 1, "output_padding": 0, "pads": 0, "strides": 1}
_MOST_NODES = 16


def simplify_operators(search: Search) -> None:
    if len(search.best.model.index.nodes) > _MOST_NODES:
        return
    for output in [node.output[0] for node in search.best.model.index.nodes]:
        for kind in (_kernel_edits, _attribute_edits, _operand_edits):
            while _apply_one(search, output, kind):
                pass


def _apply_one(search: Search, output: str, kind: Callable[[Case, onnx.NodeProto], Iterator[_Edit]]) -> bool:
    case = search.best
    position = case.model.index.producer.get(output)
    if position is None:
        return False
    for edit in kind(case, case.model.index.nodes[position]):
        draft = Draft(case)
        edit(draft, draft.graph.node[position])
        if search.attempt(draft.finish()):
            return True
    return False


def _kernel_edits(case: Case, node: onnx.NodeProto) -> Iterator[_Edit]:
    weights = _stored_weights(case, node)
    if weights:
        kernel = list(case.model.index.initializers[weights].dims[2:])
    else:
        kernel = attribute(node, "kernel_shape", []) if node.op_type in POOLS else []
    widths = [width for width in (1, 2, 3, max(kernel, default=0) - 2) if width > 0]
    square = [[min(size, width) for size in kernel] for width in widths]
    flat = [[1 if axis == flattened else size for axis, size in enumerate(kernel)] for flattened in range(len(kernel))]
    for smaller in (*square, *flat):
        if smaller != kernel:
            yield functools.partial(_set_kernel, weights=weights, old=kernel, new=smaller)


def _stored_weights(case: Case, node: onnx.NodeProto) -> str:
    """The initializer that holds a convolution's weights, perhaps behind quantisers or a Cast."""
    index = case.model.index
    name = node.input[CONVOLUTIONS[node.op_type]] if node.op_type in CONVOLUTIONS else ""
    while name in index.producer and index.nodes[index.producer[name]].op_type in (*QUANTISERS, "Cast", "Identity"):
        name = index.nodes[index.producer[name]].input[0]
    return name if name in index.initializers else ""


def _set_kernel(draft: Draft, node: onnx.NodeProto, weights: str, old: list[int], new: list[int]) -> None:
    """The padding shrinks with the kernel, so that the output keeps its size where it can."""
    if weights:
        draft.edit(weights, functools.partial(cropped, sizes=dict(enumerate(new, 2))))
    if declared := attribute_message(node, "kernel_shape"):
        declared.ints[:] = new
    if pads := attribute_message(node, "pads"):
        for axis, dilation in enumerate(attribute(node, "dilations", [1] * len(new))):
            for _ in range((old[axis] - new[axis]) * dilation):
                side = max((axis, axis + len(new)), key=lambda at: pads.ints[at])
                pads.ints[side] = max(pads.ints[side] - 1, 0)


def _attribute_edits(case: Case, node: onnx.NodeProto) -> Iterator[_Edit]:
    schema = _schema(case, node)
    for item in node.attribute:
        declared = schema.attributes.get(item.name) if schema else None
        if item.name in _NEUTRAL_ITEMS and node.op_type != "Pad":
            if set(item.ints) != {_NEUTRAL_ITEMS[item.name]}:
                yield functools.partial(_neutralise, name=item.name)
        elif declared and item.name not in ("axis", "group") and _overrides(item, declared.default_value):
            yield functools.partial(_remove_attribute, name=item.name)


def _overrides(item: onnx.AttributeProto, default: onnx.AttributeProto) -> bool:
    return bool(default.type and onnx.helper.get_attribute_value(item) != onnx.helper.get_attribute_value(default))


def _neutralise(draft: Draft, node: onnx.NodeProto, name: str) -> None:
    if item := attribute_message(node, name):
        item.ints[:] = [_NEUTRAL_ITEMS[name]] * len(item.ints)


def _remove_attribute(draft: Draft, node: onnx.NodeProto, name: str) -> None:
    keep_only(node.attribute, lambda item: item.name != name)


def _operand_edits(case: Case, node: onnx.NodeProto) -> Iterator[_Edit]:
    schema, initializers = _schema(case, node), case.model.index.initializers
    if node.op_type == "Pad" and len(node.input) > 1 and node.input[1] in initializers:
        pads = to_array(initializers[node.input[1]])
        for smaller in (np.sign(pads), *(np.where(np.arange(pads.size) == at, 0, pads) for at in range(pads.size))):
            if not np.array_equal(smaller, pads):
                yield functools.partial(_set_operand, name=node.input[1], value=smaller)
    # A quantiser's zero point also gives its type.
    last = schema.inputs[len(node.input) - 1] if schema and 0 < len(node.input) <= len(schema.inputs) else None
    if last and last.option == onnx.defs.OpSchema.FormalParameterOption.Optional and node.op_type not in QUANTISERS:
        yield _drop_last_operand


def _set_operand(draft: Draft, node: onnx.NodeProto, name: str, value: Array) -> None:
    draft.set_constant(name, value)


def _drop_last_operand(draft: Draft, node: onnx.NodeProto) -> None:
    del node.input[-1]
    while node.input and not node.input[-1]:
        del node.input[-1]


def _schema(case: Case, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(node.op_type, case.onnx.opset, node.domain)
    except onnx.defs.SchemaError:
        return None
