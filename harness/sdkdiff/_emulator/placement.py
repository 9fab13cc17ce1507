"""From nodes to layers: which are computed as one, where each runs, and at how many bits."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from sdkdiff._emulator.arithmetic import NO_LIMITS
from sdkdiff._emulator.calibration import Calibration
from sdkdiff._emulator.features import objection, table_key
from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.kernels.linear import given_grids, has_given_grids
from sdkdiff._emulator.layers import Layer, LayerKind, NoKernel, gain_and_offset, kind_of, operands
from sdkdiff._emulator.target import CompileTarget

_QUANTISING = (LayerKind.QUANTISE, LayerKind.DEQUANTISE)
_WIDE = 16


def place(graph: Graph, target: CompileTarget, calibration: Calibration) -> list[Layer]:
    """Every node in exactly one layer, in an order in which they can run."""
    layers = _fused(_Placer(graph, target, calibration).layers(), graph, target)
    if target.scheme.prequantised:
        _keep_float_on_host(layers, graph, target)
    return layers


class _Placer:
    def __init__(self, graph: Graph, target: CompileTarget, calibration: Calibration) -> None:
        self._graph = graph
        self._target = target
        self._calibration = calibration

    def layers(self) -> list[Layer]:
        by_node: dict[Node, Layer] = {}
        names = [name for name in _PATTERNS if name in self._target.operators]
        for node in self._graph.nodes if names else ():
            group = _find_pattern(node, self._graph, names)
            if group and by_node.keys().isdisjoint(group.nodes) and not self._pattern_objection(group):
                by_node.update(dict.fromkeys(group.nodes, group))
        return list(dict.fromkeys(by_node.get(node) or self._single(node) for node in self._graph.nodes))

    def _pattern_objection(self, layer: Layer) -> str:
        return (
            next(filter(None, map(self._target.denial, layer.nodes)), "")
            or self._tensor_objection([*layer.inputs, *layer.outputs])
            or self._table_objection(layer.pattern, layer.head)
        )

    def _single(self, node: Node) -> Layer:
        graph, target = self._graph, self._target
        key = table_key(node, graph)
        written_as = graph.written_as.get(node.label, node.op)
        if written_as != node.proto.op_type and node.op != "QuantizeLinear" and written_as not in target.operators:
            key = written_as
        if reason := target.denial(node) or ("" if target.operators.get(key) else self._table_objection(key, node)):
            return Layer(None, [node], [], on_host=reason)
        try:
            kind = kind_of(node, graph)
            if kind.has_weights:
                given_grids(node, graph, target.scheme)
        except NoKernel as obstacle:
            return Layer(None, [node], [], on_host=str(obstacle))
        inputs = operands(node, kind, graph)
        reason = self._tensor_objection([*inputs, *node.outputs]) or self._table_objection(key, node)
        if kind in _QUANTISING and not target.scheme.prequantised:
            reason = "the model's own scales are not imported"
        layer = Layer(kind, [node], inputs, on_host=reason)
        if kind in (LayerKind.AFFINE, LayerKind.QUANTISE):
            layer.absorb(node, graph)
        return layer

    def _table_objection(self, key: str, node: Node) -> str:
        return objection(self._target.operators, key, node, self._graph, self._target.scheme.bits)

    def _tensor_objection(self, names: Iterable[str]) -> str:
        calibration = self._calibration
        for name in names:
            if name in calibration.dynamic:
                return "its shape depends on the data"
            if name in calibration.shape_arithmetic and name not in self._graph.constants:
                return "it computes with shapes"
            if len(self._graph.shape(name)) > self._target.max_rank:
                return f"a tensor has more than {self._target.max_rank} dimensions"
            if name in calibration.statistics and not calibration.statistics[name].finite:
                return "calibration met NaN or infinity in it"
        return ""


def _fused(layers: list[Layer], graph: Graph, target: CompileTarget) -> list[Layer]:
    fused = []
    ending_in: dict[str, Layer] = {}
    for layer in layers:
        before = ending_in.get(layer.inputs[0]) if layer.inputs and not layer.on_host else None
        if before and graph.only_consumer(layer.inputs[0]) and _can_absorb(before, layer, graph, target):
            before.absorb(layer.head, graph)
            layer = before
        else:
            fused.append(layer)
            if layer.head.op == "Clip" and not target.lone_clip:
                layer.on_host = layer.on_host or "Clip is offloaded only as the limits of the layer before it"
        if not layer.on_host and len(layer.outputs) == 1:
            ending_in[layer.outputs[0]] = layer
    return fused


def _can_absorb(layer: Layer, follower: Layer, graph: Graph, target: CompileTarget) -> bool:
    if (
        layer.quantised_to
        or layer.kind is LayerKind.DEQUANTISE
        or follower.kind not in (LayerKind.AFFINE, LayerKind.QUANTISE)
    ):
        return False
    if follower.kind is LayerKind.QUANTISE:
        return True
    if follower.head.op in ("Relu", "Clip"):
        return layer.kind is not LayerKind.MOVE
    if layer.limits != NO_LIMITS or graph.shape(follower.outputs[0]) != graph.shape(layer.outputs[0]):
        return False
    if layer.kind in (LayerKind.AFFINE, LayerKind.NORMALISE):
        return True
    if layer.kind is None or not layer.kind.has_weights:
        return False
    gain, offset = gain_and_offset(follower.head, graph)
    # Weights that come with a grid must stay as they are.
    keeps_weights = bool(np.all(gain == 1)) or not has_given_grids(layer.head, graph, target.scheme)
    after_channels = 2 if layer.kind is LayerKind.CONV else 0
    return keeps_weights and all(_is_per_channel(part.shape, after_channels) for part in (gain, offset))


def _is_per_channel(shape: tuple[int, ...], axes_after_channels: int) -> bool:
    return math.prod(shape) in (1, *shape[::-1][axes_after_channels : axes_after_channels + 1])


def _keep_float_on_host(layers: list[Layer], graph: Graph, target: CompileTarget) -> None:
    """Offload only what has a grid from the model for every operand and for its result."""
    on_grid = {name for name, tensor in graph.types.items() if tensor.dtype.kind in "iu"}
    on_grid.update(name for name, node in graph.dequantised.items() if _has_one_grid(node, graph))
    for layer in layers:
        if layer.on_host or layer.kind is None:
            continue
        moves = layer.kind in (LayerKind.MOVE, LayerKind.DEQUANTISE)
        keeps_grid = moves and layer.head.op not in ("Resize", "Upsample")
        weights_given = not layer.kind.has_weights or has_given_grids(layer.head, graph, target.scheme)
        if on_grid.issuperset(layer.inputs) and weights_given and (layer.quantised_to or keeps_grid):
            on_grid.update(layer.outputs)
        else:
            layer.on_host = "it computes in float, and only quantised operators are offloaded"
    # A DequantizeLinear that no offloaded layer reads would be a subgraph that does nothing.
    read = {name for layer in layers if not layer.on_host for name in layer.inputs}
    made = {name for layer in layers if not layer.on_host for name in layer.outputs}
    for layer in layers:
        if layer.kind is LayerKind.DEQUANTISE and layer.outputs[0] not in read and layer.inputs[0] not in made:
            layer.on_host = layer.on_host or "it only converts between nodes on the host"


def _has_one_grid(dequantiser: Node, graph: Graph) -> bool:
    try:
        return kind_of(dequantiser, graph) is LayerKind.DEQUANTISE
    except NoKernel:
        return False


def partition(layers: Sequence[Layer], max_subgraphs: int | None) -> list[list[Layer]]:
    """Stages that alternate between the host and the accelerator. Each offloaded stage is one subgraph.

    If there are too many subgraphs, those with the fewest layers of weights go to the host.
    """
    stages = _stages(layers)
    subgraphs = [stage for stage in stages if not stage[0].on_host]
    if max_subgraphs is None or len(subgraphs) <= max_subgraphs:
        return stages
    for subgraph in sorted(subgraphs, key=_worth, reverse=True)[max_subgraphs:]:
        for layer in subgraph:
            layer.on_host = f"its subgraph is over the limit of {max_subgraphs}"
    return _stages(layers)


def _worth(subgraph: Sequence[Layer]) -> tuple[int, int]:
    return sum(bool(layer.kind and layer.kind.has_weights) for layer in subgraph), len(subgraph)


def _stages(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Each layer joins the earliest stage on its core at which its inputs are ready. Odd stages are offloaded."""
    ready: dict[str, int] = {}
    stages = defaultdict(list)
    for layer in layers:
        number = max((ready.get(name, 0) for name in layer.reads), default=0)
        number += number % 2 == bool(layer.on_host)
        stages[number].append(layer)
        ready.update(dict.fromkeys(layer.outputs, number))
    return [stages[number] for number in sorted(stages)]


