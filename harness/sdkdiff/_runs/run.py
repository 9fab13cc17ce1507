"""A finished run, and its answer: the words that its first line begins with, and its exit code."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from sdkdiff._runs.decision import Decision, Rating, decide
from sdkdiff._runs.listing import Gap
from sdkdiff._runs.records import CaseRecord, Header, RunRecord, Side
from sdkdiff._runs.steps import Step, steps_of


class Answer(Enum):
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
    def steps(self) -> list[Step]:
        return [step for case in self.cases for step in steps_of(case, self.header.sides)]

    @cached_property
    def decided(self) -> list[tuple[Step, Decision]]:
        """Every run but those that only serve as the next toolchain's baseline."""
        baselines = {id(step.before) for step in self.steps}
        return [(step, decide(step)) for step in self.steps if step.before or id(step.run) not in baselines]

    @cached_property
    def answer(self) -> Answer:
        """The first that fits."""
        ratings, header = {decision.rating for _, decision in self.decided}, self.header
        if header.only is not None and not header.stopped:
            return Answer.AWAITS_MERGE
        if Rating.WORSE in ratings:
            return Answer.DO_NOT_SHIP
        if Rating.UNTOLD in ratings or header.stopped or self.nothing_ran:
            return Answer.CANNOT_TELL
        if Rating.WRONG in ratings:
            return Answer.ALREADY_WRONG
        if header.shard[1] > 1:
            return Answer.AWAITS_MERGE
        return Answer.KNOWN_ISSUES if any(rating.is_known for rating in ratings) else Answer.OK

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
            or (step.gave_outputs and decision.gap is not Gap.OFFLOAD)
        }
        return not ran or any(self.side(step.run).group not in ran for step, _ in self.decided)

    @cached_property
    def troubles(self) -> list[Step]:
        """New ones first."""
        return sorted((step for step in self.steps if step.trouble), key=lambda step: step.run.known)

    def side(self, run: RunRecord) -> Side:
        return self.header.sides[run.side]

    @cached_property
    def no_longer_failing(self) -> list[Step]:
        """One step for each known issue and toolchain of which every run was right."""

        def fails(step: Step) -> bool:
            return bool(step.run.faults or step.run.verdict.lost)

        listed = defaultdict(list)
        for step in self.steps:
            for listing in step.run.listings:
                if listing.expects_failure or fails(step):
                    listed[listing.entry, step.run.side].append(step)
        fixed = [steps[0] for steps in listed.values() if not any(map(fails, steps))]
        return list({id(step): step for step in fixed}.values())
