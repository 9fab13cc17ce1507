"""Talking to one worker process, with a deadline, while collecting what it prints."""

import math
import os
import select
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from sdkdiff._toolchains.hosts import Process
from sdkdiff._worker import wire
from sdkdiff._worker.wire import PIPE_BYTES, packets

_LOG_END_BYTES = 16 << 10
_LONGEST_POLL_SECONDS = 3600
_Read = TypeVar("_Read", bytes, int)


class Connection:
    """Raises EOFError when the worker has gone, and TimeoutError after `deadline` (in monotonic seconds)."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.deadline = math.inf
        self._unread = bytearray()
        self._log = bytearray()
        self._log_open = True
        self._log_bytes_dropped = 0
        for stream in (process.stdin, process.stdout, process.stderr):
            os.set_blocking(stream, False)

    def await_greeting(self) -> None:
        seen = bytearray()
        while not seen.endswith(wire.GREETING):
            seen += self._read(1)

    def send(self, message: object) -> None:
        for chunk in packets(message):
            view = memoryview(chunk)
            while len(view):
                try:
                    view = view[os.write(self.process.stdin, view) :]
                except BlockingIOError:
                    self._wait(self.process.stdin, select.POLLOUT)
                except ConnectionError as error:
                    raise EOFError from error

    def receive(self) -> Any:
        return wire.read_message(self._read)

    def take_log(self) -> str:
        """What the worker printed since the last call. Of a flood, the start and the end."""
        for _ in range(16):  # Bounded, since a child that the SDK left behind may print for ever.
            if not self._drain_log():
                break
        log, dropped = self._log, self._log_bytes_dropped
        self._log, self._log_bytes_dropped = bytearray(), 0
        if dropped:
            log[_LOG_END_BYTES:_LOG_END_BYTES] = f"\n[... {dropped} bytes left out ...]\n".encode()
        return log.decode(errors="replace")

    def _read(self, size: int) -> bytearray | memoryview:
        """Small reads are served from one larger one, and large ones go straight to their own buffer."""
        while len(self._unread) < size <= PIPE_BYTES:
            self._unread += self._when_readable(lambda: os.read(self.process.stdout, PIPE_BYTES))
        start = self._unread[:size]
        del self._unread[:size]
        if len(start) == size:
            return start
        data = wire.empty_buffer(size)
        data[: len(start)] = start
        view = data[len(start) :]
        while len(view):
            view = view[self._when_readable(partial(os.readv, self.process.stdout, [view])) :]
        return data

    def _when_readable(self, read: Callable[[], _Read]) -> _Read:
        while True:
            try:
                result = read()
            except BlockingIOError:
                self._wait(self.process.stdout, select.POLLIN)
                continue
            except ConnectionError as error:
                raise EOFError from error
            if not result:
                raise EOFError
            return result

    def _wait(self, stream: int, event: int) -> None:
        while (remaining := self.deadline - time.monotonic()) > 0:
            events = select.poll()
            events.register(stream, event)
            if self._log_open:
                events.register(self.process.stderr, select.POLLIN)
            ready = dict(events.poll(min(remaining, _LONGEST_POLL_SECONDS) * 1000))
            if self.process.stderr in ready:
                self._drain_log()
            if stream in ready:
                return
        raise TimeoutError

    def _drain_log(self) -> bool:
        try:
            data = os.read(self.process.stderr, PIPE_BYTES)
        except BlockingIOError:
            return False
        self._log_open = bool(data)
        self._log += data
        if (excess := len(self._log) - 2 * _LOG_END_BYTES) > 0:
            del self._log[_LOG_END_BYTES : _LOG_END_BYTES + excess]
            self._log_bytes_dropped += excess
        return bool(data)
