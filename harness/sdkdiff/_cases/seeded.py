"""Made-up inputs that a model can accept: indices in range, no negative roots, no division by zero."""

import threading
import zlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import onnx

from sdkdiff._cases import limits
from sdkdiff._cases.signature import DType, Port, input_ports, kind_of, port_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import Model

SAMPLE_COUNT = 2
_IMAGE_SIDE = 64  # A multiple of 32, which networks that halve and double their planes need.
_SEQUENCE_LENGTH = 16
_SMALL_INTEGERS = (0, 8)
_WORDS = np.array(["edge", "Model", "runs", "on", "the", "DSP"], dtype=object)
_POSITIVE = (0.25, 4.0)
_DOMAINS = {
    **dict.fromkeys([("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("Pow", 0), ("ReduceLogSum", 0)], _POSITIVE),
    **dict.fromkeys([("Div", 1), ("Mod", 1), ("BatchNormalization", 4)], _POSITIVE),
    **dict.fromkeys([("QuantizeLinear", 1), ("DequantizeLinear", 1)], (0.02, 0.05)),
    **dict.fromkeys([("Asin", 0), ("Acos", 0), ("Atanh", 0), ("Tan", 0), ("GridSample", 1)], (-0.9, 0.9)),
    ("Acosh", 0): (1.25, 4.0),
}
"""By operator and input position, a range on which the operator is defined and well behaved."""
_CARRIERS = frozenset(
    {"Cast", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Identity", "Reshape", "Resize", "Slice"}
    | {"SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
    | {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin"}
    | {"Add", "Clip", "Max", "Min", "Mul", "ReduceSum", "Relu", "Sum"}
)
"""Operators whose output keeps, near enough, the range of their data."""
_EVERY_INPUT_IS_DATA = frozenset({"Add", "Concat", "Max", "Min", "Mul", "Sum"})
_INDEXERS = frozenset({"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"})
_SIZE_TAKERS = frozenset({"Expand", "Tile", "TopK"})
_local = threading.local()


def generator(*key: object) -> np.random.RandomState:
    """A stream that depends on `key` alone, valid until this thread's next call. numpy never changes this kind."""
    if not hasattr(_local, "state"):
        _local.state = np.random.RandomState()  # Making one costs twenty times as much as seeding it.
    state: np.random.RandomState = _local.state
    state.seed(zlib.crc32(repr(key).encode()))
    return state


def seeded_inputs(model: Model, count: int = SAMPLE_COUNT, seed: int = 0) -> tuple[Sample, ...]:
    """Raises CaseError if an input's rank is unknown or its size is beyond the limit."""
    maker = InputMaker(model, seed)
    ports = input_ports(model)
    return tuple({port.name: maker.make(port, number) for port in ports} for number in range(count if ports else 1))


def guessed_shape(port: Port) -> tuple[int, ...]:
    if port.dims is None:
        raise CaseError(f"input {port.name} declares no shape. Give it with --shape {port.name}=1x3x224x224.")
    sizes = [1, 3, *[_IMAGE_SIDE] * len(port.dims)] if len(port.dims) >= 4 else [1, _SEQUENCE_LENGTH, _SEQUENCE_LENGTH]
    if len(port.dims) == 4 and port.dims[3] in (1, 3, 4):
        sizes[1] = _IMAGE_SIDE
    if len(port.dims) == 1:
        sizes[0] = _SEQUENCE_LENGTH
    return tuple(size if isinstance(dim, str) else dim for dim, size in zip(port.dims, sizes, strict=False))


class InputMaker:
    """Draws each input from the range that the operators downstream of it allow."""

    def __init__(self, model: Model, seed: int = 0) -> None:
        self._model = model
        self._seed = seed

    def make(self, port: Port, number: int) -> Array:
        dtype = np.dtype(np.float32) if port.dtype is None else port.dtype
        shape = tuple(self._symbols.get(str(dim), size) for dim, size in self._guesses(port))
        limits.check_tensor_size(f"input {port.name}", shape, dtype.itemsize)
        random = generator(self._seed, port.name, number)
        kind = kind_of(dtype)
        if kind == "string":
            values = _WORDS[random.randint(0, len(_WORDS), shape)]
        elif "mask" in port.name.lower() and shape:
            values = _mask(shape, number)
        elif kind == "bool":
            values = random.randint(0, 2, shape)
        elif kind == "integer":
            values = self._integers(port, shape, dtype, random)
        elif domain := self._domain(port.name):
            values = random.uniform(*domain, shape)
        else:
            values = random.standard_normal(shape)
        return np.asarray(values).astype(dtype)

    @staticmethod
    def _guesses(port: Port) -> list[tuple[int | str, int]]:
        return list(zip(port.dims or (), guessed_shape(port), strict=True))

    @cached_property
    def _symbols(self) -> dict[str, int]:
        """Axes of one name get one size, that of the input with the highest rank."""
        ports = sorted((port for port in input_ports(self._model) if port.dims), key=lambda port: len(port.dims or ()))
        pairs = (pair for port in ports for pair in self._guesses(port))
        return {dim: size for dim, size in pairs if isinstance(dim, str) and dim != "?"}

    def _uses(self, name: str) -> Iterator[tuple[onnx.NodeProto, int]]:
        """Each node that the values of `name` reach more or less unchanged, and the position at which they do."""
        index = self._model.index
        pending, seen = [name], {name}
        while pending:
            tensor = pending.pop()
            for node in (index.nodes[at] for at in index.consumers.get(tensor, ())):
                for position in (position for position, read in enumerate(node.input) if read == tensor):
                    yield node, position
                    if node.op_type in _CARRIERS and (position == 0 or node.op_type in _EVERY_INPUT_IS_DATA):
                        pending.extend(output for output in node.output if output not in seen)
                        seen.update(node.output)

    def _domain(self, name: str) -> tuple[float, float] | None:
        domains = [_DOMAINS[use] for node, at in self._uses(name) if (use := (node.op_type, at)) in _DOMAINS]
        if not domains:
            return None
        low, high = max(low for low, _ in domains), min(high for _, high in domains)
        return (low, high) if low < high else domains[0]

    def _integers(self, port: Port, shape: tuple[int, ...], dtype: DType, random: np.random.RandomState) -> Array:
        uses = [node for node, position in self._uses(port.name) if position == 1]
        if len(shape) == 1 and shape[0] and any(node.op_type == "Reshape" for node in uses):
            return np.array([1] * (shape[0] - 1) + [-1])
        if any(node.op_type in _SIZE_TAKERS for node in uses):
            return np.ones(shape)
        if bounds := [self._index_bound(node) for node in uses if node.op_type in _INDEXERS]:
            low, high = 0, min(*bounds, int(np.iinfo(dtype).max) + 1)
        elif self._domain(port.name):
            low, high = 1, 5
        elif dtype in (np.uint8, np.int8):
            low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max) + 1
        else:
            low, high = _SMALL_INTEGERS
        return np.asarray(random.randint(low, high, shape, dtype=np.int64))

    def _index_bound(self, node: onnx.NodeProto) -> int:
        """How many places the node can index. Where that is unknown only 0 is safe."""
        table = self._model.index.initializers.get(node.input[0])
        dims = tuple(table.dims) if table is not None else self._inferred.get(node.input[0]) or ()
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
        indexed = dims if node.op_type.endswith("ND") else dims[axis:][:1]
        return max(1, min((dim if isinstance(dim, int) else 1 for dim in indexed), default=1))

    @cached_property
    def _inferred(self) -> dict[str, tuple[int | str, ...] | None]:
        try:
            graph = onnx.shape_inference.infer_shapes(self._model.to_bytes()).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            graph = self._model.proto.graph
        return {value.name: port_of(value).dims for value in (*graph.input, *graph.value_info, *graph.output)}


def _mask(shape: tuple[int, ...], number: int) -> Array:
    """All ones; after the first sample, with the last quarter padded out as in a short sentence."""
    mask = np.ones(shape)
    if number:
        mask[..., shape[-1] - shape[-1] // 4 :] = 0
    return mask