def assign_widths(layers: Sequence[Layer], graph: Graph, target: CompileTarget) -> None:
    """Mixed precision: how many bits each layer's output and weights get."""
    scheme = target.scheme
    chosen = _within_latency([layer for layer in layers if layer.kind and layer.kind.has_weights], graph, target)
    wanted_wide: set[str] = set()
    for layer in reversed(layers):
        wide = layer in chosen or _is_named(layer, target.wide_outputs) or not wanted_wide.isdisjoint(layer.outputs)
        layer.bits = _WIDE if wide else scheme.widths.get(layer.outputs[0], scheme.bits)
        wide_weights = wide or _is_named(layer, target.wide_weights)
        layer.weight_bits = _WIDE if wide_weights else scheme.widths.get(layer.head.input(1), scheme.weight_bits)
        # These cannot change a tensor's width, so their inputs must have it already.
        if wide and layer.kind in (LayerKind.MOVE, LayerKind.CONCAT):
            wanted_wide.update(layer.inputs)


def _is_named(layer: Layer, names: Collection[str]) -> bool:
    return any(name in names for node in layer.nodes for name in (node.label, *node.outputs))


def _within_latency(layers: Sequence[Layer], graph: Graph, target: CompileTarget) -> set[Layer]:
    """Latency is taken to be the number of products, with those of a 16-bit layer counted twice.

    The first and last layers are tried first, and then those whose weights lose most to one 8-bit scale.
    """
    if target.latency_factor <= 1 or not layers:
        return set()

    def products(layer: Layer) -> float:
        shape = graph.shape(layer.core_outputs[0])
        channels = shape[1 if layer.kind is LayerKind.CONV else -1]
        return math.prod(shape) / channels * graph.constants[layer.head.inputs[1]].size

    def peak_to_mean(layer: Layer) -> float:
        sizes = np.abs(graph.constants[layer.head.inputs[1]])
        return float(sizes.max() / sizes.mean()) if sizes.any() else 0.0

    spare = (target.latency_factor - 1) * sum(map(products, layers))
    chosen = set()
    for layer in dict.fromkeys([layers[0], layers[-1], *sorted(layers, key=peak_to_mean, reverse=True)]):
        if products(layer) <= spare:
            spare -= products(layer)
            chosen.add(layer)
    return chosen


