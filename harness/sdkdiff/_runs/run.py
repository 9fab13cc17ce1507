"""A finished run, and its answer: the words that its first line begins with, and its exit code."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from sdkdiff._core.status import Worse
from sdkdiff._runs.decision import Decision, Rating, RunStep, decide, steps_of
from sdkdiff._runs.records import CaseRecord, EvidenceGap, Header, RunRecord, RunSide


class ShipAnswer(Enum):
    DO_NOT_SHIP = "Do not ship", 1
    CANNOT_TELL = "Cannot tell", 2
    ALREADY_WRONG = "Already wrong", 2
    KNOWN_ISSUES = "Ship only if you accept", 0
    OK = "OK to ship", 0
    AWAITS_MERGE = "", 0
    """A part of a run, in which nothing stands in the way so far."""

    def __init__(self, words: str, exit_code: int) -> None:
        self.words, self.exit_code = words, exit_code


@dataclass(frozen=True)
class Run:
    header: Header
    cases: Sequence[CaseRecord]

    @cached_property
    def steps(self) -> list[RunStep]:
        return [step for case in self.cases for step in steps_of(case, self.header.sides)]

    @cached_property
    def decided(self) -> list[tuple[RunStep, Decision]]:
        """Every run but those that only serve as the next toolchain's baseline."""
        baselines = {id(step.before) for step in self.steps}
        return [(step, decide(step)) for step in self.steps if step.before or id(step.run) not in baselines]

    @cached_property
    def answer(self) -> ShipAnswer:
        """The first that fits."""
        ratings, header = {decision.rating for _, decision in self.decided}, self.header
        if header.only is not None and not header.stopped:
            return ShipAnswer.AWAITS_MERGE
        if Rating.WORSE in ratings:
            return ShipAnswer.DO_NOT_SHIP
        if Rating.UNTOLD in ratings or header.stopped or self.nothing_ran:
            return ShipAnswer.CANNOT_TELL
        if Rating.WRONG in ratings:
            return ShipAnswer.ALREADY_WRONG
        if header.shard[1] > 1:
            return ShipAnswer.AWAITS_MERGE
        return ShipAnswer.KNOWN_ISSUES if any(rating.is_known for rating in ratings) else ShipAnswer.OK

    @property
    def exit_code(self) -> int:
        return self.answer.exit_code

    @cached_property
    def nothing_ran(self) -> bool:
        """In some group of toolchains, not one case gave outputs from the accelerator, or is the user's to answer for.

        Built-in cases that are beyond an SDK are no fault. If all are, the set-up is.
        """
        if self.header.shard[1] > 1:
            return False
        ran = {
            self.side(step.run).group
            for step, decision in self.decided
            if decision.rating is not Rating.APART
            or decision.listing
            or (step.gave_outputs and decision.gap is not EvidenceGap.OFFLOAD)
        }
        return not ran or any(self.side(step.run).group not in ran for step, _ in self.decided)

    @cached_property
    def troubles(self) -> list[RunStep]:
        """New ones first."""
        return sorted((step for step in self.steps if step.trouble), key=lambda step: step.run.known)

    def side(self, run: RunRecord) -> RunSide:
        return self.header.sides[run.side]

    @cached_property
    def no_longer_failing(self) -> list[RunStep]:
        """One step for each known issue and toolchain of which every run was right."""

        def fails(step: RunStep) -> bool:
            return bool(step.run.faults or step.run.verdict.lost)

        listed = defaultdict(list)
        for step in self.steps:
            for listing in step.run.listings:
                if listing.expects_failure or fails(step):
                    listed[listing.entry, step.run.side].append(step)
        fixed = [steps[0] for steps in listed.values() if not any(map(fails, steps))]
        return list({id(step): step for step in fixed}.values())


def with_scores_tested_together(cases: Sequence[CaseRecord]) -> list[CaseRecord]:
    """The paired test of each score, made as much stricter as the run has scores that changed.

    Else twenty labelled models whose results changed harmlessly would fail two runs in five.
    """
    count = sum(_was_tested(run) for case in cases for run in case.runs)
    return [
        dataclasses.replace(case, runs=tuple(_among(run, count) for run in case.runs)) if case.metric else case
        for case in cases
    ]


def _was_tested(run: RunRecord) -> bool:
    score = run.difference and run.difference.score
    return bool(score and score.max_drop is None and score.lost_count + score.gained_count)


def _among(run: RunRecord, count: int) -> RunRecord:
    if not (run.difference and (alone := run.difference.score) and _was_tested(run)):
        return run
    difference = dataclasses.replace(run.difference, score=(score := dataclasses.replace(alone, comparisons=count)))
    if score.regressed or not alone.regressed or score.metric in run.verdict.lost:
        return dataclasses.replace(run, difference=difference)
    losses = tuple(loss for loss in difference.losses if loss.kind is not Worse.TASK)
    note = f"{alone.summary}. Among {count} scores that changed, that can be chance: more labels would settle it"
    return dataclasses.replace(run, difference=dataclasses.replace(difference, losses=losses), notes=(*run.notes, note))
