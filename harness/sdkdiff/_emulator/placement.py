"""From nodes to layers: which are offloaded, and which merge into the layer before them."""

import math
from collections.abc import Iterable

import numpy as np

from sdkdiff._emulator.arithmetic import NO_LIMITS
from sdkdiff._emulator.calibration import Calibration
from sdkdiff._emulator.features import objection, table_key
from sdkdiff._emulator.graph import Graph, Node
from sdkdiff._emulator.kernels.weights import given_grids, has_given_grids
from sdkdiff._emulator.kinds import Kind, NoKernel, kind_of, operands
from sdkdiff._emulator.layers import Layer, gain_and_offset
from sdkdiff._emulator.patterns import PATTERNS, find_pattern
from sdkdiff._emulator.target import Target

_QUANTISING = (Kind.QUANTISE, Kind.DEQUANTISE)


def place(graph: Graph, target: Target, calibration: Calibration) -> list[Layer]:
    """Every node in exactly one layer, in an order in which they can run."""
    layers = _fused(_Placer(graph, target, calibration).layers(), graph, target)
    if target.scheme.prequantised:
        _keep_float_on_host(layers, graph, target)
    return layers


class _Placer:
    def __init__(self, graph: Graph, target: Target, calibration: Calibration) -> None:
        self._graph = graph
        self._target = target
        self._calibration = calibration

    def layers(self) -> list[Layer]:
        by_node: dict[Node, Layer] = {}
        names = [name for name in PATTERNS if name in self._target.operators]
        for node in self._graph.nodes if names else ():
            group = find_pattern(node, self._graph, names)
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
        if kind in (Kind.AFFINE, Kind.QUANTISE):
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


def _fused(layers: list[Layer], graph: Graph, target: Target) -> list[Layer]:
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


def _can_absorb(layer: Layer, follower: Layer, graph: Graph, target: Target) -> bool:
    if layer.quantised_to or layer.kind is Kind.DEQUANTISE or follower.kind not in (Kind.AFFINE, Kind.QUANTISE):
        return False
    if follower.kind is Kind.QUANTISE:
        return True
    if follower.head.op in ("Relu", "Clip"):
        return layer.kind is not Kind.MOVE
    if layer.limits != NO_LIMITS or graph.shape(follower.outputs[0]) != graph.shape(layer.outputs[0]):
        return False
    if layer.kind in (Kind.AFFINE, Kind.NORMALISE):
        return True
    if layer.kind is None or not layer.kind.has_weights:
        return False
    gain, offset = gain_and_offset(follower.head, graph)
    # Weights that come with a grid must stay as they are.
    keeps_weights = bool(np.all(gain == 1)) or not has_given_grids(layer.head, graph, target.scheme)
    after_channels = 2 if layer.kind is Kind.CONV else 0
    return keeps_weights and all(_is_per_channel(part.shape, after_channels) for part in (gain, offset))


def _is_per_channel(shape: tuple[int, ...], axes_after_channels: int) -> bool:
    return math.prod(shape) in (1, *shape[::-1][axes_after_channels : axes_after_channels + 1])


def _keep_float_on_host(layers: list[Layer], graph: Graph, target: Target) -> None:
    """Offload only what has a grid from the model for every operand and for its result."""
    on_grid = {name for name, tensor in graph.types.items() if tensor.dtype.kind in "iu"}
    on_grid.update(name for name, node in graph.dequantised.items() if _has_one_grid(node, graph))
    for layer in layers:
        if layer.on_host or layer.kind is None:
            continue
        keeps_grid = layer.kind in (Kind.MOVE, Kind.DEQUANTISE) and layer.head.op not in ("Resize", "Upsample")
        weights_given = not layer.kind.has_weights or has_given_grids(layer.head, graph, target.scheme)
        if on_grid.issuperset(layer.inputs) and weights_given and (layer.quantised_to or keeps_grid):
            on_grid.update(layer.outputs)
        else:
            layer.on_host = "it computes in float, and only quantised operators are offloaded"
    # A DequantizeLinear that no offloaded layer reads would be a subgraph that does nothing.
    read = {name for layer in layers if not layer.on_host for name in layer.inputs}
    made = {name for layer in layers if not layer.on_host for name in layer.outputs}
    for layer in layers:
        if layer.kind is Kind.DEQUANTISE and layer.outputs[0] not in read and layer.inputs[0] not in made:
            layer.on_host = layer.on_host or "it only converts between nodes on the host"


def _has_one_grid(dequantiser: Node, graph: Graph) -> bool:
    try:
        return kind_of(dequantiser, graph) is Kind.DEQUANTISE
    except NoKernel:
        return False
