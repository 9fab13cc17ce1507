"""Sharing the work of one case between threads."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Cores:
    """Lends the parts of a large case whichever of `--jobs` no other case wants."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._cases = self._lent = 0
        self._lock = threading.Lock()

    def claim(self, count: int = 1) -> None:
        """For a case that is running or waiting to. A negative count gives back."""
        with self._lock:
            self._cases += count

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """In order. The caller's thread works too, and none ever waits for a core, so calls may nest."""
        pending = deque(enumerate(items))
        if self.count == 1 or len(pending) == 1:
            return [function(item) for _, item in pending]
        results: dict[int, _Result] = {}
        helpers: list[Future[None]] = []
        threads = ThreadPoolExecutor(self.count)

        # Neither function refers to itself: a cycle would keep a batch of samples until the next collection.
        def help_out() -> None:
            try:
                while taken := self._next(pending):
                    results[taken[0]] = function(taken[1])
            finally:
                with self._lock:
                    pending.clear()
                    self._lent -= 1

        def lead() -> None:
            try:
                while taken := self._next(pending):
                    for _ in range(self._borrow(len(pending))):
                        helpers.append(threads.submit(contextvars.copy_context().run, help_out))
                    results[taken[0]] = function(taken[1])
            finally:
                with self._lock:
                    pending.clear()

        try:
            lead()
        except Exception:
            wait(helpers)  # Not after Ctrl-C, when they end only once their workers are stopped.
            raise
        finally:
            threads.shutdown(wait=False)
        for helper in helpers:
            helper.result()
        return [results[number] for number in sorted(results)]

    def _next(self, pending: deque[tuple[int, _Item]]) -> tuple[int, _Item] | None:
        with self._lock:
            return pending.popleft() if pending else None

    def _borrow(self, most: int) -> int:
        with self._lock:
            # A command that works on one case claims no core, and yet uses one.
            free = max(min(most, self.count - self._lent - max(self._cases, 1)), 0)
            self._lent += free
            return free


class Once(Generic[_Result]):
    """Results by key. A thread that wants one that another is working out waits for it. Exceptions are not kept."""

    def __init__(self) -> None:
        self._results: dict[Hashable, _Result] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, work_out: Callable[[], _Result]) -> _Result:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = work_out()
            return self._results[key]

    def forget(self, key: Hashable) -> None:
        with self._locks.setdefault(key, threading.Lock()):
            self._results.pop(key, None)
