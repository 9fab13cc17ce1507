"""Which nodes are at fault.

One run with every tensor exposed gives suspects. Only a group of nodes that fails when it is cut out is blamed, and
the search goes on until what is left of the model passes.
"""

from collections.abc import Iterable, Sequence

from sdkdiff._check.prober import Probe, Prober
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.search import answer_together, smallest_subset
from sdkdiff._core.status import Status
from sdkdiff._diagnose import cuts
from sdkdiff._diagnose.explanation import CLEARLY_WRONG, Border, Fault, Location, faults_in_place, threshold_among
from sdkdiff._diagnose.layers import LayerError, exposed_case, own_errors
from sdkdiff._diagnose.patterns import pattern_in
from sdkdiff._graph import topology

_WINDOW = 6
"""Enough for a fusion, such as Pad, Conv, Add and Relu with a quantiser at each end, and still little noisy."""
_LARGEST_GROUP = 8
"""Proving each node of a group needed takes runs, and a larger group tells its reader little."""
_MOST_UNCONFIRMED = 3
"""More layers that are wrong in place and right when cut out point at the run, and not at the layers."""

Group = Sequence[int]


def locate(prober: Prober, whole: Probe) -> Location:
    """`whole` is what B did with the whole model, judged as a subgraph would be."""
    return _FaultSearch(prober, whole).run()


