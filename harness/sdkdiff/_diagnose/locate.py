"""Which nodes are at fault.

One run with every tensor exposed gives suspects. Only a group of nodes that fails when it is cut out is blamed, and
the search goes on until what is left of the model passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sdkdiff._core.status import Status
from sdkdiff._diagnose.layers import LayerError, errors_in, exposed_case
from sdkdiff._diagnose.patterns import Pattern
from sdkdiff._diagnose.probes import Probe, Prober
from sdkdiff._diagnose.search import answer_together, smallest_subset
from sdkdiff._graph import topology

Border = Literal["input", "output", "inner"]

_WINDOW = 6
_NEIGHBOURS = 6
_LARGEST_GROUP = 8
_CONTROLS = 3
_MOST_UNCONFIRMED = 3
CLEARLY_WRONG = 1.5
"""Among hundreds of healthy layers, one may just miss its budget."""


@dataclass(frozen=True)
class Fault:
    positions: tuple[int, ...]
    pattern: Pattern
    confirmed: bool = True
    """These nodes fail when cut out and run on the reference's activations."""


@dataclass(frozen=True)
class Location:
    faults: tuple[Fault, ...] = ()
    border: Border | None = None
    """Tensors are damaged on their way in, out, or from one core to another."""
    layers: tuple[LayerError, ...] = ()
    notes: tuple[str, ...] = ()
    harmless_facts: frozenset[str] = frozenset()
    """What B said about runs of pieces that passed."""


def locate(prober: Prober, whole: Probe) -> Location:
    """`whole` is what B did with the whole model, judged as a piece would be."""
    return _Hunt(prober, whole).run()


def faults_in_place(layers: Sequence[LayerError]) -> list[Fault]:
    """The layers whose own error is too large, where cutting them out is not possible or does not show it."""
    threshold = _threshold([layer.own_ratio or 0 for layer in layers])
    return [
        Fault(layer.positions, layer.pattern, confirmed=False)
        for layer in layers
        if layer.pattern and (layer.own_ratio or 0) >= threshold
    ]


def _threshold(ratios: Sequence[float]) -> float:
    return min(CLEARLY_WRONG, max(ratios, default=0))


