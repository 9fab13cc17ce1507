"""From a finished draft to a case: which tensors are outputs, and how much of their shapes is declared."""

from collections.abc import Sequence

import onnx
from onnx import helper

from sdkdiff._cases.case import Case
from sdkdiff._fuzz.draft import SAMPLES, Draft
from sdkdiff._fuzz.tensor import Tensor
from sdkdiff._graph.edit import make_model, remove_unused
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import Model


def assemble(d: Draft, last: Tensor, name: str) -> Case:
    outputs = _outputs(d, last)
    model = make_model(d.opset, "fuzz", node=d.nodes, initializer=d.initializers)
    remove_unused(model.graph, keep=[tensor.name for tensor in outputs])
    read = GraphIndex(model.graph).consumers
    inputs = [(tensor, samples) for tensor, samples in d.inputs if tensor.name in read]
    # Squeeze without axes has no rank unless every size is known.
    symbolic = d.chance(0.3) and not any(map(_squeezes_all, d.nodes))
    declared = not symbolic and d.chance(0.7)
    model.graph.input.extend(_declare(x, _symbolic_shape(d, x) if symbolic else x.shape) for x, _ in inputs)
    model.graph.output.extend(_declare(y, y.shape if declared and not y.final else [None] * y.rank) for y in outputs)
    samples = tuple({x.name: stacked[number, ...] for x, stacked in inputs} for number in range(SAMPLES))
    return Case(name, Model.from_proto(model), samples)


def _outputs(d: Draft, last: Tensor) -> list[Tensor]:
    producer = {name: node for node in d.nodes for name in node.output}
    node = producer.get(last.name)
    if node and node.op_type == "DequantizeLinear" and d.chance(0.4):
        last = d.made[node.input[0]]
    # An inner tensor that is also an output must survive any fusion.
    inner = [d.dice.choice(d.trail)] if d.chance(0.1) else []
    return list({x.name: x for x in (last, *d.side_outputs, *inner) if x.name in producer}.values())


def _squeezes_all(node: onnx.NodeProto) -> bool:
    return node.op_type == "Squeeze" and len(node.input) == 1 and not node.attribute


def _symbolic_shape(d: Draft, x: Tensor) -> list[int | str]:
    """Mostly the first axis, as a batch is. Axes of one size share a name, so that it never stands for two sizes."""
    return [f"n{size}" if d.chance(0.2 if axis else 0.8) else size for axis, size in enumerate(x.shape)]


def _declare(x: Tensor, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)
