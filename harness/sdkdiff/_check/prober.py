"""The oracle's questions about groups of nodes, which are cut out and fed the reference's activations.

A probe is more lenient than `Oracle.ask` in two ways, since it looks for a cause and not for a reproducer. Any failure
that can account for the case's counts, and A only has to do better on the subgraph: it need not pass it.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.discrepancy import Discrepancy, discrepancy_in
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.worse import MODEL_FACTOR, worse_subgraph
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.search import halves
from sdkdiff._core.status import Status
from sdkdiff._verdict.layers import Subgraph
from sdkdiff._verdict.side_by_side import Nodes, SideBySide
from sdkdiff._verdict.subgraphs import Subgraphs
from sdkdiff._verdict.verdict import Finding, Symptom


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
        self._within_budget = failed.status.passing and oracle.failure.regressed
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
            self._run(batch)
        return [self._known[key] for key in keys]

    def probe_model(self, subgraph: Case) -> Probe:
        """One that is already cut out and `settled`. It has a run to itself, and is not remembered."""
        if not self.may_run():
            return _NO_ANSWER
        (probe,) = self._probes(SideBySide.alone(Subgraphs(subgraph, self.oracle.reference))).values()
        return probe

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

    def _accounts_for_failure(self, status: Status) -> bool:
        if self.failed.outcome.failure:
            return status is self.failed.status or (status.faulty and status is not Status.MISMATCH)
        return status.faulty  # A wrong shape is an error wherever the right one is declared.

    def _run(self, batch: Sequence[frozenset[int]]) -> None:
        """What does not run beside the others is tried with fewer, and at last alone."""
        try:
            joined = SideBySide.of_groups(self.subgraphs, list(map(sorted, batch))) if self.may_run() else None
            if joined and joined.case.model.output_names:
                probes = self._probes(dataclasses.replace(joined, case=self.settled(joined.case)))
                self._known.update((frozenset(nodes), probe) for nodes, probe in probes.items())
        except CaseError:
            pass
        if len(batch) == 1:
            self._known.setdefault(batch[0], _NO_ANSWER)
        elif not any(group in self._known for group in batch):
            for half in halves(list(batch)):
                self.probe_all([sorted(group) for group in half])

    def _probes(self, joined: SideBySide) -> dict[Nodes, Probe]:
        """Of the groups that this run tells about."""
        oracle, is_alone = self.oracle, len(joined.cuts) == 1
        if not self.values_are_wrong:
            return dict.fromkeys(joined.cuts, self._whether_it_runs(joined.case))
        outcome = oracle.run(oracle.b, joined.case)
        facts = outcome.facts if is_alone else ()
        if outcome.failure:
            return dict.fromkeys(joined.cuts, Probe(outcome.failure.status, facts=facts)) if is_alone else {}
        findings = self._findings(joined, outcome)
        after = joined.measured(outcome, findings, self.failed.outcome)
        before = self._on_a(joined) if self._within_budget or any(each.failure for each in after.values()) else {}
        probes = {}
        for nodes, found in after.items():
            own = [findings[name] for name in joined.outputs(nodes) if name in findings]
            status = Status.INCONCLUSIVE if is_alone and any(each.insensitive for each in own) else Status.PASS
            grown = worse_subgraph(before[nodes], found) if nodes in before else None
            if found.failure and nodes in before and not grown:
                probes[nodes] = Probe(Status.MISMATCH if is_alone else Status.PASS)  # A is about as far off.
            elif found.failure:
                probes[nodes] = self._wrong(joined, outcome, found.failure.output, max(each.excess for each in own))
            elif grown and self._within_budget:
                probes[nodes] = self._wrong(joined, outcome, joined.output_with(grown.name), grown.excess)
            # Subgraphs beyond an SDK's limit on their number leave the accelerator, and their passing says nothing.
            elif is_alone or not self._left_the_accelerator(found, outcome):
                probes[nodes] = Probe(status, facts=facts)
        return probes

    def _findings(self, joined: SideBySide, outcome: Outcome) -> Mapping[str, Finding]:
        return {} if self._within_budget else joined.findings(self.oracle.checker.judge, outcome)

    def _on_a(self, joined: SideBySide) -> Mapping[Nodes, Subgraph]:
        control = self.oracle.control
        outcome = control and self.oracle.run(control, joined.case)
        if not outcome or outcome.failure:
            return {}
        return joined.measured(outcome, self._findings(joined, outcome), outcome)

    def _wrong(self, joined: SideBySide, outcome: Outcome, output: str, ratio: float) -> Probe:
        return Probe(Status.MISMATCH, True, ratio, discrepancy_in(self.oracle.reference, joined.case, outcome, output))

    def _left_the_accelerator(self, subgraph: Subgraph, outcome: Outcome) -> bool:
        before, now = self.failed.outcome.placement, outcome.placement
        labels = (label for label in subgraph.nodes if label in before and label in now)
        return any(before[label].offloaded and not now[label].offloaded for label in labels)

    def _whether_it_runs(self, subgraph: Case) -> Probe:
        oracle = self.oracle
        checked = oracle.checker.whole(oracle.b, subgraph, confirm=False)
        oracle.progress.add(checked.runs)
        if not self._accounts_for_failure(checked.status):
            return Probe(checked.status, facts=checked.outcome.facts)
        if oracle.control:
            control = oracle.checker.whole(oracle.control, subgraph, confirm=False)
            if control.status is checked.status and _ratio(checked) <= MODEL_FACTOR * _ratio(control):
                return Probe(checked.status)
        return self._failing(subgraph, checked)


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
