"""Paths and flags as words of a command that sdkdiff prints, and reads back when it is pasted."""

import os
import re
import urllib.parse
from collections.abc import Mapping

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\udc80-\udcff\ufffe\uffff]")
IN_FILE = "::"
"""Between a file and one of the cases in it."""


def as_argument(path: str | os.PathLike[str]) -> str:
    """It cannot be taken for an option, and what a screen cannot show is written as in a URL."""
    text = _UNPRINTABLE.sub(lambda match: urllib.parse.quote(match[0], errors="surrogateescape"), os.fspath(path))
    return f"./{text}" if text.startswith("-") else text


def on_disk(argument: str | os.PathLike[str]) -> str:
    """The path that `argument` means, even if it came from `as_argument`."""
    path = os.path.expanduser(argument)
    restored = urllib.parse.unquote(path, errors="surrogateescape")
    return restored if not os.path.exists(path) and os.path.exists(restored.partition(IN_FILE)[0]) else path


def flag_words(flags: Mapping[str, object]) -> tuple[str, ...]:
    """A list repeats its flag, True is the flag alone, and False its opposite."""
    words = []
    for name, value in flags.items():
        flag = name.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            words += [f"--{flag}"] if item is True else [f"--no-{flag}"] if item is False else [f"--{flag}", str(item)]
    return tuple(words)
