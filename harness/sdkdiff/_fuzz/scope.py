"""Which models to generate: what the user's own are made of, for `--like`, and what the toolchains can take."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, defs, helper

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import run_unjudged
from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Precision
from sdkdiff._fuzz.draft import Shape
from sdkdiff._fuzz.operators import OPERATORS
from sdkdiff._graph.edit import attribute, is_standard, make_model
from sdkdiff._graph.model import Model
from sdkdiff._graph.shapes import inferred
from sdkdiff._toolchains.toolchain import Toolchain

_WIDEST_AXIS = 1024
_COVERED_BY_IDIOMS = {"Shape": "computed reshape", "DequantizeLinear": "QuantizeLinear"}
OLDEST_OPSET = 11
NEWEST_OPSET = 25
"""The last that the rules were checked against."""


@dataclass(frozen=True)
class Likeness:
    operators: Counter[str] = field(default_factory=Counter)
    followers: Mapping[str, Counter[str]] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[Shape]] = field(default_factory=dict)
    """By operator, the shapes of its first input, with 0 for an axis of unknown size."""
    sizes: Sequence[int] = ()
    habits: Mapping[tuple[str, str], Sequence[Hashable]] = field(default_factory=dict)
    opsets: Sequence[int] = ()
    quantised: bool = False
    unknown: Sequence[str] = ()
    """Their operators that the table lacks."""


def likeness_of(models: Iterable[Model]) -> Likeness:
    """Takes operator types, attributes and sizes, and never a weight or a name."""
    counts: Counter[str] = Counter()
    followers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    shapes: defaultdict[str, list[Shape]] = defaultdict(list)
    habits: defaultdict[tuple[str, str], list[Hashable]] = defaultdict(list)
    sizes: set[int] = set()
    opsets: set[int] = set()
    for model in models:
        index, known_shapes = model.index, _shapes(model)
        opsets.add(model.opset)
        sizes.update(size for shape in known_shapes.values() for size in shape)
        for node in (index.nodes[position] for position in index.live_nodes):
            name = _row_name(node)
            counts[name] += 1
            readers = [index.nodes[at] for output in node.output for at in index.consumers.get(output, ())]
            followers[name].update(row for row in map(_row_name, readers) if row in OPERATORS)
            if node.input and node.input[0] in known_shapes:
                shapes[name].append(known_shapes[node.input[0]])
            for item in node.attribute:
                habits[name, item.name].extend(_plain_values(node, item))
    return Likeness(
        operators=Counter({name: count for name, count in counts.items() if name in OPERATORS}),
        followers=dict(followers),
        shapes=dict(shapes),
        sizes=sorted(size for size in sizes if 1 < size <= _WIDEST_AXIS),
        habits=dict(habits),
        opsets=sorted(opsets),
        quantised="QuantizeLinear" in counts,
        unknown=sorted(name for name in counts if name not in OPERATORS),
    )


def _row_name(node: onnx.NodeProto) -> str:
    if not is_standard(node):
        return f"{node.domain}.{node.op_type}"
    return _COVERED_BY_IDIOMS.get(node.op_type, node.op_type)


def _shapes(model: Model) -> dict[str, Shape]:
    graph = inferred(model.proto)
    shapes = {
        value.name: tuple(max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim)
        for value in (*graph.input, *graph.value_info, *graph.output)
        if value.type.tensor_type.HasField("shape")
    }
    return {**shapes, **{tensor.name: tuple(tensor.dims) for tensor in graph.initializer}}


def _plain_values(node: onnx.NodeProto, item: onnx.AttributeProto) -> list[Hashable]:
    value = attribute(node, item.name)
    if isinstance(value, int | float):
        return [round(value, 6)]
    return [value] if isinstance(value, str) else list(item.ints)


@dataclass(frozen=True)
class Scope:
    """What the toolchains can take, and what the user cares for."""

    newest_opset: int
    exact_floats: bool = True
    """Every toolchain computes in float32. If not, models hold no other float type and no step function of a float."""
    like: Likeness = field(default_factory=Likeness)


def require_any_model(toolchains: Sequence[Toolchain]) -> None:
    for toolchain in toolchains:
        if not toolchain.profile.takes_any_model:
            raise UsageError(
                f"{toolchain.name} cannot run the ONNX models that fuzz makes. "
                "To fuzz a board or another converter, put it behind command:run=PROGRAM."
            )


def scope_of(checker: Checker, sides: Sequence[Toolchain], like: Likeness) -> Scope:
    """`sides` has every toolchain in every variant."""
    newest = min(NEWEST_OPSET, defs.onnx_opset_version(), *(side.profile.max_opset or NEWEST_OPSET for side in sides))
    if newest < OLDEST_OPSET:
        raise UsageError(f"fuzz makes models of opset {OLDEST_OPSET} or later, and a toolchain stops at {newest}.")
    for side in {side.base + str(side.options.get("run", "")): side for side in sides}.values():
        newest = _newest_that_runs(checker, side, newest)
    return Scope(newest, all(side.numerics.precision is Precision.FLOAT32 for side in sides), like)


def _newest_that_runs(checker: Checker, toolchain: Toolchain, at_most: int) -> int:
    """Even a declared ceiling is tried, so that a toolchain that runs nothing is not taken for one without faults."""
    for opset in range(at_most, OLDEST_OPSET - 1, -1):
        failure = run_unjudged(checker, toolchain, _probe(opset)).failure
        if failure is None:
            return opset
    assert failure is not None
    raise UsageError(
        f"{toolchain.name} cannot run even a single Relu at any opset from {OLDEST_OPSET} to {at_most}: "
        f"{failure.status}: {failure.message}"
    )


def _probe(opset: int) -> Case:
    shape = (1, 2, 4, 4)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    model = make_model(opset, "fuzz", node=[helper.make_node("Relu", ["x"], ["y"], "relu")], input=[x], output=[y])
    sample = {"x": np.linspace(-1, 1, 32, dtype=np.float32).reshape(shape)}
    return Case("probe", Model.from_proto(model), (sample, sample))
