"""Made-up inputs that a model can accept: indices in range, no negative roots, no division by zero."""

import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx

from sdkdiff._cases import limits
from sdkdiff._cases.case import MADE_UP_INPUTS
from sdkdiff._cases.shapes import Shape
from sdkdiff._cases.signature import UNNAMED, DType, Port, input_ports, kind_of, port_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import AnyModel
from sdkdiff._graph.shapes import typed_graph
from sdkdiff._graph.weights import to_array
from sdkdiff._worker import values

SAMPLE_COUNT = 2
_MOST_GUESSES_NOTED = 4
"""A decoder has two dynamic inputs for each layer."""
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
_IMAGE_SIDE = 64  # A multiple of 32, which networks that halve and double their planes need.
_SEQUENCE_LENGTH = 16
_CACHE = re.compile(r"past|cache|(^|[._])(kv|pkv)([._0-9]|$)", re.IGNORECASE)
_ENCODER = re.compile(r"encoder|cross", re.IGNORECASE)
_FEWEST_AXES_OF_A_CACHE = 3
_SAMPLE_RATE = 16_000  # What speech models are trained at.


def generator(*key: object) -> np.random.RandomState:
    """A stream that depends on `key` alone, valid until this thread's next call. numpy never changes this kind."""
    if not hasattr(_local, "state"):
        _local.state = np.random.RandomState()  # Making one costs twenty times as much as seeding it.
    state: np.random.RandomState = _local.state
    state.seed(zlib.crc32(repr(key).encode()))
    return state


def seeded_inputs(model: AnyModel, count: int = SAMPLE_COUNT, seed: int = 0) -> tuple[Sample, ...]:
    """Raises CaseError if an input's rank is unknown or its size is beyond the limit."""
    maker = InputMaker(model, seed)
    ports = input_ports(model)
    return tuple(
        {name: array for port in ports for name, array in maker.make(port, number).items()}
        for number in range(count if ports else 1)
    )


def made_up_inputs(model: AnyModel, notes: list[str]) -> tuple[Sample, ...]:
    """For a user's model that has none, with notes on all that was guessed."""
    inputs, ports = seeded_inputs(model), input_ports(model)
    notes.append(MADE_UP_INPUTS)
    for name, position in _noise_scales(model):
        for sample in inputs:
            np.put(sample[name], position, 0, mode="wrap")
        notes.append(f"{name}[{position}] scales the model's random noise, so it was set to 0.")
    shapes, dynamic = _GuessedShapes(ports), [port for port in ports if port.shape is None]
    for port in dynamic[:_MOST_GUESSES_NOTED]:
        guess = "x".join(map(str, shapes.of(port)))
        notes.append(f"The shape of {port.name} is dynamic, and {guess} was guessed. Set it with --shape.")
    if more := dynamic[_MOST_GUESSES_NOTED:]:
        notes.append(f"So were {len(more)} more shapes. --shape AXIS=SIZE sets an axis in all that have it.")
    return inputs


class InputMaker:
    """Draws each input from the range that the operators downstream of it allow."""

    def __init__(self, model: AnyModel, seed: int = 0) -> None:
        self._model = model
        self._seed = seed
        self._shapes = _GuessedShapes(input_ports(model))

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
        if (named := _named_values(port, shape, number, self._shapes)) is not None:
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
        if bound := self.bound_of(port):
            low, high = 0, min(bound, int(np.iinfo(dtype).max) + 1)
        elif self._domain(port.name):
            low, high = 1, 5
        elif dtype in (np.uint8, np.int8):
            low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max) + 1
        else:
            low, high = _SMALL_INTEGERS
        return np.asarray(random.randint(low, high, shape, dtype=np.int64))

    def bound_of(self, port: Port) -> int | None:
        """If the input is an index, the number of places that it can name."""
        uses = (node for node, position in self._uses(port.name) if position == 1 and node.op_type in _INDEXERS)
        return min(map(self._index_bound, uses), default=None)

    def _index_bound(self, node: onnx.NodeProto) -> int:
        """How many places the node can index. Where that is unknown only 0 is safe."""
        table = self._model.index.initializers.get(node.input[0])
        dims = tuple(table.dims) if table is not None else self._inferred.get(node.input[0]) or ()
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
        indexed = dims if node.op_type.endswith("ND") else dims[axis:][:1]
        return max(1, min((dim if isinstance(dim, int) else 1 for dim in indexed), default=1))

    @cached_property
    def _inferred(self) -> dict[str, tuple[int | str, ...] | None]:
        graph = typed_graph(self._model)
        return {value.name: port_of(value).dims for value in (*graph.input, *graph.value_info, *graph.output)}


