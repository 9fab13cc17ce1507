"""Which nodes nncase gave to the KPU. Its IR keeps no names, so its host operators are matched by kind and size."""

import glob
import os
import re
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from ..placement import Node, Place, place_nodes

# A call in the main function, with its result's shape. A callee that starts with % is a function for the KPU.
_CALL = re.compile(r"^  %\d+ = (%?\w+)\(.*: // \(?\w+(?:\[([\d,]*)\])?", re.MULTILINE)
_KINDS_FOR_THE_KPU = {
    "Conv2D": "Conv",
    "Conv2DTranspose": "ConvTranspose",
    "MatMul": "MatMul Gemm",
    "ReduceWindow2D": "AveragePool MaxPool",
    "Reduce": "GlobalAveragePool GlobalMaxPool ReduceMean ReduceMax ReduceMin ReduceSum ReduceProd",
    "Binary": "Add Sub Mul Div Max Min Pow Sum",
    "LSTM": "LSTM",
}
_OTHER_KINDS = {
    "Unary": "Abs Acos Acosh Asin Asinh Ceil Cos Cosh Exp Floor Log Neg Not Round Sign Sin Sinh Sqrt Tanh",
    "Clamp": "Clip",
    "ReduceArg": "ArgMax ArgMin",
    "ResizeImage": "Resize Upsample",
    "Compare": "Equal Greater GreaterOrEqual Less LessOrEqual",
    "Quantize": "QuantizeLinear",
    "Dequantize": "DequantizeLinear",
    "LayerNorm": "LayerNormalization",
}
_KIND = {op_type: kind for kind, types in {**_KINDS_FOR_THE_KPU, **_OTHER_KINDS}.items() for op_type in types.split()}


def final_ir(dump_folder: str) -> Optional[str]:
    """The main function once the KPU's functions are cut out, if this release and target have that pass."""
    for path in glob.glob(os.path.join(glob.escape(dump_folder), "*", "*_FusionToTirPass", "End", "main*.il")):
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    return None


def placement(nodes: List[Node], ir: str) -> Dict[str, Place]:
    calls = [(callee, _size(shape.split(",") if shape else ())) for callee, shape in _CALL.findall(ir)]
    if not any(callee.startswith("%") for callee, _ in calls):
        return place_nodes(nodes, (), unnamed="CPU")
    cores: List[Tuple[str, str]] = []
    for node in nodes:
        kind = _KIND.get(node["op_type"], node["op_type"])
        size = _size(node.get("shape"))
        on_host = next((call for call in calls if call[0] == kind and size in (None, call[1])), None)
        if on_host and not node["constant"]:
            calls.remove(on_host)
            cores.append((node["name"], "CPU"))
        elif kind in _KINDS_FOR_THE_KPU:
            cores.append((node["name"], "KPU"))
    return place_nodes(nodes, cores, unnamed=None if cores else "KPU")


def _size(shape: Optional[Sequence[Any]]) -> Optional[int]:
    return None if shape is None or None in shape else int(np.prod([int(size) for size in shape]))
