"""Lending workers to threads, and keeping the idle ones for the next case."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from sdkdiff._toolchains.worker import Worker, WorkerSpec


class PoolClosed(BaseException):
    """The run is being torn down. Like KeyboardInterrupt, it must not be mistaken for a result."""


class WorkerPool:
    def __init__(self, most_idle: int) -> None:
        self._most_idle = most_idle
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._closed = False
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def borrow(self, spec: WorkerSpec, start: Callable[[], Worker], *, new: bool = False) -> Iterator[Worker]:
        """With `new`, one that is started for this use and stopped after it."""
        with self._lock:
            self.check_open()
            worker = next((idle for idle in reversed(self._idle) if idle.spec == spec and not new), None)
            if worker:
                self._idle.remove(worker)
        worker = worker or start()
        try:
            with self._lock:
                self._busy.add(worker)
                self.check_open()
            yield worker
            self.check_open()
        finally:
            self._take_back(worker, keep=not new)

    def retire(self, spec: WorkerSpec) -> None:
        with self._lock:
            for worker in (*self._idle, *self._busy):
                if worker.spec == spec:
                    worker.retire()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
            for worker in self._busy:
                worker.interrupt()
        for worker in idle:
            worker.stop()

    def check_open(self) -> None:
        if self._closed:
            raise PoolClosed

    def _take_back(self, worker: Worker, *, keep: bool) -> None:
        with self._lock:
            self._busy.discard(worker)
            surplus: Worker | None = worker
            if keep and worker.alive and not self._closed:
                self._idle.append(worker)
                surplus = self._idle.pop(0) if len(self._idle) > self._most_idle else None
        if surplus:
            surplus.stop()
