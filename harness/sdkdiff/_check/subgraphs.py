"""The oracle's questions about groups of nodes, which are cut out and fed the reference's activations.

A probe is more lenient than `Oracle.ask` in two ways, since it looks for a cause and not for a reproducer. Any failure
that can account for the case's counts, and A only has to do better on the subgraph: it need not pass it.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked
from sdkdiff._check.discrepancy import Discrepancy, discrepancy_in
from sdkdiff._check.growth import MODEL_FACTOR, growth, layer_growth
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._verdict.error_size import error_size, paired
from sdkdiff._verdict.subgraphs import Subgraphs
from sdkdiff._verdict.verdict import Symptom


@dataclass(frozen=True)
class Probe:
    """What B did with one subgraph."""

    status: Status
    fails: bool = False
    """In a way that can account for the case's failure, and that A does not share."""
    ratio: float = 0.0
    """The error as a multiple of its limit; infinite for a failure to run."""
    discrepancy: Discrepancy = field(default_factory=Discrepancy)
    facts: tuple[str, ...] = ()
    """Of its run, if it had one to itself."""


_NO_ANSWER = Probe(Status.BROKEN)


class Prober:
    """Groups that share no node go side by side in one model, and no group is run twice.

    Wrong values show in each group's own outputs. A failure to run does not, so then each group has a run to itself.
    """

    def __init__(self, oracle: Oracle, most_runs: float = math.inf, samples: Sequence[int] = ()) -> None:
        """`most_runs` caps the oracle's count. With `samples`, only the inputs of those numbers are used."""
        self.oracle = oracle.for_subgraphs()
        case, failed = oracle.case, oracle.failure.b
        if samples:
            case, failed = case.with_samples(samples), dataclasses.replace(failed, outcome=failed.outcome.on(samples))
        self.failed = failed
        # A layer-wise comparison calibrates on the inputs, and what it found there may not show in wider ranges.
        calibration = () if oracle.failure.nodes else case.calibration
        bare = Case(case.name, case.model, case.inputs, calibration, encodings=case.encodings)
        self.subgraphs = Subgraphs(bare, self.oracle.reference)
        self.gave_up = False
        self.values_are_wrong = failed.outcome.failure is None and failed.verdict.symptom is not Symptom.SHAPE
        self._within_budget = failed.status.passing
        """Then A's own error is the only limit that B is beyond."""
        self._most_runs = most_runs
        self._known: dict[frozenset[int], Probe] = {}

    def whole(self) -> Probe:
        """The run that is at hand, judged as a subgraph's would be."""
        failed = self.failed
        if self.oracle.failure.nodes or not (failed.outcome.outputs or failed.outcome.failure):
            return Probe(Status.INCONCLUSIVE)
        if failed.outcome.failure:
            return Probe(failed.status, True, math.inf, Discrepancy(failed.outcome.failure))
        try:
            case = self.settled(self.subgraphs.case)
        except CaseError:
            return _NO_ANSWER
        checked = self.oracle.judged(failed.toolchain, case, failed.outcome)
        return self._failing(case, checked) if checked.status.faulty or self._within_budget else Probe(checked.status)

    def look_for_wrong_values(self) -> None:
        """For when the nodes that stop the model from running are found, and the rest runs but is wrong."""
        self.values_are_wrong = True
        self._known = {group: probe for group, probe in self._known.items() if probe.status is not Status.MISMATCH}

    @property
    def harmless_facts(self) -> set[str]:
        return {fact for probe in self._known.values() if probe.status.passing for fact in probe.facts}

    def remember(self, group: Sequence[int], probe: Probe) -> None:
        self._known[frozenset(group)] = probe

    def probe(self, group: Sequence[int]) -> Probe:
        return self.probe_all([group])[0]

    def probe_all(self, groups: Sequence[Sequence[int]]) -> list[Probe]:
        """In as few runs as may be. When the runs are used up, nothing new fails."""
        keys = [frozenset(group) for group in groups]
        while pending := [key for key in dict.fromkeys(keys) if key not in self._known]:
            batch = _disjoint(pending) if self.values_are_wrong else pending[:1]
            if len(batch) == 1:
                made = self._side_by_side(batch)
                self._known[batch[0]] = self.probe_model(made[0]) if made else _NO_ANSWER
            else:
                self._together(batch)
        return [self._known[key] for key in keys]

    def probe_model(self, subgraph: Case) -> Probe:
        """One that is already cut out. It has a run to itself, and is not remembered."""
        if not self.may_run():
            return _NO_ANSWER
        oracle = self.oracle
        if self._within_budget:
            outcome = oracle.run(oracle.b, subgraph)
            if outcome.failure:
                return Probe(outcome.failure.status)
            ratios = self._excess(subgraph, outcome, single=len(subgraph.model.index.live_nodes) <= 1)
            return self._by_outputs(subgraph, outcome, ratios, subgraph.model.output_names)
        checked = oracle.checker.check(oracle.b, subgraph, confirm=False, layerwise=False)
        oracle.counter.add(checked.runs)
        if not self._accounts_for_failure(checked.status):
            return Probe(checked.status, facts=checked.outcome.facts)
        if oracle.control:
            control = oracle.checker.check(oracle.control, subgraph, confirm=False, layerwise=False)
            if control.status is checked.status and _ratio(checked) <= MODEL_FACTOR * _ratio(control):
                return Probe(checked.status)
        return self._failing(subgraph, checked)

    def settled(self, case: Case) -> Case:
        """With the reference's outputs stored. That the case fails is settled, so its parts need no second opinion."""
        return dataclasses.replace(case, expected=self.oracle.reference.outputs(case))

    def may_run(self) -> bool:
        self.gave_up = self.gave_up or self.oracle.runs >= self._most_runs
        return not self.gave_up

    def _failing(self, case: Case, checked: Checked) -> Probe:
        discrepancy = discrepancy_in(self.oracle.reference, case, checked.outcome, checked.verdict.output)
        if self._within_budget:
            return Probe(Status.MISMATCH, True, math.inf, discrepancy)
        return Probe(checked.status, True, _ratio(checked), discrepancy)

    def _side_by_side(self, groups: Sequence[frozenset[int]]) -> tuple[Case, list[tuple[str, ...]]] | None:
        if not self.may_run():
            return None
        try:
            joined, outputs = self.subgraphs.side_by_side([sorted(group) for group in groups])
            return (self.settled(joined), outputs) if any(outputs) else None
        except CaseError:
            return None

    def _accounts_for_failure(self, status: Status) -> bool:
        if self.values_are_wrong:
            return status is Status.MISMATCH
        if self.failed.outcome.failure:
            return status is self.failed.status or (status.faulty and status is not Status.MISMATCH)
        return status.faulty  # A wrong shape is an error wherever the right one is declared.

    def _together(self, batch: Sequence[frozenset[int]]) -> None:
        if made := self._side_by_side(batch):
            joined, outputs = made
            outcome = self.oracle.run(self.oracle.b, joined)
            single = all(len(group) == 1 for group in batch)
            ratios = {} if outcome.failure else self._excess(joined, outcome, single=single)
            for group, names in zip(batch, outputs, strict=True) if ratios else ():
                probe = self._by_outputs(joined, outcome, ratios, names)
                if probe.fails or not self._left_the_accelerator(group, outcome):
                    self._known[group] = probe
        if not any(group in self._known for group in batch):
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                self.probe_all([sorted(group) for group in half])

    def _excess(self, case: Case, outcome: Outcome, *, single: bool) -> dict[str, float]:
        """Each output's error as a multiple of its limit, and 0 where A is about as far off."""
        oracle = self.oracle
        ratios = {} if self._within_budget else oracle.output_ratios(case, outcome)
        if not oracle.control or max(ratios.values(), default=math.inf) <= 1:
            return ratios
        control = oracle.run(oracle.control, case)
        if control.failure:
            return ratios
        if self._within_budget:
            return _beyond_a(case, control, outcome, single)
        on_a = oracle.output_ratios(case, control)
        excused = {name for name, ratio in on_a.items() if ratio > 1 and ratios[name] <= MODEL_FACTOR * ratio}
        return {name: 0 if name in excused else ratio for name, ratio in ratios.items()}

    def _by_outputs(self, case: Case, outcome: Outcome, ratios: dict[str, float], names: Sequence[str]) -> Probe:
        worst = max(names, key=lambda name: ratios.get(name, 0), default="")
        if ratios.get(worst, 0) <= 1:
            return Probe(Status.PASS)
        return Probe(Status.MISMATCH, True, ratios[worst], discrepancy_in(self.oracle.reference, case, outcome, worst))

    def _left_the_accelerator(self, group: frozenset[int], outcome: Outcome) -> bool:
        """As subgraphs beyond an SDK's limit on their number do. Their passing says nothing."""
        before, now = self.failed.outcome.placement, outcome.placement
        labels = (self.subgraphs.index.labels[node] for node in group)
        return any(at in before and at in now and before[at].offloaded and not now[at].offloaded for at in labels)


def _beyond_a(case: Case, a: Outcome, b: Outcome, single: bool) -> dict[str, float]:
    """By the rules of `compare`: a single layer is held more tightly than several. `case` has its outputs stored."""
    stored_as, excess = b.numerics.precision.activations, {}
    for name in () if b.numerics.coarser_than(a.numerics) else case.model.output_names:
        pairs = [paired(name, side.outputs, case.expected) for side in (a, b)]
        errors = [error_size(*pair, stored_as) for pair in pairs if pair]
        if len(errors) == len(pairs):
            grown = layer_growth(*errors) if single else growth(errors[0], errors[1], MODEL_FACTOR)
            excess[name] = grown.excess if grown else 0.0
    return excess


def _ratio(checked: Checked) -> float:
    return checked.verdict.budget_ratio or math.inf


def _disjoint(groups: Sequence[frozenset[int]]) -> list[frozenset[int]]:
    chosen: list[frozenset[int]] = []
    taken: set[int] = set()
    for group in groups:
        if taken.isdisjoint(group):
            chosen.append(group)
            taken.update(group)
    return chosen
