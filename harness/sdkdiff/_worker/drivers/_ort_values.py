"""Running an onnxruntime session whose interface has bfloat16 or sparse tensors, which its `run` cannot pass."""

import functools
from typing import Any, Callable, Dict, Sequence

import numpy as np
import onnxruntime

from ..job import JobEnded
from ..values import to_arrays, to_values

Values = Dict[str, Any]
_BFLOAT16 = "tensor(bfloat16)"
_SPARSE = "sparse_tensor"
_FLOAT_CODE, _BFLOAT16_CODE = 1, 16
_CAST = (
    b'\x08\x07:2\n\x17\n\x01x\x12\x01y"\x04Cast*\t\n\x02to\x18%c\xa0\x01\x02\x12\x01g'
    b"Z\t\n\x01x\x12\x04\n\x02\x08%cb\t\n\x01y\x12\x04\n\x02\x08%cB\x02\x10\r"
)
"""An ONNX model of one Cast, with its element types left open. Old releases have no other way to make bfloat16."""


def inference(session: Any, names: Sequence[str]) -> Callable[[Values], Values]:
    """A function from inputs to the outputs `names`. It takes and gives bfloat16 as float32, and sparse as dense."""
    special = {port.name: port.type for port in session.get_inputs() if port.type.startswith((_BFLOAT16, _SPARSE))}
    narrow = [port.name for port in session.get_outputs() if port.type == _BFLOAT16 and port.name in names]
    others = [name for name in names if name not in narrow]

    def infer(feed: Values) -> Values:
        given = {**feed, **{name: _to_ort_value(feed[name], kind) for name, kind in special.items()}}
        results = dict(zip(others, map(_dense, session.run(others, given)))) if others else {}
        if narrow:  # Only this call gives bfloat16, and it gives no sequence or map.
            wrapped = {name: value if name in special else _to_ort_value(value, "") for name, value in given.items()}
            results.update(zip(narrow, map(_widened, session.run_with_ort_values(narrow, wrapped))))
        return results

    return infer


def array_inference(session: Any, names: Sequence[str]) -> Callable[[Values], Values]:
    """The same from named arrays to named arrays."""
    infer = inference(session, names)
    types = {port.name: port.type for port in session.get_inputs() if not port.type.startswith("tensor")}
    return lambda arrays: to_arrays(infer(to_values(arrays, types)))


def _to_ort_value(array: Any, kind: str) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        raise JobEnded("unsupported", "onnxruntime's Python API gives bfloat16 only if all inputs are numeric tensors")
    if kind.startswith(_SPARSE):
        # Its matrix kernels take coordinates alone, and other ranks may have only flat positions.
        places = (np.argwhere(array) if array.ndim == 2 else np.flatnonzero(array)).astype(np.int64, order="C")
        cpu = onnxruntime.OrtDevice.make("cpu", 0)
        sparse = onnxruntime.SparseTensor.sparse_coo_from_numpy(array.shape, array[array != 0], places, cpu)
        value = onnxruntime.OrtValue.ort_value_from_sparse_tensor(sparse)
        value.kept_alive = sparse
        return value
    value = onnxruntime.OrtValue.ortvalue_from_numpy(array.copy(order="C"))
    return _cast(value, _FLOAT_CODE, _BFLOAT16_CODE) if kind == _BFLOAT16 else value


def _widened(value: Any) -> Any:
    widened = _cast(value, _BFLOAT16_CODE, _FLOAT_CODE)
    return widened.numpy().copy()


def _dense(value: Any) -> Any:
    if not hasattr(value, "dense_shape"):
        return value
    stored, places = value.values(), value.get_coo_data().indices()
    dense = np.zeros(value.dense_shape(), stored.dtype)
    dense.flat[places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)] = stored
    return dense


def _cast(value: Any, source: int, target: int) -> Any:
    return _caster(source, target).run_with_ort_values(["y"], {"x": value})[0]


@functools.lru_cache(maxsize=None)
def _caster(source: int, target: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(_CAST % (target, source, target), options, providers=["CPUExecutionProvider"])
