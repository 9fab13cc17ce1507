"""All the runs of one case's sequences: the reference's, each toolchain's and their twins', each made once.

1. A language model's tokens are generated once, by A, and then forced on every side.
2. The reference runs the sequences. Some of its steps, each with its state, become the samples of an ordinary case.
   They also calibrate, since a state of zeros would not.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Case, Sequences
from sdkdiff._cases.sample_set import evenly_spread, size_of
from sdkdiff._check.sequences.departure import Curves, error_curves
from sdkdiff._check.sequences.rollout import Course, Rollout, Step, as_generated, given_steps, roll_out
from sdkdiff._core.outcome import Sample
from sdkdiff._core.status import Status
from sdkdiff._core.threads import Once
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT, Runner
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.reference import NoReference, Reference

_SINGLE_STEPS, _STEPS_TO_CALIBRATE, _STEPS_OF_A_LARGE_MODEL = 16, 256, 3
_LARGE_MODEL_BYTES, _LARGE_STEP_BYTES = 16 << 20, 64 << 10


class Rollouts:
    """`first` is A. Raises CaseError."""

    def __init__(self, runner: Runner, reference: Reference, case: Case, first: Toolchain) -> None:
        assert case.sequences
        self._runner, self._reference = runner, reference
        self.given, self.sequences = case, case.sequences
        self._made: Once[Rollout] = Once()
        self._curves: Once[Curves] = Once()
        self._stored = dict(zip(given_steps(case.sequences), case.sequences.expected, strict=False))
        self.forced = self._generated(first)
        """With every token written out."""
        self.of_reference = self._on_reference(self.forced, self._spread(self.forced))
        self.is_vouched = self.of_reference.is_whole
        """If not, the reference refuses the model, and A stands in for it."""
        if failure := self.of_reference.outcome.failure:
            if failure.status is Status.UNSUPPORTED:
                self.of_reference = self._roll_out(first, Course(case, self.forced, self._spread(self.forced)))
            if not self.of_reference.is_whole:
                raise NoReference("the reference", failure, made_up_inputs=case.made_up_inputs)
        shown = list(self.of_reference.inputs)
        self._ordinary = [shown[at] for at in evenly_spread(min(_SINGLE_STEPS, len(shown)), len(shown))]
        self._calibrated = self._single_steps()

    def of(self, toolchain: Toolchain, noise: float = 0.0, seed: int = 0) -> Rollout:
        """With `noise`, a twin."""
        course = Course(self._calibrated, self.forced, noise=noise, seed=seed)
        return self._made.get((toolchain.key, noise, seed), lambda: self._roll_out(toolchain, course))

    def twin_of_reference(self, noise: float) -> Rollout:
        return self._made.get(noise, lambda: self._on_reference(self.forced, noise=noise))

    def of_source(self) -> Rollout | None:
        """The float model's, if the case has one with the same inputs."""
        source = self.given.source_model
        if not isinstance(source, Model) or set(source.input_names) != set(self.given.model.input_names):
            return None
        toolchain, case = self._reference.stepping(dataclasses.replace(self.given, model=source))
        rollout = self._made.get(source.digest, lambda: self._roll_out(toolchain, Course(case, self.forced)))
        return rollout if rollout.is_whole else None

    def unforced(self, toolchain: Toolchain | None) -> Rollout:
        """With the tokens that it generates itself. None stands for the reference."""
        if toolchain is None:
            return self._on_reference(self.sequences)
        return self._roll_out(toolchain, Course(self._calibrated, self.sequences))

    def right(self, step: Step) -> Sample:
        """Stored outputs come before the reference's."""
        stored = self._stored.get(step, {})
        return {name: stored.get(name, array) for name, array in self.of_reference[step].items()}

    def errors(self, rollout: Rollout) -> Curves:
        return self._curves.get(rollout.digest, lambda: error_curves(rollout, self.right))

    def single_steps(self, suspects: Sequence[Step]) -> tuple[Case, Sequence[Step]]:
        """A case, and the steps that its samples are.

        The `suspects` are among them: a fault that needs no history shows there too, and can be traced to a layer.
        """
        case, suspects = self._calibrated, list(dict.fromkeys(suspects))
        if not (suspects and self.sequences.links and self.is_vouched):
            return case, self._ordinary
        inputs, calibration = (*self.inputs_at(suspects), *case.inputs), case.calibration_samples
        expected = self._stored_for([*suspects, *self._ordinary])
        case = dataclasses.replace(case, inputs=inputs, calibration=calibration, expected=expected)
        case = dataclasses.replace(case, ordinary=len(self._ordinary))
        return case, [*suspects, *self._ordinary]

    def inputs_at(self, wanted: Sequence[Step]) -> tuple[Sample, ...]:
        """Whole, with the reference's state."""
        ends = {at: max(step.number for step in wanted if step.sequence == at) + 1 for at, _ in wanted}
        so_far = tuple(steps[: ends.get(at, 0)] for at, steps in enumerate(self.forced.steps))
        found = self._on_reference(dataclasses.replace(self.forced, steps=so_far), wanted).inputs
        return tuple(found[step] for step in wanted)

    def _generated(self, first: Toolchain) -> Sequences:
        """A toolchain that calibrates needs the state first, so then the tokens are the reference's."""
        if not self.sequences.new_tokens:
            return self.sequences
        if self.given.calibration or not first.numerics.precision.is_fixed_point:
            rollout = self._roll_out(first, Course(self.given, self.sequences))
            if rollout.is_whole:
                return as_generated(self.sequences, self._made.get((first.key, 0.0, 0), lambda: rollout))
        return as_generated(self.sequences, self._on_reference(self.sequences))

    def _spread(self, sequences: Sequences) -> list[Step]:
        is_large = self.given.model.size > _LARGE_MODEL_BYTES or size_of(self.given.inputs[:1]) > _LARGE_STEP_BYTES
        steps, most = given_steps(sequences), _STEPS_OF_A_LARGE_MODEL if is_large else _STEPS_TO_CALIBRATE
        return [steps[at] for at in evenly_spread(min(most, len(steps)), len(steps)) if sequences.links]

    def _single_steps(self) -> Case:
        case, samples = dataclasses.replace(self.given, sequences=None), tuple(self.of_reference.inputs.values())
        if not self.sequences.links:
            return case
        chosen = tuple(self.of_reference.inputs[step] for step in self._ordinary)
        calibration = samples if len(samples) > _STEPS_OF_A_LARGE_MODEL else ()
        if own := self.sequences.calibration:
            own = as_generated(own, self._on_reference(own)) if own.new_tokens else own
            rollout = self._on_reference(own, self._spread(own))
            if failure := rollout.outcome.failure:
                raise NoReference("on the calibration samples, the reference", failure)
            calibration = tuple(rollout.inputs.values())
        # Some toolchains take only the first few, and a sequence starts from a state of zeros.
        widest_first = tuple(sorted(calibration, key=self._peak_of_state, reverse=True))
        calibration, expected = case.calibration or widest_first, self._stored_for(self._ordinary)
        return dataclasses.replace(case, inputs=chosen, calibration=calibration, expected=expected, ordinary=0)

    def _stored_for(self, steps: Sequence[Step]) -> tuple[Sample, ...]:
        """Only at the start of a sequence is the state surely the one that the outputs were stored for."""
        if not (self._stored and self.is_vouched):
            return ()
        rows = (self.of_reference[step] if step.number else self.right(step) for step in steps)
        return tuple({name: row[name] for name in self.given.model.output_names if name in row} for row in rows)

    def _peak_of_state(self, sample: Sample) -> float:
        return sum(float(np.abs(sample[name]).max(initial=0)) for name in self.sequences.links)

    def _on_reference(self, sequences: Sequences, shown: Sequence[Step] = (), noise: float = 0.0) -> Rollout:
        toolchain, case = self._reference.stepping(self.given)
        timeout = max(self._runner.timeout, DEFAULT_TIMEOUT)  # A short one is meant for the toolchains under test.
        return roll_out(self._runner, toolchain, Course(case, sequences, shown, noise, label="the reference"), timeout)

    def _roll_out(self, toolchain: Toolchain, course: Course) -> Rollout:
        return roll_out(self._runner, toolchain, course, self._runner.timeout)
