"""One toolchain's way through a case's sequences. Its outputs go to a file, so memory does not grow with the steps."""

import dataclasses
import hashlib
import os
import pickle
import tempfile
import time
import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdkdiff._cases.case import Case, Sequences
from sdkdiff._cases.sample_set import size_of
from sdkdiff._core.outcome import Failure, Outcome, Sample
from sdkdiff._core.progress import stage
from sdkdiff._toolchains.held import Held, HeldFailed
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import Toolchain

_ABREAST = 16
"""Sequences that a board is sent one step of at a time: each call connects anew, and each has its own cache."""
_SECONDS_PER_CALL, _BYTES_PER_CALL = 0.1, 4 << 20


class Step(NamedTuple):
    sequence: int
    number: int

    def place_in(self, sequences: Sequences) -> str:
        return f"step {self.number} of {sequences.names[self.sequence]}"


class Rollout:
    """`outcome` is that of loading the model, or has the failure that ended the rollout."""

    def __init__(self, sequences: Sequences, outcome: Outcome) -> None:
        self.outcome = outcome
        self.steps = [list(steps) for steps in sequences.steps]
        """As they were fed, with the tokens that it generated."""
        self.inputs: dict[Step, Sample] = {}
        """Whole, with the state, of the steps that were asked for."""
        self.failed_at: Step | None = None
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as this does
        weakref.finalize(self, self._file.close)
        self._places: list[list[tuple[int, int]]] = [[] for _ in self.steps]
        self._hashes = [hashlib.sha256() for _ in self.steps]

    @property
    def is_whole(self) -> bool:
        return not self.outcome.failure and not self.outcome.compile_only

    @property
    def digest(self) -> str:
        return "".join(each.hexdigest() for each in self._hashes)

    def done(self, sequence: int) -> int:
        return len(self._places[sequence])

    def __iter__(self) -> Iterator[Step]:
        return (Step(sequence, number) for sequence in range(len(self.steps)) for number in range(self.done(sequence)))

    def __getitem__(self, step: Step) -> Sample:
        """Its outputs, with a sketch in place of the state."""
        start, size = self._places[step.sequence][step.number]
        outputs: Sample = pickle.loads(os.pread(self._file.fileno(), size, start))
        return outputs

    def add(self, sequence: int, outputs: Sample) -> None:
        content = pickle.dumps(dict(sorted(outputs.items())))
        self._places[sequence].append((self._file.tell(), len(content)))
        self._file.write(content)
        self._hashes[sequence].update(content)


@dataclass(frozen=True)
class Course:
    """What to roll out, on any toolchain."""

    case: Case
    """Its inputs show the shapes and, unless it has calibration samples, the ranges."""
    sequences: Sequences
    shown: Collection[Step] = ()
    """The steps whose whole inputs are wanted."""
    noise: float = 0.0
    seed: int = 0
    """For a twin: each new value of the state is off by this share, at random."""
    label: str = ""
    """In place of the toolchain's."""


def roll_out(runner: Runner, toolchain: Toolchain, course: Course, timeout: float) -> Rollout:
    """A failure is met a second time, a step at a call, which tells at which step it comes."""
    rollout = _Driver(runner, toolchain, course, timeout, singly=False).run()
    if not rollout.failed_at:
        return rollout
    again = _Driver(runner, toolchain, course, timeout, singly=True).run()
    return again if again.failed_at else rollout


