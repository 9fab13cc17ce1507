"""A model that stays loaded in its worker, so that two can be timed in turns."""

from typing import Any

from sdkdiff._core.outcome import Failure, Outcome
from sdkdiff._toolchains.worker import Worker


class HeldFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Held:
    """`outcome` is that of the first pass over the samples. If it failed, nothing is held."""

    def __init__(self, outcome: Outcome, worker: Worker | None, timeout: float) -> None:
        self.outcome = outcome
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

    def release(self) -> None:
        if self._worker and self._worker.alive:
            self._worker.tell({"release": True}, self._timeout)
