"""sdkdiff's end of one long-lived worker. Whatever happens to the process comes back as data."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdkdiff._core.errors import SetupError
from sdkdiff._core.mapped import place_of, taken_over
from sdkdiff._core.outcome import Array, Failure, Sample
from sdkdiff._core.status import Status
from sdkdiff._toolchains.connection import Connection
from sdkdiff._toolchains.hosts import WORKER_ENVIRONMENT, Host
from sdkdiff._worker.job import signal_name
from sdkdiff._worker.steps import first_stage
from sdkdiff._worker.supervisor import EXIT_OVER_MEMORY, EXIT_SDK_QUIT, EXIT_SIGNAL_BASE, SECONDS_TO_START

_JOBS_PER_PROCESS = 500
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_MACHINE_EXHAUSTED = re.compile("No space left on device|Disk quota exceeded")
"""Native code and other programs can say so only in words."""
_MAY_BE_THE_MACHINE = re.compile(
    "died of SIG(KILL|TERM|INT|HUP)|bad_alloc|(Cannot|Failed to) allocate memory|[Oo]ut of memory"
    "|Too many open files|Resource temporarily unavailable"
)
"""Those signals come from outside, usually from the kernel when memory runs out."""


@dataclass(frozen=True)
class WorkerSpec:
    """Toolchains with equal specs share workers."""

    host: Host
    driver: str
    driver_source: str | None
    driver_package: tuple[tuple[str, bytes], ...]
    """The files beside a driver from another package, which it may import."""
    environment: tuple[tuple[str, str], ...]
    memory_limit: int
    huge_pages: bool = True
    """Every job takes its memory anew, and for large tensors that costs more in small pages than the arithmetic."""


@dataclass(frozen=True)
class Request:
    body: Mapping[str, Any]
    settings: Mapping[str, Any]
    settings_key: str
    options_key: str
    """Jobs whose keys differ never share a process."""
    known_outputs: Sequence[Array] = ()
    """An output with the same bits as one of these is not sent back."""

    def through_files(self, expected: Sequence[Sample]) -> "Request":
        """With the place of each array that lies in a file instead of its values, for a host that `shares_files`."""
        samples = {
            role: [{name: place_of(array) or array for name, array in sample.items()} for sample in self.body[role]]
            for role in ("inputs", "calibration")
        }
        known = [(array, place) for sample in expected for array in sample.values() if (place := place_of(array))]
        body = {**self.body, **samples, "known_outputs": [place for _, place in known]}
        return replace(self, body=body, known_outputs=[array for array, _ in known])


@dataclass(frozen=True)
class Reply:
    body: Mapping[str, Any]
    failure: Failure | None
    log: str
    fresh: bool


class NotSent(Exception):
    """The job ended before any worker saw it."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Worker:
    def __init__(self, spec: WorkerSpec, title: str, settings: Mapping[str, Any]) -> None:
        self.spec = spec
        self.alive = True
        self._jobs_served = 0
        self._worn = False
        self._options_key = ""
        self._settings_sent: set[str] = set()
        environment = {**WORKER_ENVIRONMENT, **dict(spec.environment)}
        is_ours_to_set = spec.huge_pages and _HUGE_PAGES.keys().isdisjoint([*os.environ, *environment])
        self._not_inherited = _HUGE_PAGES if is_ours_to_set else {}
        self._process = spec.host.start({**environment, **self._not_inherited}, spec.memory_limit)
        self._connection = Connection(self._process)
        try:
            answer = self._introduce(title, settings)
        except BaseException:
            self.stop()
            raise
        self.sdk_version: str = answer["version"]
        self.steps: list[str] = answer["steps"]
        self.identifies: bool = answer["identifies"]
        self.loaded_files: list[str] = answer["loaded_files"]

    def run(self, request: Request, timeout: float, *, fresh: bool) -> Reply:
        """With `fresh`, in a process that runs no other job. Nor does any job follow one that the SDK failed."""
        self._worn |= fresh
        reply = self._exchange(lambda: self._submit(request), first_stage(self.steps, request.body), timeout)
        if self.spec.host.shares_files and reply.body:
            _fill_in(reply.body["outputs"], reply.body["output_file"], request.known_outputs)
        self._worn |= fresh or bool(reply.failure and reply.failure.status is not Status.UNSUPPORTED)
        return reply

    def run_again(self, request: Request, timeout: float) -> Reply:
        """In the process that ran the last job, which then runs no other."""
        self._worn = False
        reply = self.run(request, timeout, fresh=False)
        self.retire()
        return reply

    def retire(self) -> None:
        """The next job gets a new process."""
        self._worn = True

    def tell(self, message: Mapping[str, Any], timeout: float) -> Reply:
        """A message that is not a job, such as a call on a model that the worker holds."""
        return self._exchange(lambda: self._connection.send(message), "run", timeout)

    def _exchange(self, send: Callable[[], None], stage: str, timeout: float) -> Reply:
        connection = self._connection
        connection.deadline = time.monotonic() + timeout
        try:
            send()
            while "stage" in (body := connection.receive()):
                stage = body["stage"]
        except (EOFError, TimeoutError) as error:
            log = connection.take_log()
            code = self.stop()
            hang = Failure(Status.TIMEOUT, stage, f"no answer within {timeout:g} s (--timeout)", transient=True)
            failure = hang if isinstance(error, TimeoutError) else self._death(code, stage)
            return Reply({}, failure, log, self._jobs_served <= 1)
        except BaseException:
            self.stop()
            raise
        self._worn |= self._jobs_served >= _JOBS_PER_PROCESS or body["bloated"]
        log = connection.take_log()
        return Reply(body, _reported_failure(body["failure"], stage, log), log, self._jobs_served == 1)

    def stop(self) -> int:
        self.alive = False
        return self._process.stop()

    def interrupt(self) -> None:
        self.alive = False  # Else the pool would lend it out again.
        self._process.interrupt()

    def _submit(self, request: Request) -> None:
        if self._jobs_served and (self._worn or request.options_key != self._options_key):
            self._connection.send({"renew": True})
            self._jobs_served = 0
            self._settings_sent.clear()
        self._jobs_served += 1
        self._worn = False
        self._options_key = request.options_key
        settings = None if request.settings_key in self._settings_sent else request.settings
        self._settings_sent.add(request.settings_key)
        about = {"settings": settings, "settings_key": request.settings_key}
        self._connection.send({**request.body, **about, "shares_files": self.spec.host.shares_files})

    def _introduce(self, title: str, settings: Mapping[str, Any]) -> Any:
        spec, connection = self.spec, self._connection
        connection.deadline = time.monotonic() + SECONDS_TO_START
        start = {
            "driver": spec.driver,
            "driver_source": spec.driver_source,
            "driver_package": dict(spec.driver_package),
            "memory_limit": spec.memory_limit,
            "not_inherited": list(self._not_inherited),
            "settings": settings,
        }
        try:
            connection.await_greeting()
            connection.send(start)
            answer = connection.receive()
        except (EOFError, TimeoutError):
            lines = connection.take_log().strip().splitlines()
            last_words = lines[-1].rstrip(".") if lines else "its process ended or hung without a word"
            answer = {"error": f"{last_words}. It needs Python 3.6 or later, numpy and the SDK"}
        if "error" in answer:
            raise SetupError(f"{title} cannot start: {answer['error'].rstrip('.')}.")
        connection.take_log()
        return answer

    def _death(self, code: int, stage: str) -> Failure:
        if code == EXIT_OVER_MEMORY:
            limit = self.spec.memory_limit >> 20
            return Failure(Status.CRASH, stage, f"killed for using over {limit} MB (memory_mb=)", transient=True)
        if code == EXIT_SDK_QUIT:
            return Failure(Status.ERROR, stage, "the SDK ended its process without an answer")
        if code > EXIT_SIGNAL_BASE:
            message = f"died of {signal_name(code - EXIT_SIGNAL_BASE)}"
            return Failure(Status.CRASH, stage, message, transient=bool(_MAY_BE_THE_MACHINE.search(message)))
        return Failure(Status.BROKEN, stage, f"the worker was stopped from outside (exit {code})", transient=True)


def _fill_in(outputs: list[dict[str, Any]], path: str, known: Sequence[Array]) -> None:
    """Puts an array in the place of each that is known or in the file."""
    data = taken_over(path) if path else None
    for sample in outputs:
        for name, place in sample.items():
            if isinstance(place, dict):
                sample[name] = known[place["known"]] if "known" in place else np.ndarray(**place, buffer=data)


def _reported_failure(report: Mapping[str, Any] | None, stage: str, log: str) -> Failure | None:
    if report is None:
        return None
    status, message = Status(report["status"]), report["message"]
    if status is Status.ERROR and (exhausted := _MACHINE_EXHAUSTED.search(f"{message}\n{log}")):
        status, message = Status.BROKEN, message if exhausted[0] in message else f"{message} ({exhausted[0]})"
    transient = report.get("transient", status is Status.BROKEN) or _MAY_BE_THE_MACHINE.search(message)
    return Failure(status, stage, message, bool(transient))