def _find_pattern(first: Node, graph: Graph, names: Sequence[str]) -> Layer | None:
    """The layer for the one of the patterns in `names` that starts at `first`.

    An importer recognises such a group, though it might take none of its nodes alone.
    """
    for name in names:
        kind, match = _PATTERNS[name]
        nodes = match(first, graph)
        if nodes and _is_closed(nodes, graph):
            nodes.sort(key=lambda node: node.position)
            return Layer(kind, nodes, graph.variables(first), pattern=name)
    return None


def _chain(first: Node, graph: Graph, *ops: str) -> list[Node]:
    """`first` and the nodes that follow it in a row, if their types are `ops`. `A|B` stands for either."""
    nodes: list[Node] = []
    node: Node | None = first
    for choices in ops:
        if node is None or node.op not in choices.split("|"):
            return []
        nodes.append(node)
        node = graph.only_consumer(node.outputs[0])
    return nodes


def _is_closed(nodes: Sequence[Node], graph: Graph) -> bool:
    """The group reads one float tensor, and only its last result is needed outside it."""
    inner = {name for node in nodes for name in node.outputs}
    outer = {name for node in nodes for name in graph.variables(node)} - inner
    last = max(nodes, key=lambda node: node.position)
    hidden = inner.difference(last.outputs)
    return (
        len(outer) == 1
        and all(name in graph.types and graph.dtype(name) == np.float32 for name in inner | outer)
        and all(0 not in graph.shape(name) for name in inner | outer)
        and all(name not in graph.outputs and set(graph.consumers(name)).issubset(nodes) for name in hidden)
    )


