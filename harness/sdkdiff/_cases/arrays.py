"""Array files: `.npy`, `.npz`, ONNX's `.pb`, and headerless `.raw` or `.bin`. Nothing is ever unpickled."""

import io
import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from sdkdiff._cases import limits
from sdkdiff._cases.files import checked_size, read_bytes
from sdkdiff._cases.signature import DType, Port, kind_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample

HEADERLESS = (".raw", ".bin")
SUFFIXES = (".pb", ".npy", ".npz", *HEADERLESS)
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, ValueError)
_FLOAT32 = np.dtype("<f4")
_HEADER_ROOM = 1 << 16


def read_npy(path: Path) -> Array:
    checked_size(path, limits.TENSOR_BYTES + _HEADER_ROOM, "one tensor")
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


def _parse_npy(file: IO[bytes], subject: object) -> Array:
    try:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, column_major, dtype = read_header(file)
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


def read_pb(path: Path) -> tuple[str, Array]:
    """The tensor's name, which is often empty, and its values."""
    try:
        tensor = onnx.TensorProto.FromString(read_bytes(path, limits.TENSOR_BYTES + _HEADER_ROOM, "one tensor"))
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise CaseError(f"{path}: keeps its values in another file. Save the tensor whole.")
        item_bytes = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        limits.check_tensor_size(path, tensor.dims, item_bytes)
        return tensor.name, numpy_helper.to_array(tensor).copy()
    except (DecodeError, KeyError, ValueError, TypeError) as error:
        raise CaseError(
            f"{path}: is empty, cut short or not an ONNX tensor. Write it with onnx.save_tensor."
        ) from error


def read_headerless(path: Path, port: Port, *, channels_last: bool = False, strict: bool = True) -> Array:
    """The file's values in `port`'s shape and type. SDKs write float32 whatever the type, so that is read too.

    If they do not fill the shape and `strict` is off, they are returned flat.
    """
    data = read_bytes(path, limits.TENSOR_BYTES, "one tensor")
    declared = _FLOAT32 if port.dtype is None else port.dtype
    if kind_of(declared) == "string":
        raise CaseError(f"{path}: a headerless file cannot hold the strings of {port}. Use .npy or .pb.")
    for values in _readings(data, declared):
        if (shape := _shape_holding(values.size, port)) is not None:
            return to_channels_first(values, shape) if channels_last else values.reshape(shape)
    if not strict:
        return np.frombuffer(data, declared, len(data) // declared.itemsize).copy()
    if port.shape is None:
        raise CaseError(f"{path}: has no header, and its {len(data)} bytes do not settle {port}. Give --shape.")
    needed = math.prod(port.shape) * declared.itemsize
    raise CaseError(f"{path}: has {len(data)} bytes, and the model expects {needed} for {port}.")


def _readings(data: bytes, declared: DType) -> list[Array]:
    """What the bytes could mean, in the declared type, the likelier first."""
    readings = [np.frombuffer(data, declared).copy()] if len(data) % declared.itemsize == 0 else []
    if declared == _FLOAT32 or len(data) % _FLOAT32.itemsize:
        return readings
    floats = np.frombuffer(data, _FLOAT32)
    with np.errstate(all="ignore"):
        converted = floats.astype(declared)
        if kind_of(declared) == "float":
            return [*readings, converted]
        # Integers read as floats are tiny fractions or NaN, so whole numbers show that floats were meant.
        if not np.array_equal(converted, floats):
            return readings
    return [converted, *readings] if floats.any() else [*readings, converted]


def _shape_holding(count: int, port: Port) -> tuple[int, ...] | None:
    if port.dims is None:
        return None
    sizes = [-1 if isinstance(dim, str) else dim for dim in port.dims]
    if sizes.count(-1) > 1 and sizes[0] == -1:
        sizes[0] = 1
    known = abs(math.prod(sizes))
    if sizes.count(-1) == 1 and known and count and count % known == 0:
        sizes[sizes.index(-1)] = count // known
    return tuple(sizes) if -1 not in sizes and math.prod(sizes) == count else None


def to_channels_first(values: Array, shape: tuple[int, ...]) -> Array:
    """Flat values that are in NHWC order as an NCHW array of `shape`. Other ranks have no such order."""
    if len(shape) != 4:
        return values.reshape(shape)
    batch, channels, height, width = shape
    return np.ascontiguousarray(values.reshape(batch, height, width, channels).transpose(0, 3, 1, 2))


def pb_bytes(name: str, array: Array) -> bytes:
    tensor = numpy_helper.from_array(array.astype(object) if array.dtype.kind in "US" else array, name)
    return tensor.SerializeToString(deterministic=True)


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