class _Hunt:
    def __init__(self, prober: Prober, whole: Probe) -> None:
        self._prober = prober
        self._index = prober.pieces.index
        self._order = topology.branch_by_branch(self._index)
        self._left = list(self._order)
        self._faults: list[Fault] = []
        self._layers: list[LayerError] = []
        self._innocent: set[int] = set()
        self._notes: list[str] = []
        self._rest_fails = whole.fails or bool(prober.failed.verdict.piece)
        """While it does, even a narrow miss of the budget is worth following."""
        prober.remember(self._order, whole)

    def run(self) -> Location:
        border = None
        if not self._prober.failed.outcome.failure and len(self._order) > 1:
            self._expose()
            border = self._follow_suspects()
        if not border and not self._faults and (piece := self._prober.failed.verdict.piece):
            self._blame_smallest(self._failing([[node for node in self._order if self._index.labels[node] in piece]]))
        while not border and self._left and self._find_more():
            pass
        faults = self._faults
        if not faults and self._rest_fails and len(in_place := faults_in_place(self._layers)) <= _MOST_UNCONFIRMED:
            faults = in_place
        if self._prober.gave_up:
            self._notes.append("The search ran out of runs, so other nodes may be at fault too. Raise --max-runs.")
        elif self._rest_fails and not border:
            what = "What is left of the model" if self._faults else "The model"
            self._notes.append(
                f"{what} fails, but no group of up to {_LARGEST_GROUP} of its nodes was found that does."
            )
        faults.sort(key=lambda fault: fault.positions)
        if not border and faults and all(map(self._spans_two_cores, faults)):
            border = "inner"
        harmless = frozenset(self._prober.harmless_facts)
        return Location(tuple(faults), border, tuple(self._layers), tuple(self._notes), harmless)

    def _spans_two_cores(self, fault: Fault) -> bool:
        """Each of two nodes is right by itself, and nothing can have fused them: only the hand-over is left."""
        places = [self._prober.failed.outcome.placement.get(self._index.labels[node]) for node in fault.positions]
        return fault.confirmed and len(places) == len({place.offloaded for place in places if place}) == 2

    def _expose(self) -> None:
        prober = self._prober
        if exposed := exposed_case(prober.pieces, prober.failed.outcome.numerics.precision):
            outcome = prober.checker.runner.run(prober.failed.toolchain, exposed)
            prober.counter.add()
            self._layers = errors_in(prober.checker, prober.pieces, outcome)
            judged = [layer for layer in self._layers if layer.own_ratio is not None]
            self._innocent = {node for layer in judged if not layer.suspect for node in layer.positions}

    def _follow_suspects(self) -> Border | None:
        worst_first = sorted(self._layers, key=lambda layer: -(layer.own_ratio or 0))
        suspects = [layer.positions for layer in worst_first if layer.suspect]
        if not suspects:
            return None
        controls = self._controls({node for group in suspects for node in group})
        probes = self._prober.probe_all([*suspects, *controls])
        failing = [group for group, probe in zip(suspects, probes, strict=False) if probe.fails]
        if controls and all(probe.fails for probe in probes[len(suspects) :]):
            return self._blame_border(suspects)
        operators = {self._index.nodes[group[-1]].op_type for group in failing}
        if len(failing) == len(self._layers) and len(operators) > (1 if len(failing) > _WINDOW else 2):
            return self._blame_border(suspects)
        self._blame_smallest(failing)
        # A fault may need neighbours that are themselves computed rightly.
        lonely = [group for group in suspects if group not in failing and set(group) <= set(self._left)]
        around = [[*group, *topology.nearest_first(self._index, group, self._left)[:_NEIGHBOURS]] for group in lonely]
        self._blame_smallest(self._failing(around[:_MOST_UNCONFIRMED]), likeliest_first=True)
        self._blame_if_the_rest_passes([fault for fault in faults_in_place(self._layers) if fault.positions in lonely])
        return None

    def _blame_if_the_rest_passes(self, unconfirmed: list[Fault]) -> None:
        """For faults that need much of the model around them: wrong where they stand, and all is well without them."""
        nodes = {node for fault in unconfirmed for node in fault.positions}
        if (
            0 < len(unconfirmed) <= _MOST_UNCONFIRMED
            and nodes <= set(self._left)
            and self._prober.probe(self._left).fails
        ):
            rest = [node for node in self._left if node not in nodes]
            if self._prober.probe(rest).status is Status.PASS:
                self._faults += unconfirmed
                self._left = rest

    def _controls(self, suspects: set[int]) -> list[tuple[int, ...]]:
        """Layers that are right where they stand. If they fail when cut out, the fault goes wherever the cut goes."""
        placement, innocent = self._prober.failed.outcome.placement, self._innocent - suspects
        by_operator: dict[str, tuple[int, ...]] = {}
        for layer in self._layers:
            offloaded = layer.node not in placement or placement[layer.node].offloaded
            numeric = self._prober.pieces.slicer.values(layer.tensor)[0].dtype.kind == "f"
            if offloaded and numeric and all(node in innocent and not self._at_entry(node) for node in layer.positions):
                by_operator.setdefault(layer.operator, layer.positions)
        return list(by_operator.values())[:_CONTROLS]

    def _at_entry(self, node: int) -> bool:
        """It reads one of the model's inputs, or a tensor from another core."""
        index, placement = self._index, self._prober.failed.outcome.placement
        labels = (index.labels[other] for other in (node, *topology.producers(index, node)))
        cores = {placement[label].core for label in labels if label in placement}
        return len(cores) > 1 or any(value.name in index.reads[node] for value in index.inputs)

    def _blame_border(self, suspects: Sequence[Sequence[int]]) -> Border:
        # A damaged input makes one layer look wrong. Damaged outputs make most of the exposed ones look wrong.
        inner = [group for group in suspects if not any(map(self._at_entry, group))]
        if len(inner) < min(len(suspects), len(self._layers) / 4):
            self._faults = faults_in_place(self._layers)
            return "input"
        outputs = self._prober.pieces.case.model.output_names
        last = [layer.positions for layer in self._layers if layer.tensor in outputs]
        probes = zip(last, self._prober.probe_all(last), strict=True)
        self._faults = [Fault(tuple(group), probe.pattern) for group, probe in probes if probe.pattern]
        return "output"

    def _find_more(self) -> bool:
        """Look at what is not yet blamed. False when there is no more to find."""
        rest, found = self._prober.probe(self._left), len(self._faults)
        self._rest_fails = rest.fails or (self._rest_fails and not found)
        if rest.status is Status.PASS:
            return False
        if rest.status is Status.MISMATCH and self._prober.failed.outcome.failure and not self._prober.values_are_wrong:
            self._prober.look_for_wrong_values()
            return True
        if self._prober.values_are_wrong and (len(self._left) > 2 * _WINDOW or not rest.fails):
            self._sweep()
        elif rest.fails and found:
            self._try_lookalikes()
        if rest.fails and len(self._faults) == found:
            self._blame_smallest([self._left])
        return len(self._faults) > found

    def _sweep(self) -> None:
        """Short pieces, many to a run: in them a fault stands out from noise that would bury it in a deep network."""
        covers = [topology.windows(self._left, _WINDOW, offset) for offset in (0, _WINDOW // 2)]
        covers.append(topology.pairs_apart(self._index, self._left, [*covers[0], *covers[1]]))
        found = len(self._faults)
        for cover in covers:
            self._blame_smallest(self._failing(cover))
            if len(self._faults) > found:
                return

    def _try_lookalikes(self) -> None:
        for group in topology.lookalikes(self._index, self._faults[-1].positions, self._left):
            if not self._prober.probe(group).fails:
                return
            self._blame([group])

    def _failing(self, groups: Sequence[Sequence[int]]) -> list[Sequence[int]]:
        return [group for group, probe in zip(groups, self._prober.probe_all(groups), strict=True) if probe.fails]

    def _blame_smallest(self, groups: Sequence[Sequence[int]], *, likeliest_first: bool = False) -> None:
        def reorder(needed: list[int], others: list[int]) -> list[int]:
            return topology.nearest_first(self._index, needed, others)

        def fail(questions: list[list[int]]) -> list[bool]:
            return [probe.fails for probe in self._prober.probe_all(questions)]

        ratios = [probe.ratio for probe in self._prober.probe_all(groups)]
        threshold = _threshold(ratios) if self._rest_fails else CLEARLY_WRONG
        clear = [group for group in groups if self._prober.probe(group).ratio >= threshold]
        searches = [
            smallest_subset(group, likeliest_first=likeliest_first, reorder=reorder, most=_LARGEST_GROUP)
            for group in clear
        ]
        smallest = [group for group in answer_together(searches, fail) if len(group) <= _LARGEST_GROUP]
        self._blame(self._without_artefacts(smallest))

    def _without_artefacts(self, groups: list[list[int]]) -> list[list[int]]:
        """Drops the nodes that are right in place and fail only because the cut put them first."""
        doubtful = [group for group in groups if self._faults and len(group) == 1 and group[0] in self._innocent]
        longer = [[*topology.producers(self._index, group[0]), *group] for group in doubtful]
        real = [group[-1:] for group in self._failing([group for group in longer if set(group) <= set(self._left)])]
        return [group for group in groups if group not in doubtful or group in real]

    def _blame(self, groups: Sequence[Sequence[int]]) -> None:
        for group in groups:
            pattern = self._prober.probe(group).pattern
            if pattern and set(group) <= set(self._left):
                self._faults.append(Fault(tuple(sorted(group)), pattern))
                self._rest_fails = False
                self._left = [node for node in self._left if node not in group]
