"""An immutable, self-contained ONNX model."""

import hashlib
from functools import cached_property
from pathlib import Path

import onnx

from sdkdiff._core.digest import file_digest
from sdkdiff._graph.index import GraphIndex


class Model:
    """A model with no external data, held as bytes, or by path when it is big.

    `proto` is shared between users: edit `copy()` and wrap the result in a new Model.
    """

    def __init__(self, source: bytes | Path) -> None:
        self.source = source
        self._stamp = _stamp(source)

    @property
    def was_replaced(self) -> bool:
        """Its file is no longer the one that was read, so its digest names another model."""
        return _stamp(self.source) != self._stamp

    @classmethod
    def from_proto(cls, proto: onnx.ModelProto) -> "Model":
        """Takes ownership of `proto`."""
        model = cls(proto.SerializeToString(deterministic=True))
        model.__dict__["proto"] = proto
        return model

    @property
    def size(self) -> int:
        """In bytes."""
        return len(self.source) if isinstance(self.source, bytes) else self._stamp[0] if self._stamp else 0

    def to_bytes(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

    def copy(self) -> onnx.ModelProto:
        return onnx.ModelProto.FromString(self.to_bytes())

    @cached_property
    def proto(self) -> onnx.ModelProto:
        return self.copy()

    @cached_property
    def index(self) -> GraphIndex:
        return GraphIndex(self.proto.graph)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest() if isinstance(self.source, bytes) else file_digest(self.source)

    @property
    def input_names(self) -> list[str]:
        """The graph's inputs that are not initializers, in order."""
        return [value.name for value in self.index.inputs]

    @property
    def output_names(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    @property
    def opset(self) -> int:
        """The version of the default operator set, or 0 if the model uses none."""
        return max((entry.version for entry in self.proto.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def _stamp(source: bytes | Path) -> tuple[int, int] | None:
    if isinstance(source, bytes) or not source.exists():
        return None
    status = source.stat()
    return status.st_size, status.st_mtime_ns
