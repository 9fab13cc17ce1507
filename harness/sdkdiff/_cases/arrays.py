"""Array files: `.npy`, `.npz` and ONNX's `.pb`. Nothing is ever unpickled."""

import functools
import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from sdkdiff._cases import headerless, limits
from sdkdiff._cases.files import checked_size, read_bytes
from sdkdiff._cases.signature import DType, Port, kind_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._worker import values

SUFFIXES = (".pb", ".npy", ".npz", *headerless.SUFFIXES)
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, ValueError)
HEADER_ROOM = 1 << 16
_MESSAGES: dict[str, Any] = {
    "seq": onnx.SequenceProto,
    "map": onnx.MapProto,
    "optional": onnx.OptionalProto,
    "sparse_tensor": onnx.SparseTensorProto,
}


def read_npy(path: Path) -> Array:
    checked_size(path, limits.TENSOR_BYTES + HEADER_ROOM, "one tensor")
    with path.open("rb") as file:
        return _parse_npy(file, path)


def read_npz(path: Path) -> dict[str, Array]:
    checked_size(path, limits.SAMPLES_BYTES, "one set of samples")
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            limits.check_size(path, sum(item.file_size for item in members), limits.SAMPLES_BYTES, "one set of samples")
            return {
                item.filename.removesuffix(".npy"): _parse_npy(archive.open(item), f"{path}: {item.filename}")
                for item in members
            }
    except ZIP_ERRORS as error:
        raise CaseError(f"{path}: is damaged or not an .npz file ({error}). Write it with numpy.savez.") from error


@functools.lru_cache(maxsize=64)
def _parsed_header(header: bytes, length_bytes: int) -> tuple[tuple[int, ...], bool, DType]:
    """Parsing takes longer than reading a small array, and the samples of a set have the same header."""
    read_header = np.lib.format.read_array_header_1_0 if length_bytes == 2 else np.lib.format.read_array_header_2_0
    return read_header(io.BytesIO(header))


def _parse_npy(file: IO[bytes], subject: object) -> Array:
    try:
        length_bytes = 2 if np.lib.format.read_magic(file) == (1, 0) else 4
        length = file.read(length_bytes)
        header = length + file.read(min(int.from_bytes(length, "little"), HEADER_ROOM))
        shape, column_major, dtype = _parsed_header(header, length_bytes)
    except (ValueError, TypeError, SyntaxError, IndexError, tokenize.TokenError) as error:
        raise CaseError(f"{subject}: is empty, damaged or not an .npy file. Write it with numpy.save.") from error
    if dtype.hasobject:
        raise CaseError(f"{subject}: holds pickled objects, which could run code. Save plain numbers or strings.")
    if dtype.kind not in "biufcUS" or not dtype.itemsize:
        raise CaseError(f"{subject}: holds {dtype}, which ONNX has no type for. Save plain numbers or strings.")
    limits.check_tensor_size(subject, shape, dtype.itemsize)
    size = math.prod(shape) * dtype.itemsize
    data = file.read(size)
    if len(data) < size:
        raise CaseError(f"{subject}: is cut short: shape {list(shape)} needs {size} bytes, and it has {len(data)}.")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if column_major else "C")
    if dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    return array.astype(object if dtype.kind in "US" else dtype.newbyteorder("="), order="C")


def read_tensor(path: Path) -> onnx.TensorProto:
    try:
        return onnx.TensorProto.FromString(read_bytes(path, limits.TENSOR_BYTES + HEADER_ROOM, "one tensor"))
    except DecodeError as error:
        raise _not_a_tensor(path) from error


def read_pb(path: Path) -> Array:
    try:
        return tensor_values(read_tensor(path), path)
    except (KeyError, ValueError, TypeError) as error:
        raise _not_a_tensor(path) from error


def _not_a_tensor(path: Path) -> CaseError:
    return CaseError(f"{path}: is empty, cut short or not an ONNX tensor. Write it with onnx.save_tensor.")


def tensor_values(tensor: onnx.TensorProto, path: Path) -> Array:
    """Raises KeyError, ValueError or TypeError if the tensor is damaged."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise CaseError(f"{path}: keeps its values in another file. Save the tensor whole.")
    limits.check_tensor_size(path, tensor.dims, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)
    return numpy_helper.to_array(tensor).copy()


def npz_bytes(sample: Sample) -> bytes:
    """Unlike `numpy.savez`, takes any name and gives the same bytes each time."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in sample.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.save(member, _in_numpy_type(array), allow_pickle=False)
    return buffer.getvalue()


def _in_numpy_type(array: Array) -> Array:
    """Types that `.npy` cannot name, such as bfloat16, are widened; reading them for a model narrows them again."""
    if array.dtype.hasobject:
        return array.astype(str)
    if array.dtype.isbuiltin == 1 or array.dtype.kind in "US":
        return array
    return array.astype(np.float32 if kind_of(array.dtype) == "float" else np.int64)


def read_port(path: Path, port: Port) -> Sample:
    """The named arrays in a `.pb` file, whether or not their types and shapes are the port's."""
    return values.to_arrays({port.name: read_container(path, port) if port.containers else read_pb(path)})


def read_container(path: Path, port: Port) -> Any:
    """A sequence, map, optional or sparse tensor, whose kind only the model tells: a list, dict, None or array."""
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
