"""Logs and messages without paths, times, addresses, or words that are the user's."""

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

HIDDEN = "<hidden>"
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_PATH_PART = r"[^\s/\\'\"`<>|,;:()\[\]{}=]+"
_SDK_SOURCE = re.compile(r"[\w-]+\.(?:c|cc|cpp|cu|h|hpp)")
_PATH = re.compile(
    rf"(?<![\w/\\])(?:[A-Za-z]:|~|\.\.?)?(?:[/\\]+{_PATH_PART})+[/\\]?"
    rf"|{_PATH_PART}(?:[/\\]{_PATH_PART}){{2,}}|{_PATH_PART}[/\\]{_PATH_PART}\.[A-Za-z]\w*"
)
_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]", ""),
        (r"\b\w+://\S+|\b[\w.+-]+@[A-Za-z][\w-]*(?:\.[\w-]+)*|\b\d{1,3}(?:\.\d{1,3}){3}\b", "<address>"),
        (r"\b\d{4}[-/]\d\d[-/]\d\d(?:T|\b)|\b\d\d?/\d\d?/\d{4}\b", "<date> "),
        (
            rf"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:{_MONTHS}) +\d\d?\b(?: [\d:]{{8}}(?: [A-Z]+)? \d{{4}})?",
            "<date>",
        ),
        (r"\b\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?|\b[12]\d{9}(?:\.\d+|\d{3}|\d{6}|\d{9})?\b", "<time>"),
        (r"\b\d+(?:\.\d+)?(?:e-?\d+)? ?(?:[nuµm]?s|m?secs?|(?:milli|micro)?seconds?)\b", "<duration>"),
        (r"\b0x[0-9a-fA-F]{6,}\b", "<pointer>"),
        (r"(?i)\b(pid|tid|process|thread)([ =:#]+)\d+", r"\1\2<id>"),
        (r"<date> +", "<date> "),
    )
]
_SHORTEST_IDENTITY = 2
_MOST_LOG_LINES = 400


class Scrubber:
    def __init__(self, words: Iterable[str], folders: Iterable[Path] = ()) -> None:
        """`words` are hidden wherever they stand alone. `folders` are named because they may hold spaces."""
        self._words = _any_of({*words, *_identities()}, r"(?<![^\W_])", r"(?![^\W_])")
        places = {str(folder) for folder in (*folders, Path.cwd(), os.path.expanduser("~"))}
        self._folders = _any_of({place for place in places if " " in place}, "", "")

    def text(self, text: str) -> str:
        text = self._folders.sub("/folder", text)
        for pattern, replacement in _REPLACEMENTS:
            text = pattern.sub(replacement, text)
        return self._words.sub(HIDDEN, _PATH.sub(_without_path, text))

    def is_clean(self, text: str) -> bool:
        return self.text(text) == text

    def log(self, log: str, again: str) -> str:
        """What two runs both printed. Whatever else varies from run to run goes too, so the bytes stay the same."""
        first, second = (self.text(text).splitlines() for text in (log, again))
        if len(first) == len(second):
            lines = list(map(_common_words, first, second))
        else:
            lines = [line for line in first if line in set(second)]
        cut = ["..."] if len(lines) > _MOST_LOG_LINES else []
        return "".join(f"{line}\n" for line in (*cut, *lines[-_MOST_LOG_LINES:]))


def is_distinctive(name: str) -> bool:
    """Hiding a tensor called `x` or `output` would only garble the log."""
    return len(name) >= (8 if name.isalpha() else 4) and not name.isdigit()


def _identities() -> list[str]:
    names = [socket.gethostname(), *(os.environ.get(key, "") for key in ("USER", "LOGNAME", "USERNAME", "SUDO_USER"))]
    with contextlib.suppress(KeyError, OSError):
        names.append(getpass.getuser())
    return [name for name in names if len(name) >= _SHORTEST_IDENTITY]


def _any_of(words: set[str], before: str, after: str) -> re.Pattern[str]:
    longest_first = sorted(filter(None, words), key=lambda word: (-len(word), word))
    return re.compile(f"{before}(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'}){after}")


def _without_path(match: re.Match[str]) -> str:
    """The name of the SDK's own source file stays, since that is what its vendor looks for."""
    name = re.split(r"[/\\]", match[0])[-1]
    return name if _SDK_SOURCE.fullmatch(name) else "<path>"


def _common_words(line: str, other: str) -> str:
    words, others = line.split(" "), other.split(" ")
    if len(words) != len(others):
        return "<varies>"
    if words == others:
        return line
    # Two runs may agree by chance on one number of such a line, and a third would not.
    return " ".join(
        word if word == same and not re.search(r"\d", word) else "<varies>"
        for word, same in zip(words, others, strict=True)
    )