class _GuessedShapes:
    """Sizes for the dynamic axes, such that a transformer's tokens, mask and cache agree.

    With a key-value cache, the inputs are one step of decoding: the only use that every export allows.
    """

    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports = sorted((port for port in ports if port.dims), key=lambda port: len(port.dims or ()))
        self._caches = [port for port in self._ports if _is_cache(port) and not _ENCODER.search(port.name)]
        # Axes of one name get one size, that of the input with the highest rank.
        pairs = (pair for port in self._ports for pair in zip(port.dims or (), self._alone(port), strict=True))
        self._symbols = {dim: size for dim, size in pairs if isinstance(dim, str) and dim != UNNAMED}

    def of(self, port: Port) -> Shape:
        if port.dims is None:
            raise CaseError(f"input {port.name} declares no shape. Give it with --shape {port.name}=1x3x224x224.")
        sizes = [self._named(dim, size) for dim, size in zip(port.dims, self._alone(port), strict=True)]
        if self._caches and _is_mask(port) and not _ENCODER.search(port.name) and isinstance(port.dims[-1], str):
            sizes[-1] = self.past + self.tokens
        return tuple(sizes)

    @property
    def past(self) -> int:
        """How many tokens the cache holds."""
        if not self._caches:
            return 0
        dims, shape = self._caches[0].dims or (), self.of(self._caches[0])
        dynamic = [size for dim, size in zip(dims, shape, strict=True) if isinstance(dim, str)]
        return max(dynamic) if dynamic and max(dynamic) > 1 else shape[-2]

    @property
    def tokens(self) -> int:
        """How many new tokens, or frames, a sample has."""
        fed = [port for port in self._ports if _holds_tokens(port)]
        whole = [port for port in fed if port.dtype is not None and kind_of(port.dtype) == "integer"]
        if not fed:
            return 1
        shape = self.of((whole or fed)[0])
        if whole or self._caches:
            return shape[1]
        dynamic = [size for dim, size in zip(fed[0].dims or (), shape, strict=True) if isinstance(dim, str)]
        return max(dynamic or shape)

    def _named(self, dim: int | str, default: int) -> int:
        """Exporters name some axes by a sum, such as `past_sequence_length + 1`."""
        terms = [term.strip() for term in str(dim).split("+")]
        if len(terms) > 1 and all(term.isdecimal() or term in self._symbols for term in terms):
            return sum(int(term) if term.isdecimal() else self._symbols[term] for term in terms)
        return self._symbols.get(str(dim), default) if isinstance(dim, str) else dim

    def _alone(self, port: Port) -> list[int]:
        dims = port.dims or ()
        if _is_cache(port):
            last = max((axis for axis, dim in enumerate(dims) if isinstance(dim, str)), default=0)
            sizes = [_SEQUENCE_LENGTH if axis == last > 0 else 1 for axis in range(len(dims))]
        elif self._caches and not _ENCODER.search(port.name):
            sizes = [1] * len(dims)
        elif len(dims) >= 4 and _is_mask(port) and dims[1] == 1 and any(len(p.dims or ()) < 4 for p in self._ports):
            sizes = [1, *[_SEQUENCE_LENGTH] * len(dims)]
        elif len(dims) >= 4:
            sizes = [1, _IMAGE_SIDE if len(dims) == 4 and dims[3] in (1, 3, 4) else 3, *[_IMAGE_SIDE] * len(dims)]
        else:
            sizes = [_SEQUENCE_LENGTH] if len(dims) == 1 else [1, _SEQUENCE_LENGTH, _SEQUENCE_LENGTH]
        return [
            dim if isinstance(dim, int) else 1 if "batch" in dim.lower() else size
            for dim, size in zip(dims, sizes, strict=False)
        ]


