"""Made-up inputs that a model can accept: indices in range, no negative roots, no division by zero."""

import threading
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx

from sdkdiff._cases import limits
from sdkdiff._cases.guessed_shapes import GuessedShapes
from sdkdiff._cases.named_inputs import named_values
from sdkdiff._cases.signature import DType, Port, input_ports, kind_of, port_of
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import Model
from sdkdiff._graph.shapes import inferred
from sdkdiff._worker import values

SAMPLE_COUNT = 2
_ITEMS_IN_A_SEQUENCE = 3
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
    return tuple(
        {name: array for port in ports for name, array in maker.make(port, number).items()}
        for number in range(count if ports else 1)
    )


class InputMaker:
    """Draws each input from the range that the operators downstream of it allow."""

    def __init__(self, model: Model, seed: int = 0) -> None:
        self._model = model
        self._seed = seed
        self._shapes = GuessedShapes(input_ports(model))

    def make(self, port: Port, number: int) -> Sample:
        """The input's named arrays. An optional is present."""
        random = generator(self._seed, port.name, number)

        def drawn(containers: Sequence[str]) -> object:
            match containers:
                case ["seq", *inner]:
                    return [drawn(inner) for _ in range(_ITEMS_IN_A_SEQUENCE)]
                case ["map", *_]:
                    keys = self._keys(port)
                    return dict(zip(keys, self._tensor(port, (len(keys),), number, random), strict=True))
                case [_, *inner]:
                    return drawn(inner)
            return self._tensor(port, self._shapes.of(port), number, random)

        return values.to_arrays({port.name: drawn(port.containers)})

    def _tensor(self, port: Port, shape: tuple[int, ...], number: int, random: np.random.RandomState) -> Array:
        dtype = np.dtype(np.float32) if port.dtype is None else port.dtype
        limits.check_tensor_size(f"input {port.name}", shape, dtype.itemsize)
        kind = kind_of(dtype)
        if (named := named_values(port, shape, number, self._shapes)) is not None:
            drawn = named
        elif kind == "string":
            drawn = _WORDS[random.randint(0, len(_WORDS), shape)]
        elif kind == "bool":
            drawn = random.randint(0, 2, shape)
        elif kind == "integer":
            drawn = self._integers(port, shape, dtype, random)
        elif domain := self._domain(port.name):
            drawn = random.uniform(*domain, shape)
        else:
            drawn = random.standard_normal(shape)
        return np.asarray(drawn).astype(dtype, order="C")

    def _keys(self, port: Port) -> list[int] | list[str]:
        """Those that a DictVectorizer knows, since it ignores all others."""
        for attribute in (attribute for node, _ in self._uses(port.name) for attribute in node.attribute):
            if attribute.name.endswith("_vocabulary"):
                return [word.decode(errors="replace") for word in attribute.strings] or list(attribute.ints)
        return list(_WORDS) if port.has_text_keys else list(range(len(_WORDS)))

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
        graph = inferred(self._model.proto, through_values=False)
        return {value.name: port_of(value).dims for value in (*graph.input, *graph.value_info, *graph.output)}
