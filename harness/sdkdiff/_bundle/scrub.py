"""Logs and messages without paths, times, or words that are the user's.

Whatever could be the address or the name of a machine is masked, in doubt too.
"""

import contextlib
import getpass
import ipaddress
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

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
_SDK_SOURCE = re.compile(r"[\w-]+\.(?:c|cc|cpp|cu|h|hpp)")
_MASK = "<address>"
_ADDRESSES = re.compile(
    r"""
    \b\w+://\S+                                                         # a URL
    | \b[\w.+-]+@[A-Za-z][\w-]*(?:\.[\w-]+)*                            # user@host, port@host, mail
    | (?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)(?::\d+)?               # IPv4
    | (?<![0-9a-f])[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5,}(?![0-9a-f])       # MAC
    | \b[0-9a-f]{4}(?:\.[0-9a-f]{4}){2}\b                               # MAC, as switches print it
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b                   # UUID
    | \b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{12,}\b                         # a host id or a serial number
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MAYBE_IPV6 = re.compile(r"(?<![0-9a-z])((?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{0,4})(?![0-9a-z])(?:%[\w.-]+)?", re.IGNORECASE)
_SDK_PACKAGES = ("rknn.api.", "rknn.base.", "acuitylib.")
_DOTTED = re.compile(r"(?<![\w.-])[\w-]+(?:\.[\w-]+)*\.[^\W\d_]{2,}\d*(?![\w(-]|\.\w)(?::\d+)?")
_PUBLIC_DOTTED = ("ai.onnx", "com.microsoft", "com.ms.", "onnxruntime.", "openvino.", "numpy.", *_SDK_PACKAGES)
_BARE_HOSTS = re.compile(
    r"""
    (?<![\w.<-])[A-Za-z][\w-]*:(?:22|80|443|\d{4,5})\b(?!:)                       # host:port
    | (?<![\w.-])(?!x86-|utf-|rknn-toolkit2\b(?!-))
      (?=[a-z-]*\d)[a-z][a-z\d]*(?:-[a-z\d]+)+(?![\w-]|\.\d)                      # lab-board-07
    """,
    re.VERBOSE,
)
_LABELS = r"host(?:[ _-]?(?:name|id))?|server|board|machine|serial(?:[ _-]?(?:number|no))?|user(?:name)?"
_LABELLED = re.compile(
    rf"""
    ( (?<![a-z])(?:{_LABELS}|token|password|secret|(?:api|licen[cs]e)[ _-]?key)["']?\ *[:=]\ *["']?
    | \b(?:hostname|(?:to|resolve|unknown)\ host|connect(?:ed|ing|ion)?\ to(?!\ host\b))\ ["']?
    | \b(?:{_LABELS})\ ["']?(?=[a-z][\w.-]*[\d-])                       # but not "host memory"
    ) \w[^\s,;:'"()]*
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Scrubber:
    def __init__(self, words: Iterable[str], folders: Iterable[Path] = ()) -> None:
        """`words` are hidden wherever they stand alone. `folders` are named because they may hold spaces."""
        self._words = standing_alone({*words, *identities()})
        places = {str(folder) for folder in (*folders, Path.cwd(), os.path.expanduser("~"))}
        self._folders = _any_of({place for place in places if " " in place}, "", "")

    def text(self, text: str) -> str:
        text = _without_addresses(self._folders.sub("/folder", _CONTROL_CODES.sub("", text)))
        for pattern, replacement in _REPLACEMENTS:
            text = pattern.sub(replacement, text)
        return self._words.sub(HIDDEN, _without_host_names(_PATH.sub(_without_path, text)))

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
    if re.fullmatch(r"[\w/]+\.py", match[0]) and (module := match[0][:-3].replace("/", ".")).startswith(_SDK_PACKAGES):
        return module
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


def _without_addresses(text: str) -> str:
    """Before times are masked, since an address can look like one."""
    return _MAYBE_IPV6.sub(_if_ipv6, _ADDRESSES.sub(_MASK, text))


def _without_host_names(text: str) -> str:
    """After paths are masked, since a file's name looks like a host's."""
    return _BARE_HOSTS.sub(_MASK, _LABELLED.sub(rf"\1{_MASK}", _DOTTED.sub(_unless_public, text)))


def _if_ipv6(match: re.Match[str]) -> str:
    # A colon after it, or before it, may be punctuation.
    for candidate in (match[1], match[1].removesuffix(":"), match[1].removeprefix(":")):
        try:
            ipaddress.IPv6Address(candidate)
        except ValueError:
            continue
        return _MASK if candidate != "::" else match[0]
    return match[0]


def _unless_public(match: re.Match[str]) -> str:
    name = match[0].partition(":")[0]
    is_source = _SDK_SOURCE.fullmatch(name)
    return match[0] if is_source or name.startswith(_PUBLIC_DOTTED) else _MASK
