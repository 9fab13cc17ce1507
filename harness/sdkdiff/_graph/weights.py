"""Large initializers stay in their files, and a graph holds references to them.

A reference is ONNX's own for external data. Its file may be the `.onnx` file itself, whose tensors are found by walking
its protocol buffer, since the library can only parse one whole.
"""

import copy
import mmap
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from sdkdiff._core.digest import stamp_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.mapped import buffer_of, map_file
from sdkdiff._core.outcome import Array
from sdkdiff._worker.files import chunks_of

LARGEST_HELD = 16 << 10
"""In bytes. Shapes, scales and whatever else is read while a graph is edited are far smaller."""
ROOT = "/"
"""The folder that references are relative to, as runtimes take no absolute ones."""

_GRAPH, _INITIALIZER = onnx.ModelProto.GRAPH_FIELD_NUMBER, onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_PAGE = 4096
_mapped_files: weakref.WeakValueDictionary[tuple[str, str], mmap.mmap | Array] = weakref.WeakValueDictionary()


class Span(NamedTuple):
    """Some bytes of a file."""

    path: str
    offset: int
    length: int
    stamp: str
    """Of the file, when the span was found in it."""

    @classmethod
    def of(cls, path: str, offset: int, length: int) -> "Span":
        return cls(path, offset, length, _stamp(path))

    def check(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise CaseError(f"{self.path}: it changed while it was being run. Run it again.")


Piece = bytes | Span


def _stamp(path: str) -> str:
    """Its size and the time that it was written."""
    return str(stamp_of(path)[:2])


def refer(tensor: onnx.TensorProto, span: Span) -> None:
    entries = span._replace(path=span.path.removeprefix(ROOT))
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in zip(("location", "offset", "length", "checksum"), entries, strict=True):
        tensor.external_data.add(key=key, value=str(value))


def span_of(tensor: onnx.TensorProto) -> Span | None:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    location, offset, length, stamp = (entry.value for entry in tensor.external_data)
    return Span(ROOT + location, int(offset), int(length), stamp)


def fill(tensor: onnx.TensorProto, span: Span) -> None:
    """Makes the tensor hold its values."""
    tensor.raw_data = b"".join(content([span]))
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def to_array(tensor: onnx.TensorProto) -> Array:
    """Its values, wherever they are."""
    return numpy_helper.to_array(held(tensor))


def as_mapped(tensor: onnx.TensorProto) -> Array:
    """The same without reading them. Only for workers, as the process dies if the file is then cut short."""
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if not (span := span_of(tensor)) or dtype.isbuiltin != 1:  # Other types may be packed.
        return to_array(tensor)
    span.check()
    if (data := _mapped_files.get((span.path, span.stamp))) is None:
        data = _mapped_files[span.path, span.stamp] = buffer_of(span.path)
    return np.ndarray(tensor.dims, dtype, data, span.offset)


def held(tensor: onnx.TensorProto) -> onnx.TensorProto:
    """The tensor itself, or a copy that holds its values."""
    if span := span_of(tensor):
        tensor = copy.deepcopy(tensor)
        fill(tensor, span)
    return tensor


def content(pieces: Sequence[Piece]) -> Iterator[bytes]:
    """In chunks. Raises CaseError if a file has changed."""
    for piece in pieces:
        if isinstance(piece, Span):
            piece.check()
    return chunks_of(pieces)


def size_of(pieces: Sequence[Piece]) -> int:
    return sum(piece.length if isinstance(piece, Span) else len(piece) for piece in pieces)


def read_graph(path: str) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, Span]]]:
    """The model in a file, and those of its initializers whose values were left there. Raises DecodeError."""
    proto, left = onnx.ModelProto(), []
    with map_file(path) as data:
        for field in _fields(data, 0, len(data)):
            if field.number != _GRAPH:
                proto.MergeFromString(data[field.start : field.end])
                continue
            for item in _fields(data, field.payload, field.end):
                if item.number != _INITIALIZER or item.end - item.payload <= LARGEST_HELD:
                    proto.graph.MergeFromString(data[item.start : item.end])
                    continue
                tensor = proto.graph.initializer.add()
                for part in _fields(data, item.payload, item.end):
                    if part.number == _RAW_DATA:
                        left.append((tensor, Span.of(path, part.payload, part.end - part.payload)))
                    else:
                        tensor.MergeFromString(data[part.start : part.end])
    return proto, left


def as_one_file(serialised: bytes) -> list[Piece]:
    """The file that protocol buffers would write if the model held its weights."""

    def with_values(field: _Field) -> list[Piece]:
        tensor = onnx.TensorProto.FromString(serialised[field.payload : field.end])
        if not (span := span_of(tensor)):
            return [serialised[field.start : field.end]]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        rest = tensor.SerializeToString(deterministic=True)
        at = next((part.start for part in _fields(rest, 0, len(rest)) if part.number > _RAW_DATA), len(rest))
        return _delimited(_INITIALIZER, [rest[:at], *_delimited(_RAW_DATA, [span]), rest[at:]])

    graph = next(field for field in _fields(serialised, 0, len(serialised)) if field.number == _GRAPH)
    stored = [field for field in _fields(serialised, graph.payload, graph.end) if field.number == _INITIALIZER]
    inner = [
        serialised[graph.payload : stored[0].start],
        *(piece for field in stored for piece in with_values(field)),
        serialised[stored[-1].end : graph.end],
    ]
    return [serialised[: graph.start], *_delimited(_GRAPH, inner), serialised[graph.end :]]


def with_data_file(proto: onnx.ModelProto, name: str) -> list[Piece]:
    """Edits `proto` to refer to one file of that name beside it, and returns that file."""
    pieces, offset = list[Piece](), 0
    for tensor in proto.graph.initializer:
        if span := span_of(tensor):
            refer(tensor, span._replace(path=name, offset=offset))
            del tensor.external_data[-1]
            padding = -span.length % _PAGE  # So that a runtime can map each tensor.
            pieces += [span, bytes(padding)]
            offset += span.length + padding
    return pieces


class _Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int


def _fields(data: bytes | mmap.mmap, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        tag, payload = _varint(data, start, end)
        number, kind = divmod(tag, 8)
        if kind == _DELIMITED:
            length, payload = _varint(data, payload, end)
        elif kind == _VARINT:
            length = _varint(data, payload, end)[1] - payload
        else:
            length = _FIXED_SIZES.get(kind, end)
        if not number or payload + length > end:
            raise DecodeError("a field runs past the end of its message")
        yield _Field(number, start, payload, payload + length)
        start = payload + length


def _varint(data: bytes | mmap.mmap, start: int, end: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for place, byte in enumerate(data[start : min(start + _LONGEST_VARINT, end)]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise DecodeError("a number has no end")


def _delimited(number: int, pieces: list[Piece]) -> list[Piece]:
    header, length = bytearray([number * 8 + _DELIMITED]), size_of(pieces)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *pieces]
