"""Logs and messages without paths, times, addresses, or words that are the user's."""

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from sdkdiff._bundle.addresses import SDK_SOURCE, without_addresses, without_host_names

HIDDEN = "<hidden>"
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_PATH_PART = r"[^\s/\\'\"`<>|,;:()\[\]{}=]+"
_PATH = re.compile(
    rf"(?<![\w/\\])(?:[A-Za-z]:|~|\.\.?)?(?:[/\\]+{_PATH_PART})+[/\\]?"
    rf"|{_PATH_PART}(?:[/\\]{_PATH_PART}){{2,}}|{_PATH_PART}[/\\]{_PATH_PART}\.[A-Za-z]\w*"
)
_CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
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
_USER_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER")
_PRIVATE_VARIABLE = re.compile(
    r"(^|_)(HOST|HOSTNAME|SERVER|ADDR|ADDRESS|BOARD|SERIAL|LICEN[CS]E|TOKEN|KEY|SECRET|PASSWORD)(_|$)"
)
_SHORTEST_IDENTITY = 2
_MOST_LOG_LINES = 400


class Scrubber:
    def __init__(self, words: Iterable[str], folders: Iterable[Path] = ()) -> None:
        """`words` are hidden wherever they stand alone. `folders` are named because they may hold spaces."""
        self._words = standing_alone({*words, *identities()})
        places = {str(folder) for folder in (*folders, Path.cwd(), os.path.expanduser("~"))}
        self._folders = _any_of({place for place in places if " " in place}, "", "")

    def text(self, text: str) -> str:
        text = without_addresses(self._folders.sub("/folder", _CONTROL_CODES.sub("", text)))
        for pattern, replacement in _REPLACEMENTS:
            text = pattern.sub(replacement, text)
        return self._words.sub(HIDDEN, without_host_names(_PATH.sub(_without_path, text)))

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


def standing_alone(words: Iterable[str]) -> re.Pattern[str]:
    return _any_of(set(words), r"(?<![^\W_])", r"(?![^\W_])")


def identities() -> list[str]:
    """The names of this machine and its user, and the hosts and secrets that the environment hands to a toolchain."""
    host = socket.gethostname()
    names = [host, host.partition(".")[0], *(os.environ.get(key, "") for key in _USER_VARIABLES)]
    given = [value for key, value in os.environ.items() if _PRIVATE_VARIABLE.search(key)]
    names += [part for value in given for part in (value, *re.split(r"[@:,;/ ]", value)) if _is_particular(part)]
    with contextlib.suppress(KeyError, OSError):
        names.append(getpass.getuser())
    return [name for name in names if len(name) >= _SHORTEST_IDENTITY]


def _is_particular(value: str) -> bool:
    """As opposed to a switch, a port or a URL's scheme."""
    return len(value) >= 4 and not value.isdigit() and value.lower() not in ("true", "false", "none", "http", "https")


def _any_of(words: set[str], before: str, after: str) -> re.Pattern[str]:
    longest_first = sorted(filter(None, words), key=lambda word: (-len(word), word))
    return re.compile(f"{before}(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'}){after}")


def _without_path(match: re.Match[str]) -> str:
    """The name of the SDK's own source file stays, since that is what its vendor looks for."""
    name = re.split(r"[/\\]", match[0])[-1]
    return name if SDK_SOURCE.fullmatch(name) else "<path>"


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
