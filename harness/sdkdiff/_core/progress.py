"""Progress on standard error: a live display in a terminal, and plain lines in a log."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LOG_LINES = 30
_lock = threading.Lock()


@functools.cache
def _display() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True)


@contextlib.contextmanager
def activity(title: str, total: float | None = None) -> Iterator[Callable[[float, str], None]]:
    """Show `title` while the block runs. Yields `update(completed, detail)`. May nest, and be used from threads."""
    display = _display()
    live = display.console.is_terminal
    last_line = time.monotonic()
    with _lock:
        task = display.add_task(title, total=total)
        if live:
            display.start()
        elif total is None:
            display.console.out(f"{title} ...", highlight=False)

    def update(completed: float, detail: str) -> None:
        nonlocal last_line
        display.update(task, completed=completed, description=f"{title}: {detail}")
        if not live and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            display.console.out(f"{title}: {detail}", highlight=False)

    try:
        yield update
    finally:
        with _lock:
            display.remove_task(task)
            if live and not display.task_ids:
                display.stop()
