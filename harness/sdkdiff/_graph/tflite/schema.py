"""The names in TensorFlow Lite's schema, as the reader and the writer both need them."""

import functools
import re
import sys
from typing import Any

import onnx
import tflite


def _members(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if isinstance(number, int)}


TYPE_NAMES = _members(tflite.TensorType)
_IN_ONNX = dict(onnx.TensorProto.DataType.items()) | {
    "FLOAT32": onnx.TensorProto.FLOAT,
    "FLOAT64": onnx.TensorProto.DOUBLE,
}
ONNX_TYPES = {number: _IN_ONNX[name] for number, name in TYPE_NAMES.items() if name in _IN_ONNX}
OPTIONS = _members(tflite.BuiltinOptions)
"""By number, the name of each table of options."""

KIND_OF_OPTIONS, CUSTOM, VERSION = "builtin_options", "custom_options", "version"
"""The attributes that are no field of such a table."""

WITH_SUBGRAPHS_OR_STATE = frozenset(
    {
        *("CALL", "CALL_ONCE", "IF", "WHILE", "VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE", "HASHTABLE"),
        *("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM", "BUCKETIZE"),
    }
)
"""They refer to other subgraphs, to tensors that no operator writes, or to lists of floats, and a graph has none."""


@functools.cache
def fields(table: str) -> dict[str, str]:
    """By the schema's name, such as `stride_w`, that in the generated code."""
    adders = vars(sys.modules[f"tflite.{table}"])
    names = [name.removeprefix(f"{table}Add") for name in adders if name.startswith(f"{table}Add")]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): name for name in names}


def vector(table: Any, field: str) -> list[int]:
    return [getattr(table, field)(at) for at in range(getattr(table, f"{field}Length")())]
