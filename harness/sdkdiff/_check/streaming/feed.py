"""One toolchain, compiled once and then given batch after batch. Each batch is cached."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._cases.sample_set import Shapes, digests_of, shapes_of
from sdkdiff._check.checker import Checker, Stored
from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import Failure, Outcome, Sample
from sdkdiff._core.search import halves, narrow
from sdkdiff._core.status import Status
from sdkdiff._toolchains.held import Held
from sdkdiff._toolchains.toolchain import Toolchain

_SAMPLES_IN_ONE_TIMEOUT = 8
_MOST_TIMEOUTS = 8
"""`--timeout` is meant for a compile and a few samples, so a batch gets some times that."""


class Samples:
    """A case's inputs, and what every toolchain needs to know of them."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._batch: tuple[range, tuple[Sample, ...]] = (range(0), ())

    def read(self, batch: range) -> tuple[Sample, ...]:
        if batch != self._batch[0]:
            self._batch = (range(0), ())  # So that two are never held at once.
            self._batch = (batch, tuple(self.case.inputs[batch.start : batch.stop]))
        return self._batch[1]

    def key(self, batch: range) -> str:
        """What a process gives for a batch can depend on all that it ran before."""
        return digest(self._common, batch.start, "".join(self._digests[: batch.stop]))

    @cached_property
    def of_each_shape(self) -> list[int]:
        first: dict[object, int] = {}
        for number, shapes in enumerate(self._shapes):
            first.setdefault(tuple(shapes.items()), number)
        return list(first.values())

    @cached_property
    def of_varying_axes(self) -> list[int]:
        """A few that show each axis whose size varies, so that a compile that sees only them leaves it dynamic."""
        first, shown = self._shapes[0], dict[object, int]()
        for number in self.of_each_shape:
            for name, shape in self._shapes[number].items():
                for axis in range(len(shape)):
                    if shape[axis : axis + 1] != first.get(name, ())[axis : axis + 1]:
                        shown.setdefault((name, axis), number)
        return [0, *shown.values()] if shown else []

    @cached_property
    def _shapes(self) -> list[Shapes]:
        return shapes_of(self.case.inputs)

    @cached_property
    def _digests(self) -> list[str]:
        return digests_of(self.case.inputs)

    @cached_property
    def _common(self) -> str:
        shapes = [self._shapes[number] for number in self.of_varying_axes]
        return digest(dataclasses.replace(self.case, inputs=()).run_digest, shapes)


class Feed:
    """Close it to unload the model."""

    def __init__(self, checker: Checker, toolchain: Toolchain, samples: Samples, *, from_cache: bool = True) -> None:
        self.toolchain = toolchain
        self._from_cache = from_cache and checker.settings.repeat == 1
        self.outcome = Outcome()
        """Without outputs: what the toolchain said of the first batch, or how it failed."""
        self.failed_on: Sequence[int] = ()
        """As few samples as were seen to bring the failure."""
        self.running = True
        self._checker, self._samples = checker, samples
        self._identity = checker.runner.identity(toolchain) if checker.cache.enabled else None
        self._held: Held | None = None
        self._at_close = contextlib.ExitStack()

    def __enter__(self) -> "Feed":
        return self

    def __exit__(self, *ending: Any) -> None:
        self._at_close.__exit__(*ending)

    def recall(self, batch: range) -> Outcome | None:
        stored = self._checker.outcomes.get(self._key(batch)) if self._from_cache else None
        return stored.outcome if stored else None

    def can_start_at(self, batch: range) -> bool:
        """Some faults come only after thousands of inferences, which a process that starts halfway would not reach."""
        return bool(self._held) or not batch.start or self._is_stateless

    @cached_property
    def _is_stateless(self) -> bool:
        """It is the emulator, or starts a program for each batch."""
        toolchain = self.toolchain
        return toolchain.emulated or (toolchain.profile.isolated and self._checker.runner.takes_batches(toolchain))

    def run(self, batch: range, inputs: Sequence[Sample]) -> Outcome:
        runner, self._from_cache = self._checker.runner, self._from_cache and self._is_stateless
        timeout = runner.timeout * min(math.ceil(len(batch) / _SAMPLES_IN_ONE_TIMEOUT), _MOST_TIMEOUTS)
        outcome = self._held.run(inputs, timeout) if self._held else self._start(inputs, timeout)
        if not outcome.failure and not outcome.compile_only and len(outcome.outputs) != len(batch):
            message = f"it gave outputs for {len(outcome.outputs)} of a batch of {len(batch)} samples"
            outcome = dataclasses.replace(outcome, outputs=(), failure=Failure(Status.ERROR, "run", message))
        if not outcome.failure:
            self._checker.outcomes.put(self._key(batch), Stored(outcome))
        return outcome

    def take_in(self, batch: range, outcome: Outcome) -> Sequence[Sample]:
        """Returns its outputs. After a batch with none it is no longer `running`."""
        if outcome.failure or not batch.start:
            self.outcome = dataclasses.replace(outcome, outputs=())
        if not outcome.outputs:
            self.running = False
            self._at_close.close()
        if failure := outcome.failure:
            self.failed_on = self._fewest_failing(batch, failure)
        return outcome.outputs

    def _start(self, inputs: Sequence[Sample], timeout: float) -> Outcome:
        samples = self._samples
        # The emulator plans for each shape when it compiles.
        others = samples.of_each_shape[1:] if self.toolchain.emulated else []
        extra = [dict(samples.case.inputs[number]) for number in dict.fromkeys([*samples.of_varying_axes, *others])]
        case = dataclasses.replace(samples.case, inputs=(*inputs, *extra))
        self._held = self._at_close.enter_context(self._checker.runner.stream(self.toolchain, case, timeout))
        outcome = self._held.outcome
        return dataclasses.replace(outcome, outputs=outcome.outputs[: max(len(outcome.outputs) - len(extra), 0)])

    def _fewest_failing(self, batch: range, failure: Failure) -> Sequence[int]:
        """By halving. It stops where neither half fails alone."""
        if failure.stage != "run" or not failure.status.faulty:
            return batch[:1]

        def fails(part: list[int], whole: list[int]) -> bool:
            again = self._checker.runner.run(self.toolchain, self._samples.case.with_samples(part), fresh=True)
            return bool(again.failure and again.failure.status is failure.status)

        return batch if failure.status is Status.TIMEOUT else narrow(batch, halves, fails)

    def _key(self, batch: range) -> str:
        return digest("batch", self._identity, self._samples.key(batch)) if self._identity else ""
