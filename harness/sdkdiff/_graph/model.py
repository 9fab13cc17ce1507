"""A network in each form that toolchains take. Models are immutable."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Self

import onnx

from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph import weights
from sdkdiff._graph.edit import STANDARD_DOMAINS
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.weights import Piece, Span
from sdkdiff._worker.job import is_quantised_op

FIRST_IR_WITH_FREE_INITIALIZERS = 4
"""Before it, every initializer had to be an input too."""
LARGEST_FILE = (2 << 30) - 1
"""Protocol buffers hold no more."""


class AnyModel(ABC):
    """What can be asked of a model in any form. Every form holds its graph in ONNX's messages.

    `proto` is shared between users: edit `copy()` and give the result to `edited`.
    """

    proto: onnx.ModelProto
    file_name: ClassVar[str]
    """In a case's folder."""
    obstacle = ""
    """Why it cannot be edited, if its file holds more than a graph can."""

    @abstractmethod
    def copy(self) -> onnx.ModelProto: ...

    @abstractmethod
    def edited(self, proto: onnx.ModelProto) -> Self:
        """Another of the same form, which takes ownership of `proto`. Raises CaseError if there is an `obstacle`."""

    @cached_property
    def index(self) -> GraphIndex:
        return GraphIndex(self.proto.graph)

    @property
    @abstractmethod
    def size(self) -> int:
        """In bytes, with its weights."""

    @property
    @abstractmethod
    def digest(self) -> str: ...

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    @abstractmethod
    def with_inputs(self, declarations: Sequence[onnx.ValueInfoProto]) -> Self:
        """The inputs of those names are declared so instead."""

    @property
    def input_names(self) -> list[str]:
        """The graph's inputs that are not initializers, in order."""
        return [value.name for value in self.index.inputs]

    @property
    def output_names(self) -> list[str]:
        return [value.name for value in self.index.graph.output]

    @property
    def functions(self) -> Sequence[onnx.FunctionProto]:
        return self.proto.functions

    @property
    def is_quantised(self) -> bool:
        """As it stands, so that a toolchain has no say in its scales."""
        return any(is_quantised_op(node.op_type) for node in self.index.nodes)

    def real_values(self, tensor: str, array: Array) -> Array:
        """What the codes of a tensor stand for, where the model itself says so."""
        return array

    def span_of_codes(self, tensor: str) -> float:
        """The range that those can stand for. 0 for any other tensor."""
        return 0.0

    def check_files(self) -> None:  # noqa: B027 - one that is in memory has none
        """Raises CaseError if one is no longer the file that was read, so that the digest names another model."""

    def in_memory(self) -> Self:
        """One that names no file. Raises CaseError if it is too large for that."""
        return self


class Model(AnyModel):
    """An ONNX graph, with references to any large weights, which no edit copies. Read one with `weights.to_array`."""

    file_name = "model.onnx"

    def __init__(
        self, serialised: bytes, own_files: Sequence[Span] = (), *, proto: onnx.ModelProto | None = None
    ) -> None:
        """`own_files` are the user's, if a runtime would read this very model from them: the `.onnx`, then its data."""
        self.serialised = serialised
        self.own_files = own_files
        if proto is not None:
            self.proto = proto

    @classmethod
    def from_proto(cls, proto: onnx.ModelProto, own_files: Sequence[Span] = ()) -> Self:
        """Takes ownership of `proto`."""
        return cls(proto.SerializeToString(deterministic=True), own_files, proto=proto)

    def copy(self) -> onnx.ModelProto:
        return onnx.ModelProto.FromString(self.serialised)

    def edited(self, proto: onnx.ModelProto) -> Self:
        return self.from_proto(proto)

    @cached_property
    def proto(self) -> onnx.ModelProto:  # type: ignore[override]
        return self.copy()

    @property
    def opset(self) -> int:
        """The version of the default operator set, or 0 if the model uses none."""
        return max((entry.version for entry in self.proto.opset_import if entry.domain in STANDARD_DOMAINS), default=0)

    @cached_property
    def spans(self) -> list[Span]:
        """The weights that it refers to."""
        return list(filter(None, map(weights.span_of, self.proto.graph.initializer)))

    @cached_property
    def size(self) -> int:
        return weights.size_of(self._as_one_file)

    @cached_property
    def digest(self) -> str:
        """Of the files that toolchains get, wherever those are."""
        hasher = hashlib.sha256()
        for chunk in weights.content(self.own_files or self._as_one_file):
            hasher.update(chunk)
        return hasher.hexdigest()

    def check_files(self) -> None:
        for span in {span.path: span for span in (*self.own_files, *self.spans)}.values():
            span.check()

    def files(self, name: str) -> dict[str, list[Piece]]:
        """As it would be saved under that name: one file if it fits, else with its data beside it."""
        if self.size <= LARGEST_FILE:
            return {name: self._as_one_file}
        proto = self.copy()
        data = weights.with_data_file(proto, f"{name}.data")
        return {name: [proto.SerializeToString(deterministic=True)], f"{name}.data": data}

    def to_bytes(self) -> bytes:
        """With its weights. Raises CaseError if they do not fit one file."""
        if self.size > LARGEST_FILE:
            raise CaseError("this needs the model as one file, which holds under 2 GiB. Give it a part of the model.")
        return b"".join(weights.content(self._as_one_file))

    def with_inputs(self, declarations: Sequence[onnx.ValueInfoProto]) -> Self:
        declare_inputs((proto := self.copy()).graph, declarations)
        return self.from_proto(proto)

    def in_memory(self) -> Self:
        return type(self)(self.to_bytes()) if self.own_files or self.spans else self

    @cached_property
    def _as_one_file(self) -> list[Piece]:
        if len(self.own_files) == 1:
            return list(self.own_files)
        return weights.as_one_file(self.serialised) if self.spans else [self.serialised]


def in_real_values(model: AnyModel, samples: Sequence[Sample], tensors: Sequence[str] = ()) -> list[Sample]:
    """Of `tensors`, or of all. Beside their zero point, codes would make every error look small."""
    return [{name: model.real_values(name, own[name]) for name in tensors or own if name in own} for own in samples]


def declare_inputs(graph: onnx.GraphProto, declarations: Sequence[onnx.ValueInfoProto]) -> None:
    by_name = {value.name: value for value in declarations}
    for value in graph.input:
        if value.name in by_name:
            value.CopyFrom(by_name[value.name])
