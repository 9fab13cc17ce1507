"""Reading a `.tflite` file."""

import struct
from pathlib import Path

from sdkdiff._cases.files import read_bytes
from sdkdiff._core.errors import CaseError
from sdkdiff._graph.model import LARGEST_FILE
from sdkdiff._graph.tflite.model import TfliteModel

_MARK = slice(4, 8), b"TFL3"


def is_tflite(start: bytes) -> bool:
    return start[_MARK[0]] == _MARK[1]


def read_tflite(path: Path) -> bytes:
    data = read_bytes(path, LARGEST_FILE, "a model")
    if not is_tflite(data):
        raise CaseError(f"{path}: is not a TensorFlow Lite model. Export it again.")
    return data


def parse_tflite(data: bytes, path: Path) -> TfliteModel:
    try:
        model = TfliteModel.of_file(data)
    except CaseError as error:
        raise CaseError(f"{path}: {error}") from error
    except (struct.error, AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise CaseError(f"{path}: is cut short or damaged. Copy or export it again.") from error
    if not model.output_names:
        raise CaseError(f"{path}: the graph has no outputs, so there is nothing to compare.")
    return model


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
