"""Which of the user's files were never opened. Every reader reports here, so no way of skipping one stays silent."""

import contextlib
import contextvars
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sdkdiff._cases.case import NOT_USED

_MOST_NAMED = 5
_opened: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("opened", default=None)


class Ledger:
    def __init__(self) -> None:
        self.opened: set[str] = set()

    def unread(self, files: Iterable[Path]) -> list[Path]:
        return [path for path in dict.fromkeys(files) if os.path.realpath(path) not in self.opened]

    def any_ending_in(self, suffixes: Sequence[str]) -> bool:
        return any(path.lower().endswith(tuple(suffixes)) for path in self.opened)


@contextlib.contextmanager
def recording() -> Iterator[Ledger]:
    """Keeps count of the files that this thread opens meanwhile."""
    ledger = Ledger()
    token = _opened.set(ledger.opened)
    try:
        yield ledger
    finally:
        _opened.reset(token)


def record(path: Path) -> None:
    if (opened := _opened.get()) is not None:
        opened.update((os.path.realpath(path), str(path)))


def not_used(things: Sequence[object], why: str) -> list[str]:
    """The note that names them, if there are any."""
    more = f" and {len(things) - _MOST_NAMED} more" if len(things) > _MOST_NAMED else ""
    return [f"{NOT_USED}{', '.join(map(str, things[:_MOST_NAMED]))}{more}. {why}"] if things else []
