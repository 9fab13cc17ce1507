"""Sequences, maps, optionals and sparse tensors in ONNX's `.pb` files, whose kind only the model tells."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from sdkdiff._cases import limits
from sdkdiff._cases.arrays import HEADER_ROOM, read_pb, tensor_values
from sdkdiff._cases.files import read_bytes
from sdkdiff._cases.signature import Port
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._worker import values

_MESSAGES: dict[str, Any] = {
    "seq": onnx.SequenceProto,
    "map": onnx.MapProto,
    "optional": onnx.OptionalProto,
    "sparse_tensor": onnx.SparseTensorProto,
}


def read_port(path: Path, port: Port) -> Sample:
    """The named arrays in a `.pb` file, whether or not their types and shapes are the port's."""
    return values.to_arrays({port.name: read_container(path, port) if port.containers else read_pb(path)})


def read_container(path: Path, port: Port) -> Any:
    """The value as runtimes take it: a list, a dict, None or an array."""
    message = _MESSAGES[port.containers[0]]
    try:
        data = read_bytes(path, limits.TENSOR_BYTES + HEADER_ROOM, "one tensor")
        parsed = message.FromString(data)
        parsed.DiscardUnknownFields()
        if parsed.ByteSize() < len(data) / 2:  # Any message parses as any other, with its content set aside.
            raise ValueError
        return _value(parsed, path)
    except (DecodeError, KeyError, ValueError, TypeError, IndexError) as error:
        raise CaseError(f"{path}: is not the {message.__name__} that {port} needs. Write it as one.") from error


def _value(message: Any, path: Path) -> Any:
    match message:
        case onnx.TensorProto():
            return tensor_values(message, path)
        case onnx.SequenceProto() if message.elem_type in (message.TENSOR, message.MAP) or not message.ByteSize():
            return [_value(item, path) for item in (*message.tensor_values, *message.map_values)]
        case onnx.MapProto():
            keys = [key.decode() for key in message.string_keys] or message.keys
            return dict(zip(keys, (item.reshape(())[()] for item in _value(message.values, path)), strict=True))
        case onnx.OptionalProto():
            held = [name for name in ("tensor_value", "sequence_value") if message.HasField(name)]
            return _value(getattr(message, held[0]), path) if held else None
        case onnx.SparseTensorProto():
            stored, places = tensor_values(message.values, path), tensor_values(message.indices, path)
            limits.check_tensor_size(path, message.dims, stored.itemsize)
            dense = np.zeros(tuple(message.dims), stored.dtype)
            dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = stored
            return dense
    raise ValueError


def port_bytes(port: Port, sample: Sample, mark: str = "") -> bytes:
    """The `.pb` file of the port's value in `sample`, with the text `mark` in it."""
    value = values.to_values(values.select(sample, [port.name]), {port.name: port.notation})[port.name]
    message = _message(value, port.containers, port)
    # Only a tensor has a field for remarks, and no runtime reads a container's name.
    if isinstance(message, onnx.TensorProto):
        message.MergeFrom(onnx.TensorProto(name=port.name, doc_string=mark or None))
    elif isinstance(message, onnx.SparseTensorProto):
        message.values.doc_string = mark
    else:
        message.name = mark or port.name
    data: bytes = message.SerializeToString(deterministic=True)
    return data


def _message(value: Any, containers: Sequence[str], port: Port) -> Any:
    match containers:
        case ["optional", *inner]:
            kind = onnx.OptionalProto.SEQUENCE if inner else onnx.OptionalProto.TENSOR
            if value is None:
                return onnx.OptionalProto(elem_type=kind)
            return helper.make_optional("", kind, _message(value, inner, port))
        case ["seq", *inner]:
            items = [_message(item, inner, port) for item in value]
            return helper.make_sequence("", onnx.SequenceProto.MAP if inner else onnx.SequenceProto.TENSOR, items)
        case ["map", *_]:
            held = _message([np.array(item, port.dtype) for item in value.values()], ["seq"], port)
            if port.has_text_keys:
                return helper.make_map("", onnx.TensorProto.STRING, [key.encode() for key in value], held)
            return helper.make_map("", onnx.TensorProto.INT64, list(value), held)
        case ["sparse_tensor"]:
            parts = (numpy_helper.from_array(value[value != 0], port.name), _tensor(np.flatnonzero(value), None))
            return helper.make_sparse_tensor(*parts, value.shape)
    return _tensor(value, port)


def _tensor(array: Array, port: Port | None) -> onnx.TensorProto:
    if port and port.is_bfloat16:
        array = array.astype(port.dtype)
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind in "US" else array)
