"""Reducing a failure that shows only over steps: to one sequence, made-up values, and the fewest steps.

The model stays whole, since the fault lies in what its nodes do to the state together.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from sdkdiff._cases.case import Case, Sequences, Steps
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.sequences.rollout import Step
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Sample
from sdkdiff._core.search import powers_of_two
from sdkdiff._reduce.values import with_made_up_values


class StepSearch:
    """`best` is the oracle's answer about the smallest case so far. `may_ask` raises to end the search."""

    def __init__(self, oracle: Oracle, may_ask: Callable[[], None]) -> None:
        assert oracle.seen.stepped
        self._oracle, self._may_ask, self._rollouts = oracle, may_ask, oracle.seen.stepped.rollouts
        self.case, self.best = oracle.case, oracle.seen
        self.is_made_up = False

    def run(self) -> None:
        seen, forced, given = self._oracle.seen, self._rollouts.forced, self._rollouts.given
        steps, failed_at = seen.difference and seen.difference.steps, self._rollouts.of(seen.b.toolchain).failed_at
        likeliest = failed_at.sequence if failed_at else steps.sequence if steps else 0
        bare = Case(given.name, given.model, (), encodings=given.encodings, tflite=given.tflite)
        bare = dataclasses.replace(bare, tolerances=given.tolerances)
        calibrated = dataclasses.replace(bare, calibration=self.case.calibration_samples)
        candidates = [forced.steps[likeliest], *forced.steps[:likeliest], *forced.steps[likeliest + 1 :]]
        if not any(self._attempt(case, each) for each in candidates for case in (bare, calibrated)):
            return
        self._shorten(lambda count: self._steps[:-count])
        self._make_up_values()
        self._shorten(lambda count: self._steps[:-count])
        if forced.links and not self.is_made_up:
            self._shorten(self._without_first)

    @property
    def _steps(self) -> Steps:
        assert self.case.sequences
        return self.case.sequences.steps[0]

    def _shorten(self, without: Callable[[int], Steps]) -> None:
        """Fewer steps calibrate otherwise, so a length that failed may do later."""
        before = None
        while self.case is not before:
            before = self.case
            for count in powers_of_two(len(self._steps) - 1):
                if count < len(self._steps):
                    self._attempt(self.case, without(count))

    def _without_first(self, count: int) -> Steps:
        """It then starts from the state that the reference had."""
        assert self.best.stepped
        return *self.best.stepped.rollouts.inputs_at([Step(0, count)]), *self._steps[count + 1 :]

    def _make_up_values(self) -> None:
        """A step gives only the inputs that change, so the others stand in while the values are drawn."""
        if not self.case.has_onnx:
            return
        first, count = self._steps[0], len(self._steps)
        whole = tuple({**first, **step} for step in self._steps)
        made = with_made_up_values(dataclasses.replace(self.case, inputs=whole, sequences=None))
        if set(made.model.input_names) == set(first):
            steps = [{name: made.inputs[at][name] for name in self._steps[at]} for at in range(count)]
            self.is_made_up = self._attempt(made, steps)

    def _attempt(self, case: Case, steps: Sequence[Sample]) -> bool:
        self._may_ask()
        sequences = Sequences(self._rollouts.forced.links, (tuple(steps),), ("the sequence",))
        single = steps[:1] if sequences.links else steps
        candidate = dataclasses.replace(case, inputs=tuple(single), sequences=sequences)
        with contextlib.suppress(CaseError):
            answer = self._oracle.ask(candidate)
            if answer.shows:
                self.case, self.best = candidate, answer
            return answer.shows
        return False
