"""Which nodes of a model OpenVX ran on the CPU. Its log names the kind of each layer, and never a node."""

import re
from typing import Any, Dict, List, Set

_OPERATION = re.compile(
    r"^layer.id: *\d+ layer.name:(.+?) operation\[.*target:VXNNE_OPERATION_TARGET_(\w+)", re.MULTILINE
)
_CPU = "SW"
_DECORATION = re.compile(r"^com\.vivantecorp\.extension\.(\w+\.)?|^Tensor|(Layer|Operation)\d*$|_(sw|internal)$|[_ ]")
_ACTIVATIONS = "Abs Clip Elu Erf Exp HardSigmoid HardSwish LeakyRelu Log Neg Relu Sigmoid Sin Softplus Sqrt Tanh"
_PRODUCTS = "Gemm MatMul QLinearMatMul"
# The kinds that are not spelt as their ONNX operator, as acuitylite 6.57.1 logs them for models of single nodes.
_OPERATORS = {
    "activation": _ACTIVATIONS,
    "convolution": "Conv QLinearConv",
    "convolutionrelupooling": "Conv QLinearConv",
    "deconvolution": "ConvTranspose",
    "depthwiseconv": "Conv QLinearConv",
    "fullyconnected": _PRODUCTS,
    "fullyconnectedrelu": _PRODUCTS,
    "l2normalize": "LpNormalization",
    "leakyrelu": "Abs LeakyRelu",
    "lut": _ACTIVATIONS,
    "matrixmul": _PRODUCTS,
    "maximum": "Max",
    "maxpooling": "GlobalMaxPool MaxPool",
    "minimum": "Min",
    "normalization": "LRN",
    "pooling": "AveragePool GlobalAveragePool",
    "relationalops": "Equal Greater GreaterOrEqual Less LessOrEqual",
    "reorg": "DepthToSpace SpaceToDepth",
    "rounding": "Ceil Floor Round",
    "scale": "Resize Upsample",
    "softmax2": "Softmax",
    "strideslice": "Slice",
}
_ADDED_BY_THE_EXPORTER = ("copy", "transpose")


def on_the_cpu(log: str) -> List[str]:
    return sorted({layer for layer, engine in _OPERATION.findall(log) if engine == _CPU})


def nodes_on_the_cpu(nodes: List[Dict[str, Any]], log: str) -> List[str]:
    """By name, all those of a kind that ran there.

    A layer of no node's kind does part of another's work, so it is put down to those that have no layer of their own.
    """

    def nodes_of(layer: str) -> Set[str]:
        operators = _OPERATORS.get(_kind(layer), _kind(layer)).lower().split()
        return {node["name"] for node in nodes if node["op_type"].lower() in operators and not node["constant"]}

    layers = {layer for layer, _ in _OPERATION.findall(log)}
    without_a_layer = {node["name"] for node in nodes}.difference(*map(nodes_of, layers))
    found: Set[str] = set()
    for layer in on_the_cpu(log):
        found |= nodes_of(layer) or (set() if _kind(layer) in _ADDED_BY_THE_EXPORTER else without_a_layer)
    return sorted(found)


def _kind(layer: str) -> str:
    return _DECORATION.sub("", layer).lower()