def _has_scalar_constants(nodes: Sequence[Node], graph: Graph) -> bool:
    constants = [graph.constants[name] for node in nodes for name in node.inputs if name in graph.constants]
    return all(values.size == 1 and values.ndim <= 1 for values in constants)


def _gelu(first: Node, graph: Graph) -> list[Node]:
    """x * (1 + erf(x / sqrt(2))) / 2, with the halving first or last."""
    nodes = _chain(first, graph, "Div|Mul", "Erf", "Add", "Mul", "Mul") or _chain(
        first, graph, "Div|Mul", "Erf", "Add", "Mul"
    )
    if len(nodes) == 5 and not _is_closed(nodes, graph):
        nodes.pop()
    for name in graph.variables(nodes[3]) if nodes else ():
        halving = graph.producer(name)
        if halving and halving.op == "Mul" and name not in first.inputs and halving not in nodes:
            nodes.append(halving)
    return nodes if _has_scalar_constants(nodes, graph) else []


def _layer_norm(first: Node, graph: Graph) -> list[Node]:
    """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) over the last axis."""
    start = _chain(first, graph, "ReduceMean", "Sub")
    if not start or start[1].inputs != [first.inputs[0], first.outputs[0]]:
        return []
    centred = start[1].outputs[0]
    for square in graph.consumers(centred):
        rest = _chain(square, graph, "Pow|Mul", "ReduceMean", "Add", "Sqrt", "Div")
        if (
            rest
            and _is_square(square, centred, graph)
            and all(_averages_last_axis(node, graph) for node in (first, rest[1]))
            and len(graph.variables(rest[2])) == 1
            and rest[4].inputs[0] == centred
            and _has_scalar_constants(rest, graph)
        ):
            return start + rest
    return []


def _is_square(node: Node, name: str, graph: Graph) -> bool:
    if node.op == "Mul":
        return node.inputs == [name, name]
    return node.inputs[1] in graph.constants and bool((graph.constants[node.inputs[1]] == 2).all())


def _averages_last_axis(node: Node, graph: Graph) -> bool:
    if graph.variables(node) != node.inputs[:1] or node.inputs[0] not in graph.types:
        return False
    last = len(graph.shape(node.inputs[0])) - 1
    return list(graph.argument(node, 1, "axes", ())) in ([-1], [last]) and bool(node.attributes.get("keepdims", 1))


def _channel_shuffle(first: Node, graph: Graph) -> list[Node]:
    nodes = _chain(first, graph, "Reshape", "Transpose", "Reshape")
    if not nodes or list(nodes[1].attributes.get("perm", ())) != [0, 2, 1, 3, 4] or not _is_closed(nodes, graph):
        return []
    before, split, after = map(graph.shape, (first.inputs[0], first.outputs[0], nodes[2].outputs[0]))
    return nodes if before == after == (split[0], math.prod(split[1:3]), *split[3:]) else []


_PATTERNS: dict[str, tuple[LayerKind, Callable[[Node, Graph], list[Node]]]] = {
    "ChannelShuffle": (LayerKind.MOVE, _channel_shuffle),
    "GeluPattern": (LayerKind.LOOKUP, _gelu),
    "LayerNormPattern": (LayerKind.NORMALISE, _layer_norm),
}
