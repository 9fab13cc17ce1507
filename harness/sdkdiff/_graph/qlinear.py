"""Rewriting quantised operators as DequantizeLinear, the float operator, and QuantizeLinear.

That is how ONNX defines them. onnxruntime's integer kernels saturate on some CPUs, and hide their rounding.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import onnx

from sdkdiff._graph.builder import NodeBuilder
from sdkdiff._graph.edit import STANDARD_DOMAINS, attribute, operand, replace_all
from sdkdiff._graph.index import GraphIndex, node_label
from sdkdiff._graph.model import Model

_CONTRIB = "com.microsoft"
_BINARY = ("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul")
_UNARY = ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool")
_EXPANDED = frozenset({*_BINARY, *_UNARY, "QLinearConcat", "QGemm", "MatMulInteger"})


def expanded(model: Model) -> Model:
    """The model itself if it has no such operator. The float node keeps the label of the one it replaces."""
    if not any(map(_can_expand, model.index.nodes)):
        return model
    proto = model.copy()
    expansions = (_Expansion(node, model.index).nodes if _can_expand(node) else [node] for node in proto.graph.node)
    replace_all(proto.graph.node, itertools.chain.from_iterable(expansions))
    if all(entry.domain != _CONTRIB for entry in proto.opset_import):
        proto.opset_import.add(domain=_CONTRIB, version=1)
    return Model.from_proto(proto)


def _can_expand(node: onnx.NodeProto) -> bool:
    return (
        node.op_type in _EXPANDED
        and node.domain in (*STANDARD_DOMAINS, _CONTRIB)
        and not attribute(node, "channels_last")
        # Without an output zero point, only the operator itself knows its output's type.
        and (node.op_type not in (*_BINARY, *_UNARY) or bool(operand(node, 7 if node.op_type in _BINARY else 4)))
    )


class _Expansion(NodeBuilder):
    def __init__(self, node: onnx.NodeProto, index: GraphIndex) -> None:
        super().__init__(f"{node.output[0]}#", first=0)
        self._node = node
        names = [operand(node, slot) for slot in range(max(len(node.input), 9))]
        if node.op_type == "MatMulInteger":
            self._integer_product(names, index)
        elif node.op_type == "QLinearConcat":
            parts = [self._dequantised(names[at : at + 3]) for at in range(2, len(node.input), 3)]
            self._main("Concat", parts, names[:2])
        elif node.op_type in _UNARY:
            self._main(node.op_type.removeprefix("QLinear"), [self._dequantised(names[:3])], names[3:5])
        elif node.op_type == "QGemm":
            self._gemm(names)
        else:
            axis = 0 if node.op_type == "QLinearConv" else -1
            operands = [self._dequantised(names[:3], axis=-2), self._dequantised(names[3:6], axis=axis)]
            bias = [self._bias(names[8], names[1], names[4])] if names[8] else []
            self._main(node.op_type.removeprefix("QLinear"), operands + bias, names[6:8])

    def _integer_product(self, names: Sequence[str], index: GraphIndex) -> None:
        """The kernel for two unsigned operands never saturates, and is many times as fast as that for int32."""
        source = index.nodes[index.producer[names[0]]].op_type if names[0] in index.producer else ""
        weights = index.initializers.get(names[1])
        if source != "DynamicQuantizeLinear" or weights is None or not names[3]:
            self._main("MatMul", [self._centred(names[0], names[2]), self._centred(names[1], names[3])], [])
            return
        codes, zero = names[1], names[3]
        if weights.data_type == onnx.TensorProto.INT8:
            lowest = self.add("Constant", value=onnx.helper.make_tensor("", onnx.TensorProto.INT32, [], [-128]))
            codes, zero = (
                self.add("Cast", self._centred(it, lowest), to=onnx.TensorProto.UINT8) for it in (codes, zero)
            )
        self._main("MatMulInteger", [names[0], codes, names[2], zero], [])

    def _gemm(self, names: Sequence[str]) -> None:
        axis = 0 if attribute(self._node, "transB") else 1
        operands = [self._dequantised(names[:3]), self._dequantised(names[3:6], axis=axis)]
        bias = [self._bias(names[6], names[1], names[4])] if names[6] else []
        # QGemm adds its bias to the integer sums, before alpha is applied.
        self._main("Gemm", operands + bias, names[7:9] if names[7] else [], beta=attribute(self._node, "alpha", 1.0))

    def _main(self, op_type: str, inputs: Sequence[str], output_grid: Sequence[str], **attributes: Any) -> None:
        result = self.add(op_type, *inputs, **attributes)
        main = self.nodes[-1]
        main.name = node_label(self._node)
        main.attribute.extend(item for item in self._node.attribute if item.name != "channels_last")
        if output_grid:
            self.add("QuantizeLinear", result, self._float(output_grid[0]), output_grid[1], domain=_CONTRIB)
        self.nodes[-1].output[0] = self._node.output[0]

    def _dequantised(self, names: Sequence[str], axis: int = 1) -> str:
        # onnxruntime's own form takes an axis under any opset.
        return self.add("DequantizeLinear", names[0], self._float(names[1]), names[2], domain=_CONTRIB, axis=axis)

    def _bias(self, codes: str, input_scale: str, weight_scale: str) -> str:
        return self.add("Mul", self._float(codes), self.add("Mul", input_scale, weight_scale))

    def _centred(self, codes: str, zero: str) -> str:
        wide = self.add("Cast", codes, to=onnx.TensorProto.INT32)
        return self.add("Sub", wide, self.add("Cast", zero, to=onnx.TensorProto.INT32)) if zero else wide

    def _float(self, name: str) -> str:
        return self.add("Cast", name, to=onnx.TensorProto.FLOAT)
