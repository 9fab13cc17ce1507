"""Which of the user's files were never opened. Every reader reports here, so no way of skipping one stays silent."""

import contextlib
import contextvars
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sdkdiff._cases.case import NOT_CHECKED, NOT_USED

_MOST_NAMED = 5
_ledger: contextvars.ContextVar["OpenedFiles | None"] = contextvars.ContextVar("ledger", default=None)


class OpenedFiles:
    def __init__(self) -> None:
        self.opened: set[str] = set()
        self.guesses: list[str] = []
        """About the encodings of text files."""
        self.listings: dict[Path, dict[Path, bool]] = {}

    def unread(self, files: Iterable[Path]) -> list[Path]:
        """A file that was opened by another name, such as through a link, was read."""
        doubtful = [path for path in dict.fromkeys(files) if str(path) not in self.opened]
        real = set(map(os.path.realpath, self.opened)) if doubtful else set()
        return [path for path in doubtful if os.path.realpath(path) not in real]

    def guess_notes(self) -> list[str]:
        guesses = list(dict.fromkeys(self.guesses))
        more = f" The encodings of {len(guesses) - 1:,} more were guessed too." if guesses[1:] else ""
        return [NOT_CHECKED + guess + more for guess in guesses[:1]]

    def any_ending_in(self, suffixes: Sequence[str]) -> bool:
        return any(path.lower().endswith(tuple(suffixes)) for path in self.opened)


@contextlib.contextmanager
def recording() -> Iterator[OpenedFiles]:
    """Keeps count of the files that this thread opens meanwhile."""
    ledger = OpenedFiles()
    token = _ledger.set(ledger)
    try:
        yield ledger
    finally:
        _ledger.reset(token)


def record(path: Path) -> None:
    if ledger := _ledger.get():
        ledger.opened.add(str(path))


def record_guess(guess: str) -> None:
    if guess and (ledger := _ledger.get()):
        ledger.guesses.append(guess)
    elif guess:
        logging.getLogger(__name__).warning("%s", guess)


def listings() -> dict[Path, dict[Path, bool]]:
    """The folders listed so far while recording. So all who read a case see the same files, and list them once."""
    return ledger.listings if (ledger := _ledger.get()) else {}


def not_used(things: Sequence[object], why: str) -> list[str]:
    """The note that names them, if there are any."""
    more = f" and {len(things) - _MOST_NAMED} more" if len(things) > _MOST_NAMED else ""
    return [f"{NOT_USED}{', '.join(map(str, things[:_MOST_NAMED]))}{more}. {why}"] if things else []
