"""A model that stays loaded in its worker, so that two can be timed in turns, or fed batch after batch."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from sdkdiff._core.outcome import Failure, Outcome, Sample
from sdkdiff._toolchains.worker import Reply, Worker


class HeldFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Held:
    """`outcome` is that of the first pass over the samples. If it failed, nothing is held."""

    def __init__(
        self, first: Reply, outcome_of: Callable[[Reply], Outcome], worker: Worker | None, timeout: float
    ) -> None:
        self.outcome = outcome = outcome_of(first)
        self._outcome_of = outcome_of
        self._worker = worker
        self._timeout = timeout
        self._failure = outcome.failure

    def call(self, function: str, **arguments: object) -> Any:
        """What `module.function(loaded, **arguments)` of the worker's package returns there. Raises HeldFailed."""
        if self._worker and not self._failure:
            reply = self._worker.tell({"function": function, "arguments": arguments}, self._timeout)
            if not reply.failure:
                return reply.body["result"]
            self._failure = reply.failure
        assert self._failure
        raise HeldFailed(self._failure)

    def run(self, samples: Sequence[Sample], timeout: float) -> Outcome:
        """`outcome`, with the outputs or the failure of other samples."""
        assert self._worker
        arguments = {"inputs": list(map(dict, samples))}
        reply = self._worker.tell({"function": "steps.run_samples", "arguments": arguments}, timeout)
        if reply.failure:
            return dataclasses.replace(self.outcome, outputs=(), failure=self._outcome_of(reply).failure, log=reply.log)
        return dataclasses.replace(self.outcome, outputs=tuple(reply.body["result"]))

    def release(self) -> None:
        if self._worker and self._worker.alive:
            self._worker.tell({"release": True}, self._timeout)
