"""Ending a command when it is told to stop, whatever it is doing.

A signal raises an exception in the command, which then writes what it has. But a library such as ONNX's shape inference
holds the interpreter for as long as it likes, and then no handler or thread runs. So a command runs in a fork, and the
first process stays behind to kill it if it does not answer.
"""

import contextlib
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from sdkdiff._worker.processes import end_with_parent

EXIT_UNFINISHED = 2
_SILENT_SECONDS = 5
_SECONDS_TO_WRITE = 50
"""For the reports of a large run. Users are told to leave a minute."""
_SECONDS_TO_WIND_UP = 3
_BEAT_SECONDS = 0.5
_SECONDS_OF_SLACK = 1
"""At the time limit the workers are stopped, which ends most work in better order than an exception from outside."""
_ECHO_SECONDS = 1
"""A signal for the whole process group arrives twice: by itself, and passed on."""
_STOPS = (signal.SIGINT, signal.SIGTERM)
_asked_to_stop = threading.Event()


def watch() -> None:
    """Returns only in the fork. Call it before any thread is started."""
    stops = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    hearing, telling = os.pipe()
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    if command := os.fork():
        os.close(telling)
        for number in stops:
            signal.signal(number, lambda received, _: _pass_on(command, received))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
        _stand_by(command, hearing)
    os.close(hearing)
    end_with_parent()
    os.set_blocking(telling, False)
    signal.set_wakeup_fd(telling, warn_on_full_buffer=False)  # Written to at once, even if no handler can run.
    threading.Thread(target=_beat, args=[telling], daemon=True).start()
    interrupt = _interrupter()
    for number in stops:
        signal.signal(number, interrupt)  # A cancelled CI job is treated like Ctrl-C.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)


@contextlib.contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raises PoolClosed in the block when the time is up, even if the block never needs a worker."""
    from sdkdiff._toolchains.pool import PoolClosed

    def stop(*_: object) -> NoReturn:
        _asked_to_stop.set()
        raise PoolClosed

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds + _SECONDS_OF_SLACK if seconds else 0)
    try:
        yield
    finally:
        # The alarm stays set, so that what follows the block is watched too, but is no longer cut short.
        signal.signal(signal.SIGALRM, lambda *_: _asked_to_stop.set())
        if seconds and signal.getitimer(signal.ITIMER_REAL)[0] <= _SECONDS_OF_SLACK:
            _asked_to_stop.set()


def wind_up(close: Callable[[], None]) -> None:
    """Call `close`, which waits for threads. After a stop, one that is still busy is left behind."""
    if not _asked_to_stop.is_set():
        close()
        return
    closing = threading.Thread(target=close, daemon=True)
    closing.start()
    closing.join(_SECONDS_TO_WIND_UP)


def exit_with(code: int) -> NoReturn:
    """Python waits for its threads on the way out. After a stop, they get only a moment."""
    signal.setitimer(signal.ITIMER_REAL, 0)
    if _asked_to_stop.is_set():
        timer = threading.Timer(_SECONDS_TO_WIND_UP, os._exit, [code])
        timer.daemon = True
        timer.start()
    sys.exit(code)


def _interrupter() -> Callable[..., None]:
    quiet_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal quiet_until
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + _ECHO_SECONDS
            _asked_to_stop.set()
            raise KeyboardInterrupt

    return interrupt


def _beat(pipe: int) -> None:
    _asked_to_stop.wait()
    with contextlib.suppress(OSError):
        while os.write(pipe, b"\0"):
            time.sleep(_BEAT_SECONDS)


def _pass_on(command: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(command, number)


def _stand_by(command: int, pipe: int) -> NoReturn:
    """The pipe is silent until the command is told to stop, and closes when it ends."""
    heard = os.read(pipe, select.PIPE_BUF)
    deadline, complaint = time.monotonic() + _SECONDS_TO_WRITE, ""
    while heard and not complaint:
        if time.monotonic() < deadline and select.select([pipe], [], [], _SILENT_SECONDS)[0]:
            heard = os.read(pipe, select.PIPE_BUF)
        else:
            os.kill(command, signal.SIGKILL)
            complaint = "was interrupted or reached its time limit in work that cannot be stopped, so it was killed"
    code = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
    if code < 0:
        complaint = complaint or f"was ended by a signal ({signal.strsignal(-code)}), perhaps for lack of memory"
        with contextlib.suppress(OSError):
            os.write(2, f"sdkdiff: it {complaint}. There is no answer. Finished results are cached.\n".encode())
    os._exit(EXIT_UNFINISHED if code < 0 else code)
