"""Normalisations and other composite operators, written out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from sdkdiff._graph.edit import attribute, is_standard, operand
from sdkdiff._graph.weights import to_array
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import reduced, unsqueezed


@rewrite("expand-normalisation", "LayerNormalization", "InstanceNormalization")
def expand_normalisation(site: Site) -> str:
    """LayerNormalization and InstanceNormalization become ReduceMean and arithmetic."""
    node, x = site.node, site.node.input[0]
    rank, is_layer = len(site.shape(x)), node.op_type == "LayerNormalization"
    require(site.dtype(x) != np.float16)  # The operator squares in float32, where float16 would overflow.
    axes = list(range(attribute(node, "axis", -1) % rank if is_layer else 2, rank))
    centred = site.add("Sub", x, reduced(site, "ReduceMean", x, axes))
    variance = reduced(site, "ReduceMean", site.add("Mul", centred, centred), axes)
    spread = site.add("Sqrt", site.add("Add", variance, site.typed(attribute(node, "epsilon", 1e-5))))
    result = site.add("Div", centred, spread)
    for operator, name in (("Mul", node.input[1]), ("Add", operand(node, 2))):
        if name and not is_layer:
            name = unsqueezed(site, name, range(1, len(axes) + 1))
        result = site.add(operator, result, name) if name else result
    return result


@rewrite("expand-lrn", "LRN")
def expand_lrn(site: Site) -> str:
    """LRN becomes arithmetic, with a 1x1 Conv for the sum over neighbouring channels."""
    node, x, size = site.node, site.node.input[0], attribute(site.node, "size")
    shape = site.shape(x)
    channels = np.arange(known(shape[1]))
    offsets = channels - channels[:, None]
    band = (offsets >= -((size - 1) // 2)) & (offsets <= size // 2)
    weights = band.reshape(*band.shape, *[1] * len(shape[2:])) * attribute(node, "alpha", 1e-4) / size
    bias = np.full(len(channels), attribute(node, "bias", 1.0))
    base = site.add(
        "Conv", site.add("Mul", x, x), site.typed(weights), site.typed(bias), kernel_shape=weights.shape[2:]
    )
    return site.add("Div", x, site.add("Pow", base, site.typed(attribute(node, "beta", 0.75))))


@rewrite("expand-softmax", "Softmax", "LogSoftmax")
def expand_softmax(site: Site) -> str:
    """Softmax and LogSoftmax become Exp, reductions and arithmetic."""
    x = site.node.input[0]
    rank, is_modern = len(site.shape(x)), site.graph.opset >= 13
    first = attribute(site.node, "axis", -1 if is_modern else 1) % rank
    axes = [first] if is_modern else list(range(first, rank))
    shifted = site.add("Sub", x, reduced(site, "ReduceMax", x, axes))
    powers = site.add("Exp", shifted)
    total = reduced(site, "ReduceSum", powers, axes)
    if site.node.op_type == "Softmax":
        return site.add("Div", powers, total)
    return site.add("Sub", shifted, site.add("Log", total))


@rewrite("inline-function", price=Price.ARITHMETIC)
def inline_function(site: Site) -> list[str]:
    """A function of the model's own, or an operator that ONNX defines by one, becomes its body."""
    node, proto = site.node, site.graph.case.onnx.proto
    local = any((item.domain, item.name) == (node.domain, node.op_type) for item in proto.functions)
    require(local or (is_standard(node) and node.op_type != "Constant" and _has_body(node.op_type, site.graph.opset)))

    def declared(name: str) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(site.dtype(name))
        return helper.make_tensor_value_info(name, element, site.graph.shape(name))

    inputs, outputs = (list(dict.fromkeys(filter(None, names))) for names in (node.input, node.output))
    graph = helper.make_graph([node], "call", list(map(declared, inputs)), list(map(declared, outputs)))
    alone = helper.make_model(graph, opset_imports=proto.opset_import, functions=proto.functions)
    called = [(node.domain, node.op_type)]
    try:
        body = onnx.inliner.inline_selected_functions(alone, called, inline_schema_functions=not local).graph.node
    except RuntimeError:
        body = None
    require(all((inner.domain, inner.op_type) not in called for inner in known(body)))
    return _copied_in(site, known(body), outputs, {})


@rewrite("inline-branches", "If", price=Price.ARITHMETIC)
def inline_branches(site: Site) -> list[str]:
    """If becomes the branch that a constant condition takes, or else both branches and a Where."""
    condition, branches = site.node.input[0], [attribute(site.node, name) for name in ("else_branch", "then_branch")]

    def copied(branch: onnx.GraphProto) -> list[str]:
        stored = {tensor.name: site.store(to_array(tensor)) for tensor in branch.initializer}
        return _copied_in(site, branch.node, [value.name for value in branch.output], stored)

    if condition in site.graph.index.constants:
        return copied(branches[bool(site.constant(condition).item())])
    # Inference gives a size only where both branches agree on it.
    require(all(len(site.fixed_shape(name)) >= len(site.shape(condition)) for name in site.node.output))
    return [site.add("Where", condition, yes, no) for no, yes in zip(*map(copied, branches), strict=True)]


def _copied_in(site: Site, body: Iterable[onnx.NodeProto], outputs: list[str], names: dict[str, str]) -> list[str]:
    """Adds the nodes under new names, and returns those of `outputs`."""
    for inner in body:
        require(not any(item.HasField("g") for item in inner.attribute))  # Its captures would need renaming too.
        name, reads = site.new_name(inner.op_type), [names.get(old, old) for old in inner.input]
        names.update({old: f"{name}_output{at or ''}" for at, old in enumerate(inner.output) if old})
        writes = [names.get(old, "") for old in inner.output]
        site.append(inner.op_type, reads, writes, name, domain=inner.domain or None).attribute.extend(inner.attribute)
    return [names.get(name, name) for name in outputs]


def _has_body(operator: str, opset: int) -> bool:
    if not onnx.defs.has(operator, opset):
        return False
    schema: Any = onnx.defs.get_schema(operator, opset)  # Its stubs lack these two.
    versions = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    return any(version <= opset for version in versions)
