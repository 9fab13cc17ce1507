"""Where B parts from A: the nodes that moved, and where the values first differ. No reference is asked who is right.

Both sides run with some inner tensors exposed. Exposing a tensor can undo a fusion, and so make a difference that the
real sessions lack. So the first look is only at the tensors between layers, which every compiler keeps. A tensor
inside a layer counts only if exposing it leaves that layer's result as it was, on both sides.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.discrepancy import comparable, distance
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.prober import Prober
from sdkdiff._check.settle import moved_nodes
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import NodePlacement, Sample
from sdkdiff._diagnose.explanation import Fault, Location
from sdkdiff._diagnose.layers import LayerDifference, exposable, inner_tensors, with_exposed
from sdkdiff._diagnose.patterns import Pattern, find_pattern
from sdkdiff._graph.index import GraphIndex, node_label, subgraphs
from sdkdiff._toolchains.forms import why_only_whole
from sdkdiff._verdict.operators import signal_tensors
from sdkdiff._verdict.subgraphs import Subgraphs

ROUNDING = 1e-5
"""As a share of the signal: about a hundred float32 roundings, which sums in another order stay below."""
_NEGLIGIBLE = 0.1
"""The share of a difference by which exposing tensors may move it."""
_MOST_TENSORS_TRIED = 6
"""Each takes a run. A LayerNormalization has three after its Sqrt, and a Gelu four."""
_WEIGHTED = frozenset(
    {"Conv", "ConvInteger", "ConvTranspose", "Gemm", "GRU", "LSTM", "MatMul", "MatMulInteger", "MatMulNBits"}
    | {"QLinearConv", "QLinearMatMul", "RNN"}
)
_FUSED_INTO_THE_NEXT = frozenset({"DequantizeLinear", "DynamicQuantizeLinear", "Pad", "Transpose"})


@dataclass(frozen=True)
class _Runs:
    a: Sequence[Sample]
    b: Sequence[Sample]

    def difference(self, *tensors: str) -> float:
        return distance(self.b, self.a, tensors)

    def keeps(self, before: "_Runs", *tensors: str) -> bool:
        moved = max(distance(self.a, before.a, tensors), distance(self.b, before.b, tensors))
        return moved <= _NEGLIGIBLE * before.difference(*tensors)


def trace_drift(oracle: Oracle) -> Location:
    """It takes up to ten runs on each side, and starts with a few samples: if the score fell, some that B lost."""
    before, after = oracle.seen.a, oracle.seen.b
    if not before or any(why_only_whole(side.toolchain, oracle.case) for side in (before, after)):
        return Location(notes=("Both sides must run parts of the model to be compared layer by layer.",))
    oracle.progress.stage = "comparing layers"
    case, outcomes = oracle.case, (before.outcome, after.outcome)
    try:
        if few := oracle.seen.lost_samples or oracle.few_samples:
            real = _Runs(*(outcome.on(few).outputs for outcome in outcomes))
            if (found := _Trace(oracle, case.with_samples(few), real).run()).faults:
                return found
        return _Trace(oracle, case, _Runs(*(outcome.outputs for outcome in outcomes))).run()
    except CaseError as error:
        return Location(notes=(f"The layers could not be compared: {error}",))


class _Trace:
    """`_tensors` are those seen to exist in both real sessions, in running order, and `_runs` holds their values."""

    def __init__(self, oracle: Oracle, case: Case, real: _Runs) -> None:
        self._oracle, self._case, self._real = oracle, case, real
        self._index = case.model.index
        self._subgraphs = Subgraphs(case, oracle.reference)
        signal = signal_tensors(self._index)
        self._order = [name for name in inner_tensors(case.model) if name in signal]
        self._tensors = [name for name in self._order if name in case.model.output_names]
        self._runs = real

    def run(self) -> Location:
        outputs = self._case.model.output_names
        self._tensors, self._runs = self._exposing(_layer_inputs(self._index))
        faithful = self._runs.keeps(self._real, *outputs)
        first, large = self._first_beyond(0), self._first_beyond(ROUNDING)
        if first is None:
            return Location(notes=("With the layers' inputs exposed, A and B agree.",))
        # A rounding difference grows by itself where it is quantised. One that a layer makes from equal inputs is new.
        amplified = large is not None and large != first and not self._differs_alone(large)
        source = self._narrowed(first if amplified or large is None else large)
        fault = Fault((self._index.producer[source],), self._pattern(source), confirmed=False)
        self._oracle.progress.on_finding(f"{self._index.labels[fault.positions[0]]}: {fault.pattern.text}")
        notes = [*self._layer_note(source), *(self._growth_note(large) if large and amplified else ())]
        if not faithful:
            notes.append("Exposing the layers' inputs changed the outputs, so the real sessions may differ elsewhere.")
        return Location((fault,), notes=tuple(notes), differences=tuple(map(self._row, self._tensors)))

    def _exposing(self, more: Sequence[str]) -> tuple[list[str], _Runs]:
        precision = self._oracle.seen.b.outcome.numerics.precision
        added = exposable(self._subgraphs, [name for name in self._order if name in more], precision)
        wanted = {*self._tensors, *added}
        if len(wanted) == len(self._tensors):
            return self._tensors, self._runs
        tensors = [name for name in self._order if name in wanted]
        return tensors, self._on_both(with_exposed(self._case, tensors, self._subgraphs))

    def _on_both(self, case: Case) -> _Runs:
        outcomes = [(side, self._oracle.run(side, case)) for side in (self._oracle.a, self._oracle.b) if side]
        for side, outcome in outcomes:
            if outcome.failure:
                raise CaseError(
                    f"{side.label} cannot run the model with its tensors exposed: {outcome.failure.message}"
                )
        return _Runs(*(outcome.outputs for _, outcome in outcomes))

    def _first_beyond(self, limit: float) -> str | None:
        return next((name for name in self._tensors if self._runs.difference(name) > limit), None)

    def _layer(self, tensor: str) -> list[int]:
        """The nodes between `tensor` and the known tensors before it."""
        known = {*self._tensors, *self._index.constants} - {tensor}
        return self._index.ancestors([tensor], stop_at=known)

    def _differs_alone(self, tensor: str) -> bool:
        alone = self._on_both(self._subgraphs.subgraph(self._layer(tensor), [tensor])).difference(tensor)
        return alone > max(ROUNDING, _NEGLIGIBLE * self._runs.difference(tensor))

    def _narrowed(self, last: str) -> str:
        """The first tensor that differs in the layer that ends in `last`, among those that the real sessions have."""
        limit = ROUNDING if self._runs.difference(last) > ROUNDING else 0
        inside = [name for node in self._layer(last) for name in self._index.nodes[node].output if name != last]
        tensors, unfused = self._exposing(inside)
        if unfused.keeps(self._runs, last):
            self._tensors, self._runs = tensors, unfused
            return self._first_beyond(limit) or last
        differing = [name for name in tensors if name in inside and unfused.difference(name) > limit]
        for name in differing[:_MOST_TENSORS_TRIED]:
            tensors, runs = self._exposing([name])
            if runs.keeps(self._runs, last) and runs.difference(name) > limit:
                self._tensors, self._runs = tensors, runs
                return name
        return last

    def _pattern(self, tensor: str) -> Pattern:
        size = self._runs.difference(tensor)
        if size <= ROUNDING:
            return Pattern("rounding", f"B first differs from A by float rounding, {size:.2g} of the signal")
        found = find_pattern(comparable(self._runs.b, self._runs.a, tensor))
        return Pattern(found.kind, f"B first differs from A by {size:.2g} of the signal: {_against_a(found.text)}")

    def _layer_note(self, tensor: str) -> list[str]:
        if (count := len(self._computing(tensor))) == 1:
            return []
        label = self._index.labels[self._index.producer[tensor]]
        return [f"{label} ends a layer of {count} nodes. No earlier one is seen to differ with all fusions in place."]

    def _growth_note(self, tensor: str) -> list[str]:
        nodes = self._computing(tensor)
        rounding = [node for node in nodes if "Quantize" in self._index.nodes[node].op_type]
        at = (rounding or nodes[-1:])[0]
        how = "tips values to the next code" if rounding else "is amplified"
        return [
            f"At {self._index.labels[at]} ({self._index.nodes[at].op_type}) the difference {how}, and grows to "
            f"{self._runs.difference(tensor):.2g} of the signal. Given equal inputs, A and B agree on that layer."
        ]

    def _computing(self, tensor: str) -> list[int]:
        order = set(self._order)
        return [node for node in self._layer(tensor) if not order.isdisjoint(self._index.nodes[node].output)]

    def _row(self, tensor: str) -> LayerDifference:
        node = self._index.producer[tensor]
        label, operator = self._index.labels[node], self._index.nodes[node].op_type
        return LayerDifference(label, operator, tensor, self._runs.difference(tensor))


def _layer_inputs(index: GraphIndex) -> list[str]:
    """What each node with weights reads, from before the nodes that a compiler may fold into it."""
    tensors = []
    for node in index.nodes:
        if node.op_type in _WEIGHTED and not index.constants.isdisjoint(node.input[1:]):
            name = node.input[0]
            while name in index.producer and index.nodes[index.producer[name]].op_type in _FUSED_INTO_THE_NEXT:
                name = index.nodes[index.producer[name]].input[0]
            tensors.append(name)
    return tensors


def _against_a(pattern: str) -> str:
    return pattern.replace("the reference", "A's values")


def locate_moves(prober: Prober, *, lost_only: bool) -> Location:
    """Which nodes B runs on another core than A does.

    With `lost_only`, just those that fell back to the host and dragged the others along: one run on each side.
    """
    seen, index = prober.oracle.seen, prober.subgraphs.index
    before, after = seen.a.placement if seen.a else {}, seen.b.placement
    labels = _lost(before, after) if lost_only else moved_nodes(before, after)
    owners = _owners(index)
    moved = {owners[label]: label for label in reversed(labels) if label in owners}
    blamed = sorted((lost_only and _lost_by_themselves(prober, sorted(moved))) or moved)
    faults = tuple(Fault((node,), _move(before[moved[node]], after[moved[node]])) for node in blamed)
    others = len(moved) - len(blamed)
    note = f"{others} more fell back with them, though B offloads each of those by itself as well as A does."
    return Location(faults, notes=(note,) if others else ())


def _lost(before: Mapping[str, NodePlacement], after: Mapping[str, NodePlacement]) -> list[str]:
    return [label for label in moved_nodes(before, after) if not after[label].offloaded]


def _lost_by_themselves(prober: Prober, nodes: Sequence[int]) -> list[int]:
    """A node that an SDK refuses can split a partition, or take the whole of it to the host."""
    oracle = prober.oracle
    if len(nodes) < 2 or not oracle.control:
        return []
    try:
        apart = prober.subgraphs.apart([[node] for node in nodes])
    except CaseError:
        return []
    lost = _lost(oracle.run(oracle.control, apart).placement, oracle.run(oracle.b, apart).placement)
    return [node for node in nodes if prober.subgraphs.index.labels[node] in lost]


def _owners(index: GraphIndex) -> dict[str, int]:
    """By label, each node's position. One inside an If or a Loop has that of the outermost."""
    owners = {}
    for position, node in enumerate(index.nodes):
        pending = [node]
        while pending:
            inner = pending.pop()
            owners[node_label(inner)] = position
            pending.extend(nested for graph in subgraphs(inner) for nested in graph.node)
    return owners


def _move(before: NodePlacement, after: NodePlacement) -> Pattern:
    return Pattern("moved", f"moved from {before.core} to {after.core}{after.reason and ': '}{after.reason}")
