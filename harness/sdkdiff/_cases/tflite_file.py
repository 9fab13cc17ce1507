"""Reading a `.tflite` file."""

import struct
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from sdkdiff._cases.files import read_bytes
from sdkdiff._core.errors import CaseError
from sdkdiff._graph.model import LARGEST_FILE, TFLITE_DOMAIN, TfliteModel

_MARK = slice(4, 8), b"TFL3"
_ONNX_NAMES = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}


def is_tflite(start: bytes) -> bool:
    return start[_MARK[0]] == _MARK[1]


def read_tflite(path: Path) -> bytes:
    data = read_bytes(path, LARGEST_FILE, "a model")
    if not is_tflite(data):
        raise CaseError(f"{path}: is not a TensorFlow Lite model. Export it again.")
    return data


def parse_tflite(data: bytes, path: Path) -> TfliteModel:
    try:
        graph = _graph(data, path)
    except (struct.error, AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise CaseError(f"{path}: is cut short or damaged. Copy or export it again.") from error
    if not graph.output:
        raise CaseError(f"{path}: the graph has no outputs, so there is nothing to compare.")
    return TfliteModel(data, graph)


def count_signatures(data: bytes) -> int:
    import tflite

    return int(tflite.Model.GetRootAs(data).SignatureDefsLength())


def keeps_state(data: bytes) -> bool:
    """From one inference to the next, in resource variables or in the variable tensors of a recurrent layer."""
    import tflite

    model = tflite.Model.GetRootAs(data)
    codes = {model.OperatorCodes(at).BuiltinCode() for at in range(model.OperatorCodesLength())}
    main = model.Subgraphs(0)
    has_variables = any(main.Tensors(at).IsVariable() for at in range(main.TensorsLength()))
    return has_variables or tflite.BuiltinOperator.READ_VARIABLE in codes


def _graph(data: bytes, path: Path) -> onnx.GraphProto:
    import tflite

    model = tflite.Model.GetRootAs(data)
    main = model.Subgraphs(0)
    tensors = [main.Tensors(at) for at in range(main.TensorsLength())]
    names = _distinct_names(tensors)
    inputs, outputs = _indices(main, "Inputs"), _indices(main, "Outputs")
    computed, nodes = set(inputs), []
    for operator in (main.Operators(at) for at in range(main.OperatorsLength())):
        code = model.OperatorCodes(operator.OpcodeIndex())
        kind = (code.CustomCode() or b"").decode() or tflite.BUILTIN_OPCODE2NAME.get(code.BuiltinCode(), "UNKNOWN")
        reads, writes = [at for at in _indices(operator, "Inputs") if at in computed], _indices(operator, "Outputs")
        nodes.append(
            helper.make_node(kind, [names[at] for at in reads], [names[at] for at in writes], domain=TFLITE_DOMAIN)
        )
        computed.update(writes)
    types = {code: name for name, code in vars(tflite.TensorType).items() if name.isupper()}

    def declared(at: int) -> onnx.ValueInfoProto:
        element = _ONNX_NAMES.get(kind := types.get(tensors[at].Type(), "unknown"), kind)
        if element not in onnx.TensorProto.DataType.keys():  # noqa: SIM118 - an enum, which `in` cannot search
            raise CaseError(f"{path}: {names[at]} is of type {kind.lower()}, which sdkdiff cannot pass.")
        sizes = _indices(tensors[at], "ShapeSignature") or _indices(tensors[at], "Shape")
        shape = [None if size < 0 else size for size in sizes]
        return helper.make_tensor_value_info(names[at], onnx.TensorProto.DataType.Value(element), shape)

    return helper.make_graph(nodes, "tflite", list(map(declared, inputs)), list(map(declared, dict.fromkeys(outputs))))


def _indices(table: Any, field: str) -> list[int]:
    return [getattr(table, field)(at) for at in range(getattr(table, f"{field}Length")())]


def _distinct_names(tensors: list[Any]) -> list[str]:
    names: dict[str, None] = {}
    for at, tensor in enumerate(tensors):
        name = (tensor.Name() or b"").decode(errors="replace") or f"tensor_{at}"
        while name in names:
            name += f"_{at}"
        names[name] = None
    return list(names)
