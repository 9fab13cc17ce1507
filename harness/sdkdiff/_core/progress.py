"""Progress on standard error: a live display in a terminal, and plain lines in a log.

An *activity* is what the user asked for, and is shown at once. A *stage* is a part of one. Most stages take
milliseconds, so they cost next to nothing and are shown only once they have lasted.
"""

import contextlib
import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

_SECONDS_TO_FIRST_LOG_LINE = 10.0
_SECONDS_BETWEEN_LOG_LINES = 30.0
_SECONDS_BEFORE_A_STAGE_SHOWS = 1.0
_SECONDS_FOR_AN_ESTIMATE = 3.0
_MOST_STAGES_SHOWN = 8

Update = Callable[[float, str], None]
"""Takes how much is completed, and a detail."""


@dataclass(eq=False)
class _ProgressLine:
    title: str
    total: float | None
    is_stage: bool
    started: float = field(default_factory=time.monotonic)
    detail: str = ""
    completed: float = 0.0
    updated: float = 0.0

    def update(self, completed: float, detail: str) -> None:
        if completed != self.completed:
            self.updated = time.monotonic()
        self.completed, self.detail = completed, detail
        _may_stop.get()()

    def line(self, now: float) -> str:
        times = [f"{duration(now - self.started)} so far"]
        if self.total and 0 < self.completed < self.total and now - self.started > _SECONDS_FOR_AN_ESTIMATE:
            left = self.started + (self.updated - self.started) * self.total / self.completed - now
            if left > 0:
                times.append(f"about {duration(left)} left")
        text = f"{self.title}: {self.detail}" if self.detail else self.title
        return f"{'  ' if self.is_stage else ''}{text} ({', '.join(times)})"


_tasks: dict[_ProgressLine, None] = {}
_lock = threading.Lock()
_display = contextlib.ExitStack()
_may_stop: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar("may_stop", default=lambda: None)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


@contextlib.contextmanager
def activity(title: str, total: float | None = None) -> Iterator[Update]:
    """Show `title` while the block runs. May nest, and be used from threads."""
    task, live = _ProgressLine(title, total, is_stage=False), sys.stderr.isatty()
    with _lock:
        if not _has_activity():
            _display.enter_context(_in_a_terminal() if live else _in_a_log())
        _tasks[task] = None
    if total is None and not live:
        print(f"{title} ...", file=sys.stderr)
    try:
        yield task.update
    finally:
        with _lock:
            del _tasks[task]
            if not _has_activity():
                _display.close()


@contextlib.contextmanager
def stage(title: str, total: float | None = None) -> Iterator[Update]:
    task = _ProgressLine(title, total, is_stage=True)
    _tasks[task] = None
    try:
        yield task.update
    finally:
        del _tasks[task]


@contextlib.contextmanager
def stopped_by(check: Callable[[], None]) -> Iterator[None]:
    """Every update in the block calls `check`, which ends the work by raising. A signal reaches only one thread."""
    token = _may_stop.set(check)
    try:
        yield
    finally:
        _may_stop.reset(token)


def _has_activity() -> bool:
    return any(not task.is_stage for task in list(_tasks))


def _lines() -> list[str]:
    now, tasks = time.monotonic(), list(_tasks)
    stages = [task for task in tasks if task.is_stage and now - task.started > _SECONDS_BEFORE_A_STAGE_SHOWS]
    return [task.line(now) for task in (*(task for task in tasks if not task.is_stage), *stages[:_MOST_STAGES_SHOWN])]


@contextlib.contextmanager
def _in_a_terminal() -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    def text() -> Text:
        return Text("\n".join(_lines()), no_wrap=True, overflow="ellipsis")

    with Live(console=Console(stderr=True), transient=True, get_renderable=text):
        yield


@contextlib.contextmanager
def _in_a_log() -> Iterator[None]:
    """By the clock and not by updates, since one compile can take minutes."""
    ended = threading.Event()

    def report() -> None:
        pause = _SECONDS_TO_FIRST_LOG_LINE
        while not ended.wait(pause):
            print("".join(f"{line}\n" for line in _lines()), end="", file=sys.stderr, flush=True)
            pause = _SECONDS_BETWEEN_LOG_LINES

    (reporter := threading.Thread(target=report, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        reporter.join()
