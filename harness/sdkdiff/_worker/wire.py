"""Messages between sdkdiff and its workers: JSON, with arrays and bytes as raw attachments. No pickle."""

import json
import struct
from typing import Any, Callable, Dict, List

import numpy as np

GREETING = b"\0sdkdiff worker 1\0"
"""Opens the channel, so that whatever an interpreter's wrapper printed first can be skipped."""

_LENGTH = struct.Struct("<Q")
_TAG = "\0attachment"
PIPE_BYTES = 1 << 16


def encode_message(message: object) -> List[Any]:
    """The message as buffers to be written in order."""
    attachments: List[Any] = []
    sent: Dict[int, int] = {}  # Samples that also calibrate go once.

    def attach(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            attachments.append(value)
            return {_TAG: "bytes", "size": len(value)}
        if not isinstance(value, np.ndarray):
            raise TypeError("cannot send a " + type(value).__name__)
        if value.dtype.kind in "OUS":
            texts = [item.decode("utf-8", "replace") if isinstance(item, bytes) else str(item) for item in value.flat]
            return {_TAG: "strings", "shape": value.shape, "items": texts}
        if value.nbytes > PIPE_BYTES:
            if id(value) in sent:
                return {_TAG: "again", "number": sent[id(value)]}
            sent[id(value)] = len(sent)
        attachments.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        dtype = value.dtype.str if value.dtype.isbuiltin != 2 else value.dtype.name  # 2: bfloat16 and the like
        return {_TAG: "array", "shape": value.shape, "dtype": dtype, "size": value.nbytes}

    text = json.dumps(message, default=attach).encode()
    return [_LENGTH.pack(len(text)) + text, *attachments]


def empty_buffer(size: int) -> memoryview:
    """Unlike a bytearray it is not cleared first, which for a network's weights takes as long as sending them."""
    return np.empty(size, np.uint8).data


def read_message(read: Callable[[int], Any]) -> Any:
    """The next message. `read(n)` returns exactly n bytes or raises. Tuples come back as lists."""

    large: List[Any] = []

    def detach(value: Dict[str, Any]) -> Any:
        kind = value.get(_TAG)
        if kind is None:
            return value
        if kind == "bytes":
            return bytes(read(value["size"]))
        if kind == "again":
            return large[value["number"]].copy()  # A driver may edit a sample in place.
        if kind == "strings":
            return np.array(value["items"], dtype=object).reshape(value["shape"])
        if not value["size"]:
            return np.zeros(value["shape"], value["dtype"])
        array = np.frombuffer(read(value["size"]), value["dtype"]).reshape(value["shape"])
        if value["size"] > PIPE_BYTES:
            large.append(array)
        return array

    (text_size,) = _LENGTH.unpack(read(_LENGTH.size))
    return json.loads(bytes(read(text_size)).decode(), object_hook=detach)


def packets(message: object) -> List[Any]:
    """In as few writes as can be, unless joining its chunks would copy large tensors."""
    chunks = encode_message(message)
    return [b"".join(chunks)] if len(chunks) > 1 and sum(map(len, chunks)) <= PIPE_BYTES else chunks