class _Driver:
    def __init__(self, runner: Runner, toolchain: Toolchain, course: Course, timeout: float, *, singly: bool) -> None:
        self._runner, self._toolchain, self._course, self._timeout = runner, toolchain, course, timeout
        self._sequences, self._singly = course.sequences, singly
        self._is_board = runner.takes_batches(toolchain)

    def run(self) -> Rollout:
        case, count = self._course.case, len(self._sequences.steps)
        first = dataclasses.replace(case, inputs=case.inputs[:1], calibration=case.calibration_samples, sequences=None)
        abreast = _ABREAST if self._is_board and self._sequences.links else 1
        with (
            stage(
                f"{case.name} on {self._course.label or self._toolchain.label}: running its sequences", count
            ) as update,
            self._runner.stream(self._toolchain, first, self._timeout) as held,
        ):
            rollout = Rollout(self._sequences, dataclasses.replace(held.outcome, outputs=()))
            for start in range(0, count if rollout.is_whole else 0, abreast):
                update(start, f"{start:,} of {count:,}")
                together = range(start, min(start + abreast, count))
                try:
                    self._run_together(held, rollout, together)
                except HeldFailed as error:
                    unfinished = (at for at in together if rollout.done(at) < len(rollout.steps[at]))
                    self._end(rollout, next(unfinished, start), error.failure)
                    break
        return rollout

    def _run_together(self, held: Held, rollout: Rollout, together: range) -> None:
        course, links = self._course, dict(self._sequences.links)
        held.call(
            "sequences.begin", links=links, noise=course.noise, seed=course.seed * len(rollout.steps) + together[0]
        )
        at_once = self._is_board and not links
        start, size = 0, len(rollout.steps[together[0]]) if at_once else 1
        while numbers := range(start, min(start + size, max(len(rollout.steps[at]) for at in together))):
            rounds = [
                {str(at): dict(rollout.steps[at][number]) for at in together if number < len(rollout.steps[at])}
                for number in numbers
            ]
            shown = [[it.number - start, str(it.sequence)] for it in course.shown if it.number in numbers]
            began, results = time.monotonic(), held.call("sequences.advance", rounds=rounds, shown=shown)
            seconds, received = time.monotonic() - began, 0
            for key, result in (item for each in results for item in each.items()):
                if result.get("inputs"):
                    rollout.inputs[Step(int(key), rollout.done(int(key)))] = result["inputs"]
                rollout.add(int(key), result["outputs"])
                received += size_of([result["outputs"]])
                self._generate(rollout, int(key), result["outputs"])
            is_quick = seconds < _SECONDS_PER_CALL and received < _BYTES_PER_CALL and not self._singly
            start, size = numbers.stop, 2 * len(numbers) if is_quick else max(len(numbers) // 2, 1)

    def _generate(self, rollout: Rollout, sequence: int, outputs: Sample) -> None:
        """After the last step so far, the top token is the next."""
        decoder, steps = self._sequences.decoder, rollout.steps[sequence]
        most = len(self._sequences.steps[sequence]) + self._sequences.new_tokens - 1
        if not (decoder and decoder.logits in outputs and rollout.done(sequence) == len(steps) < most):
            return
        tokens = decoder.last_logits(outputs).argmax(axis=1)
        if not (decoder.tokenizer and decoder.tokenizer.ends.issuperset(tokens.tolist())):
            past = sum(step[decoder.tokens.name].shape[1] for step in steps)
            step = {decoder.tokens.name: tokens[:, np.newaxis].astype(decoder.tokens.dtype)}
            steps.append(decoder.following(steps[-1], step, past))

    def _end(self, rollout: Rollout, sequence: int, failure: Failure) -> None:
        rollout.failed_at = step = Step(sequence, rollout.done(sequence))
        message = f"at {step.place_in(self._sequences)}: {failure.message}"
        rollout.outcome = dataclasses.replace(rollout.outcome, failure=dataclasses.replace(failure, message=message))


def as_generated(sequences: Sequences, rollout: Rollout) -> Sequences:
    """With that rollout's tokens forced on whoever runs them."""
    return dataclasses.replace(sequences, steps=tuple(map(tuple, rollout.steps)), new_tokens=0)


def given_steps(sequences: Sequences) -> Sequence[Step]:
    """In the order of their labels and stored outputs."""
    return [Step(at, number) for at, steps in enumerate(sequences.steps) for number in range(len(steps))]