class _FaultSearch:
    """Moves nodes from `_left` to `_faults` or `_fused`, until what is left passes or nothing more is found.

    - Every node that depends on an input is in exactly one of the three, and none ever moves back. So the search ends,
      no node is blamed twice, and one fault cannot hide another.
    - A confirmed fault failed when cut out, A did better on it, and it passed with any one of its nodes taken away.
    - `_rest_fails` says that `_left` is known to hold a fault. Only then is a narrow miss of the budget followed.
    - `_layers` come from one run in which nothing could be fused. They say where to look first. They are believed
      without a cut only for a few layers, and those faults are marked as not confirmed.
    """

    def __init__(self, prober: Prober, whole: Probe) -> None:
        self._prober = prober
        self._index = prober.subgraphs.index
        self._left = topology.branch_by_branch(self._index)
        self._faults: list[Fault] = []
        self._fused: list[int] = []
        self._layers: list[LayerError] = []
        self._exposed = Outcome()
        self._rest_fails = whole.fails or bool(prober.oracle.failure.nodes)
        self._constant_outputs = [
            name for name in prober.subgraphs.case.model.output_names if name in self._index.constants
        ]
        if not self._constant_outputs:
            prober.remember(self._left, whole)

    def run(self) -> Location:
        prober, border = self._prober, None
        if not prober.failed.outcome.failure and len(self._left) > 1:
            self._expose()
            border = self._follow_suspects()
        if not border:
            self._follow_the_comparison()
            # A comparison that names nodes has been through all the others already.
            while self._left and not (prober.oracle.failure.nodes and self._faults) and self._find_more():
                pass
            self._last_resorts()
        faults = sorted(self._faults, key=lambda fault: fault.positions)
        if not border and faults and all(cuts.spans_two_cores(prober, fault) for fault in faults):
            border = "inner"
        notes, harmless = self._notes(border), frozenset(prober.harmless_facts)
        return Location(tuple(faults), border, tuple(self._layers), notes, harmless, tuple(self._fused))

    def _expose(self) -> None:
        oracle, subgraphs = self._prober.oracle, self._prober.subgraphs
        if case := exposed_case(subgraphs, self._prober.failed.outcome.numerics.precision):
            self._exposed = oracle.run(oracle.b, case)
            self._layers = own_errors(oracle, subgraphs, self._exposed)

    def _follow_suspects(self) -> Border | None:
        worst_first = sorted(self._layers, key=lambda layer: -(layer.own_ratio or 0))
        suspects = [layer.positions for layer in worst_first if layer.suspect]
        if not suspects:
            return None
        controls = cuts.control_layers(self._prober, self._layers)
        self._prober.probe_all([*suspects, *controls])
        if cuts.follows_the_cut(self._prober, self._layers, controls):
            border, self._faults = cuts.boundary_at_fault(self._prober, self._layers)
            return border
        failing = self._failing(suspects)
        self._blame_smallest(failing)
        # A fault may need neighbours that are themselves computed rightly.
        lonely = [group for group in suspects if group not in failing and self._is_left(group)]
        around = [[*group, *topology.nearest_first(self._index, group, self._left)[:_WINDOW]] for group in lonely]
        self._blame_smallest(self._failing(around[:_MOST_UNCONFIRMED]), likeliest_first=True)
        self._blame_if_the_rest_passes([fault for fault in faults_in_place(self._layers) if fault.positions in lonely])
        return None

    def _blame_if_the_rest_passes(self, unconfirmed: list[Fault]) -> None:
        """For faults that need much of the model around them: wrong where they stand, and all is well without them."""
        nodes = [node for fault in unconfirmed for node in fault.positions]
        if 0 < len(unconfirmed) <= _MOST_UNCONFIRMED and self._is_left(nodes) and self._prober.probe(self._left).fails:
            rest = [node for node in self._left if node not in nodes]
            if self._prober.probe(rest).status is Status.PASS:
                self._faults += unconfirmed
                self._left = rest

    def _follow_the_comparison(self) -> None:
        """A layer-wise comparison names the layers that are worse than A's, and the subgraphs beyond their budgets."""
        failure, positions = self._prober.oracle.failure, {self._index.labels[node]: node for node in self._left}

        def left_of(subgraphs: Iterable[Sequence[str]]) -> list[Group]:
            groups = [[positions.get(label, -1) for label in labels] for labels in subgraphs]
            return [group for group in groups if group and self._is_left(group)]

        if failure.worse:
            self._blame(self._failing(left_of([label] for label in failure.nodes)))
        beyond = [each.nodes for each in failure.b.layers.subgraphs if each.failure] if failure.b.layers else []
        self._blame_smallest(self._failing(left_of(labels for labels in beyond if len(labels) == 1)))
        self._blame_smallest(self._failing(left_of(dict.fromkeys([*beyond, failure.nodes]))))

    def _find_more(self) -> bool:
        """Look at what is not yet blamed. False when there is no more to find."""
        prober, before = self._prober, len(self._left)
        rest = prober.probe(self._left)
        self._rest_fails = rest.fails or (self._rest_fails and not self._faults and not self._fused)
        if rest.status is Status.PASS:
            return False
        if rest.status is Status.MISMATCH and prober.failed.outcome.failure and not prober.values_are_wrong:
            prober.look_for_wrong_values()
            return True
        if prober.values_are_wrong and (before > 2 * _WINDOW or not rest.fails):
            self._sweep()
        elif rest.fails and self._faults:
            self._try_lookalikes()
        if rest.fails and len(self._left) == before:
            self._blame_smallest([self._left])
        return len(self._left) < before

    def _sweep(self) -> None:
        """Short subgraphs, many to a run: in them a fault stands out from the noise of a deep network."""
        before = len(self._left)
        covers = [topology.windows(self._left, _WINDOW, offset) for offset in (0, _WINDOW // 2)]
        covers.append(topology.pairs_apart(self._index, self._left, [*covers[0], *covers[1]]))
        for cover in covers:
            self._blame_smallest(self._failing(cover))
            if len(self._left) < before:
                return

    def _try_lookalikes(self) -> None:
        for group in topology.lookalikes(self._index, self._faults[-1].positions, self._left):
            if not self._prober.probe(group).fails:
                return
            self._blame([group])

    def _last_resorts(self) -> None:
        """For a model that fails though no subgraph does: a constant output, or a layer wrong in place."""
        if self._faults or not self._rest_fails:
            return
        if fault := cuts.fault_in_constants(self._prober, self._index.ancestors(self._constant_outputs)):
            self._faults, self._rest_fails = [fault], False
        elif len(in_place := faults_in_place(self._layers)) <= _MOST_UNCONFIRMED:
            real = self._without_fused([fault.positions for fault in in_place if self._is_left(fault.positions)])
            self._faults = [fault for fault in in_place if fault.positions in real]

    def _is_left(self, group: Group) -> bool:
        return set(group) <= set(self._left)

    def _failing(self, groups: Sequence[Group]) -> list[Group]:
        return [group for group, probe in zip(groups, self._prober.probe_all(groups), strict=True) if probe.fails]

    def _blame_smallest(self, groups: Sequence[Group], *, likeliest_first: bool = False) -> None:
        def reorder(needed: list[int], others: list[int]) -> list[int]:
            return topology.nearest_first(self._index, needed, others)

        def fail(questions: list[list[int]]) -> list[bool]:
            return [probe.fails for probe in self._prober.probe_all(questions)]

        ratios = [probe.ratio for probe in self._prober.probe_all(groups)]
        threshold = threshold_among(ratios) if self._rest_fails else CLEARLY_WRONG
        searches = [
            smallest_subset(group, likeliest_first=likeliest_first, reorder=reorder, most=_LARGEST_GROUP)
            for group, ratio in zip(groups, ratios, strict=True)
            if ratio >= threshold
        ]
        smallest = [group for group in answer_together(searches, fail) if len(group) <= _LARGEST_GROUP]
        self._blame(self._without_fused(self._without_first_in_line(smallest)))

    def _without_first_in_line(self, groups: Sequence[Group]) -> list[Group]:
        """Drops the nodes that are right in place and fail only because the cut put them first."""
        innocent = cuts.innocent_nodes(self._layers)
        doubtful = [group for group in groups if self._faults and len(group) == 1 and group[0] in innocent]
        longer = [[*topology.producers(self._index, group[0]), *group] for group in doubtful]
        real = [group[-1:] for group in self._failing([group for group in longer if self._is_left(group)])]
        return [group for group in groups if group not in doubtful or group in real]

    def _without_fused(self, groups: Sequence[Group]) -> list[Group]:
        """Only a suspect can be fused away: what fails when cut out and not when exposed is a fusion itself."""
        suspects = {node for layer in self._layers if layer.suspect for node in layer.positions}
        doubtful = [group for group in groups if suspects.issuperset(group)]
        if not doubtful or cuts.exposure_explains(self._prober, self._exposed, len(doubtful)):
            return list(groups)
        fused = cuts.fused_away(self._prober, doubtful)
        self._fused += [node for group in fused for node in group]
        self._left = [node for node in self._left if node not in self._fused]
        return [group for group in groups if group not in fused]

    def _blame(self, groups: Sequence[Group]) -> None:
        for group in groups:
            probe = self._prober.probe(group)
            if probe.fails and self._is_left(group):
                fault = cuts.with_constants_examined(
                    self._prober, Fault(tuple(sorted(group)), pattern_in(probe.discrepancy))
                )
                self._faults.append(fault)
                self._rest_fails = False
                self._left = [node for node in self._left if node not in group]
                names = " + ".join(self._index.labels[node] for node in fault.positions)
                self._prober.oracle.progress.on_finding(f"{names}: {fault.pattern.text}")

    def _notes(self, border: Border | None) -> tuple[str, ...]:
        if self._prober.gave_up:
            return ("The search ran out of runs, so other nodes may be at fault too. Raise --max-runs.",)
        if self._rest_fails and not border:
            what = "What is left of the model" if self._faults else "The model"
            return (f"{what} fails, but no group of up to {_LARGEST_GROUP} of its nodes was found that does.",)
        return ()