def _is_mask(port: Port) -> bool:
    return "mask" in port.name.lower() and bool(port.dims)


def _is_cache(port: Port) -> bool:
    return len(port.dims or ()) >= _FEWEST_AXES_OF_A_CACHE and bool(_CACHE.search(port.name))


def _holds_tokens(port: Port) -> bool:
    return len(port.dims or ()) > 1 and not (_is_mask(port) or _is_cache(port) or _ENCODER.search(port.name))


def _named_values(port: Port, shape: Shape, number: int, shapes: _GuessedShapes) -> Array | None:
    """For sample `number` of an input whose name says what it must be, such as a mask or a length. Else None."""
    name, kind = port.name.lower(), "float" if port.dtype is None else kind_of(port.dtype)
    if _is_mask(port) and kind != "string":
        kept = _kept_tokens(shape, number, pad_at_start=shapes.past > 0)
        return 1 - kept if "padding" in name else kept
    if kind == "bool" and "use_cache" in name:
        return np.full(shape, shapes.past > 0)
    if kind == "float" and len(shape) <= 1 and re.fullmatch(r"scales?|speed|temperature|length_scale", name):
        return np.ones(shape)
    if kind != "integer":
        return None
    if shape and re.fullmatch(r"(\w*_)?(position_ids|cache_position|positions)", name):
        return np.broadcast_to(shapes.past + np.arange(shape[-1]), shape)
    size = _size_named(name, shapes) if np.prod(shape[1:]) == 1 else None
    return None if size is None else np.full(shape, size)


def _size_named(name: str, shapes: _GuessedShapes) -> int | None:
    if re.fullmatch(r"sr|sampl(e|ing)_rate", name):
        return _SAMPLE_RATE
    if name == "seqlens_k":  # GroupQueryAttention's: the position of the last token.
        return shapes.past + shapes.tokens - 1
    if not re.search(r"(^|_)(seq)?len(s|gths?)?$", name):
        return None
    return shapes.past if "past" in name else shapes.tokens + (shapes.past if "total" in name else 0)


def _kept_tokens(shape: Shape, number: int, *, pad_at_start: bool) -> Array:
    """All ones; after the first sample, with a quarter padded out as in a short sentence. Decoders pad the start."""
    mask = np.ones(shape)
    if number:
        mask[..., shape[-1] - shape[-1] // 4 :] = 0
    return mask[..., ::-1] if pad_at_start else mask


def _noise_scales(model: AnyModel) -> list[tuple[str, int]]:
    """The inputs that scale a model's random noise, as a voice's do. With them at zero, it has one right answer.

    Each is an input's name and a flat position in it. Only single numbers count, so data is never zeroed.
    """
    index, ports = model.index, input_ports(model)
    single = {port.name for port in ports if port.shape is not None and set(port.shape) <= {1}}
    lists = {port.name for port in ports if port.shape is not None and len(port.shape) == 1}
    found = []
    for factor in _factors_of_noise(index) if len(ports) > 1 else ():
        node = index.nodes[index.producer[factor]] if factor in index.producer else None
        if factor in single:
            found.append((factor, 0))
        elif node and node.op_type == "Gather" and node.input[0] in lists:
            found.extend((node.input[0], position) for position in _single_index(index, node.input[1]))
    return sorted(set(found))


def _factors_of_noise(index: GraphIndex) -> Iterator[str]:
    noise = {name for node in index.nodes if node.op_type.startswith("Random") for name in node.output}
    for node in index.nodes if noise else ():
        if node.op_type == "Mul" and not noise.isdisjoint(node.input):
            yield from (name for name in node.input if name not in noise)
            noise.update(node.output)


def _single_index(index: GraphIndex, name: str) -> list[int]:
    tensor = index.initializers.get(name)
    if name in index.producer and (node := index.nodes[index.producer[name]]).op_type == "Constant":
        tensor = next(
            (attribute.t for attribute in node.attribute if attribute.type == onnx.AttributeProto.TENSOR), None
        )
    positions = [] if tensor is None else to_array(tensor).ravel().tolist()
    return positions if len(positions) == 1 else []
