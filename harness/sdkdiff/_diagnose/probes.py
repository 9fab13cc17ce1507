"""Asking B whether groups of nodes fail when they are cut out and fed the reference's activations."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._diagnose.patterns import Pattern, find_pattern
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.pieces import Pieces
from sdkdiff._verdict.verdict import Symptom

_WORSE_THAN_A = 2
_LONGEST_MESSAGE = 200


class RunCounter:
    """Every compile on B goes through one of these."""

    def __init__(self, runs: int, on_run: Callable[[int, str], None] | None = None) -> None:
        self.runs = runs
        self.stage = ""
        self._on_run = on_run

    def add(self, runs: int = 1) -> None:
        self.runs += runs
        if self._on_run:
            self._on_run(self.runs, self.stage)


@dataclass(frozen=True)
class Probe:
    """What B did with one group of nodes."""

    status: Status
    fails: bool = False
    """In a way that can account for the case's failure, and that A does not share."""
    ratio: float = 0.0
    """The error as a multiple of the noise budget; infinite for a failure to run."""
    pattern: Pattern | None = None
    facts: tuple[str, ...] = ()
    """Of its run, if it had one to itself."""


_NO_ANSWER = Probe(Status.BROKEN)


class Prober:
    """`trusted` is a toolchain that passes the case: what it fails as well is put down to the cut, not to B."""

    def __init__(
        self,
        checker: Checker,
        pieces: Pieces,
        failed: Checked,
        trusted: Toolchain | None,
        counter: RunCounter,
        most_runs: int,
    ) -> None:
        self.checker, self.pieces, self.failed, self.counter = checker, pieces, failed, counter
        self._trusted = trusted
        self._most_runs = most_runs
        self._known: dict[frozenset[int], Probe] = {}
        self.gave_up = False
        self.values_are_wrong = failed.outcome.failure is None and failed.verdict.symptom is not Symptom.SHAPE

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
                self._known[batch[0]] = self._alone(batch[0])
            else:
                self._together(batch)
        return [self._known[key] for key in keys]

    def _may_run(self) -> bool:
        self.gave_up = self.gave_up or self.counter.runs >= self._most_runs
        return not self.gave_up

    def _piece(self, groups: Sequence[frozenset[int]]) -> tuple[Case, list[tuple[str, ...]]] | None:
        try:
            piece, outputs = self.pieces.side_by_side([sorted(group) for group in groups])
            return (settled(self.checker, piece), outputs) if any(outputs) else None
        except CaseError:
            return None

    def _alone(self, group: frozenset[int]) -> Probe:
        if not self._may_run() or not (made := self._piece([group])):
            return _NO_ANSWER
        piece = made[0]
        checked = self.checker.check(self.failed.toolchain, piece, confirm=False, pieces=False)
        self.counter.add(checked.runs)
        if not self._accounts_for_failure(checked.status):
            return Probe(checked.status, facts=checked.outcome.facts)
        if self._trusted:
            control = self.checker.check(self._trusted, piece, confirm=False, pieces=False)
            if control.status is checked.status and _ratio(checked) <= _WORSE_THAN_A * _ratio(control):
                return Probe(checked.status)
        return Probe(checked.status, True, _ratio(checked), pattern_of(self.checker, piece, checked))

    def _accounts_for_failure(self, status: Status) -> bool:
        if self.values_are_wrong:
            return status is Status.MISMATCH
        if self.failed.outcome.failure:
            return status is self.failed.status or (status.faulty and status is not Status.MISMATCH)
        return status.faulty  # A wrong shape is an error wherever the right one is declared.

    def _together(self, batch: Sequence[frozenset[int]]) -> None:
        made = self._piece(batch) if self._may_run() else None
        if made:
            outcome = self.checker.runner.run(self.failed.toolchain, made[0])
            self.counter.add()
        if not made or outcome.failure or not self._record(batch, *made, outcome):
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                self.probe_all([sorted(group) for group in half])

    def _record(
        self, batch: Sequence[frozenset[int]], piece: Case, outputs: Sequence[tuple[str, ...]], outcome: Outcome
    ) -> bool:
        """False if the run answered nothing."""
        ratios = self.checker.judge.output_ratios(piece, outcome)
        excused: dict[str, float] = {}
        if self._trusted and max(ratios.values()) > 1:
            control = self.checker.runner.run(self._trusted, piece)
            excused = {} if control.failure else self.checker.judge.output_ratios(piece, control)
        for group, names in zip(batch, outputs, strict=True):
            wrong = [name for name in names if ratios[name] > _limit(excused.get(name, 0))]
            if wrong:
                worst = max(wrong, key=ratios.__getitem__)
                pattern = pattern_of_output(self.checker, piece, outcome, worst)
                self._known[group] = Probe(Status.MISMATCH, True, ratios[worst], pattern)
            elif not self._left_the_accelerator(group, outcome):
                self._known[group] = Probe(Status.PASS)
        return any(group in self._known for group in batch)

    def _left_the_accelerator(self, group: frozenset[int], outcome: Outcome) -> bool:
        """As pieces beyond an SDK's limit on subgraphs do. Their passing says nothing."""
        before, now = self.failed.outcome.placement, outcome.placement
        labels = (self.pieces.index.labels[node] for node in group)
        return any(at in before and at in now and before[at].offloaded and not now[at].offloaded for at in labels)


def settled(checker: Checker, case: Case) -> Case:
    """With the reference's outputs stored. That the case fails is settled, so its parts need no second opinion."""
    return dataclasses.replace(case, expected=checker.reference.outputs(case))


def pattern_of(checker: Checker, case: Case, checked: Checked) -> Pattern:
    """How a run failed, in words."""
    if failure := checked.outcome.failure:
        message = " ".join(failure.message.split())
        if len(message) > _LONGEST_MESSAGE:  # SDKs put the point last, after a path and a C++ signature.
            message = f"{message[: _LONGEST_MESSAGE // 4]} ... {message[-3 * _LONGEST_MESSAGE // 4 :]}"
        return Pattern(failure.status, f"{failure.status} at stage {failure.stage}: {message}")
    names = case.model.output_names
    output = checked.verdict.output if checked.verdict.output in names else names[0]
    return pattern_of_output(checker, case, checked.outcome, output)


def pattern_of_output(checker: Checker, case: Case, outcome: Outcome, output: str) -> Pattern:
    if not all(output in sample for sample in outcome.outputs):
        return Pattern("missing", "an output is missing")
    samples = zip(outcome.outputs, checker.reference.outputs(case), strict=True)
    pairs = [(got[output], want[output]) for got, want in samples if output in want]
    return find_pattern(pairs) if pairs else Pattern("noise", "no stored output to compare with")


def _ratio(checked: Checked) -> float:
    return checked.verdict.budget_ratio or math.inf


def _limit(ratio_on_a: float) -> float:
    return _WORSE_THAN_A * ratio_on_a if ratio_on_a > 1 else 1


def _disjoint(groups: Sequence[frozenset[int]]) -> list[frozenset[int]]:
    chosen: list[frozenset[int]] = []
    taken: set[int] = set()
    for group in groups:
        if taken.isdisjoint(group):
            chosen.append(group)
            taken.update(group)
    return chosen
