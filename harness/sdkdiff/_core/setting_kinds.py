"""The kinds of setting: how each takes what a user wrote, gives its value, and is typed again as a flag.

A setting is kept as it was written, so that a printed command says `1/255` where the user did.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast, overload

from sdkdiff._core.arguments import as_argument, on_disk

EVERY = "*"
"""In a table by tensor, the name that stands for all of them."""
_Value = TypeVar("_Value")


class Topic(Enum):
    """What a setting is about, which decides the commands and files that take it."""

    INPUTS = auto()
    """The user's own model and its samples."""
    RULES = auto()
    """Whatever else another command must repeat to reach the same verdict."""
    WORK = auto()
    COSTS = auto()
    RUN = auto()
    """A run of many cases."""
    REPORT = auto()


class Setting(Generic[_Value]):
    """An attribute of `UserSettings`. Its key in files and Python, and its flag, follow its name unless given."""

    repeatable = False

    def __init__(self, topic: Topic, metavar: str, help: str, *, key: str = "", flag: str = "") -> None:
        self.topic, self.metavar, self.help, self.key, self.flag = topic, metavar, help, key, flag

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.key, self.flag = name, self.key or name, self.flag or name.replace("_", "-")

    @overload
    def __get__(self, settings: None, owner: type) -> Self: ...
    @overload
    def __get__(self, settings: object, owner: type) -> _Value: ...
    def __get__(self, settings: Any, owner: type) -> Self | _Value:
        if settings is None:
            return self
        vars(settings)[self.name] = value = self.value(settings.given.get(self.name))  # So it is parsed once.
        return value

    def accept(self, written: object) -> Any:
        """What to keep of a flag's text, a file's value or a Python object. Raises ValueError."""
        self.value(kept := _plain(written))
        return kept

    def value(self, kept: Any) -> _Value:
        """`kept` is None if nothing was given."""
        raise NotImplementedError

    def typed(self, kept: Any) -> object:
        """As `flag_words` takes it."""
        return str(kept)

    def over(self, kept: Any, earlier: Any) -> Any:
        return kept


class Parsed(Setting[_Value | None]):
    def __init__(self, topic: Topic, metavar: str, help: str, parse: Callable[[str], _Value], key: str = "") -> None:
        super().__init__(topic, metavar, help, key=key)
        self._parse = parse

    def value(self, kept: object) -> _Value | None:
        return None if kept is None else self._parse(str(kept))


class OneOf(Setting[str]):
    def __init__(self, topic: Topic, choices: str, help: str, *, key: str = "", default: str = "") -> None:
        super().__init__(topic, choices, f"{help} Default: {default}." if default else help, key=key)
        self._default = default

    def value(self, kept: object) -> str:
        word, choices = str(kept).strip().lower(), self.metavar.split("|")
        if kept is not None and word not in choices:
            raise ValueError(f"give {' or '.join(map(repr, choices))}")
        return self._default if kept is None else word


class Switch(Setting[bool]):
    def __init__(self, topic: Topic, help: str, *, default: bool = False) -> None:
        super().__init__(topic, "", help)
        self.default = default

    def value(self, kept: object) -> bool:
        if kept is not None and str(kept).lower() not in ("true", "false", "1", "0"):
            raise ValueError("give true or false")
        return self.default if kept is None else str(kept).lower() in ("true", "1")

    def typed(self, kept: object) -> object:
        return self.value(kept)


class FilePath(Setting[Path | None]):
    def accept(self, written: object) -> Path:
        if not isinstance(written, str | os.PathLike) or not written:
            raise ValueError("give one path")
        return Path(on_disk(written))

    def value(self, kept: Path | None) -> Path | None:
        return kept

    def typed(self, kept: Path) -> object:
        return as_argument(kept)


class Repeated(Setting[tuple[str, ...]]):
    """Texts in order. A table stands for `KEY=VALUE` texts."""

    repeatable = True

    def accept(self, written: object) -> tuple[str, ...]:
        if isinstance(written, Mapping):
            return tuple(f"{key}={_plain(value)}" for key, value in written.items())
        return tuple(map(str, written if isinstance(written, Iterable) and not isinstance(written, str) else [written]))

    def value(self, kept: tuple[str, ...] | None) -> tuple[str, ...]:
        return kept or ()

    def typed(self, kept: tuple[str, ...]) -> object:
        return list(kept)


class ByName(Setting[Mapping[str, _Value]]):
    """A table, or `NAME=VALUE` texts. Over an earlier one it replaces only its own names."""

    repeatable = True
    resets = ""
    """The name with which it replaces all of an earlier table. If that is EVERY, a value needs no name."""

    def parse(self, value: Any) -> _Value:
        return cast(_Value, value)

    def check_repeated(self, name: str) -> None:
        """For a name that is given two different values."""
        raise ValueError(f"an earlier --{self.flag} gives another. Give one for {name}")

    def pairs(self, written: object) -> list[tuple[str, object]]:
        if isinstance(written, Mapping):
            return [(str(name), _plain(value, empty="[]")) for name, value in written.items()]
        are_texts = isinstance(written, list | tuple) and all(isinstance(item, str) for item in written)
        texts = written if are_texts and isinstance(written, Sequence) else [str(_plain(written))]
        return [pair for text in texts for pair in self.split(text)]

    def split(self, text: str) -> list[tuple[str, str]]:
        name, _, value = text.rpartition("=")
        if not name.strip() and self.resets != EVERY:
            raise ValueError(f"give {self.metavar}")
        return [(name.strip() or EVERY, value)]

    def accept(self, written: object) -> dict[str, object]:
        kept: dict[str, object] = {}
        for name, value in self.pairs(written):
            if self.parse(value) != self.parse(kept.get(name, value)):
                self.check_repeated(name)
            kept[name] = value
        return kept

    def value(self, kept: Mapping[str, object] | None) -> Mapping[str, _Value]:
        return {name: self.parse(value) for name, value in (kept or {}).items()}

    def typed(self, kept: Mapping[str, object]) -> list[str]:
        return [str(value) if name == EVERY else f"{name}={value}" for name, value in kept.items()]

    def over(self, kept: Mapping[str, object], earlier: Mapping[str, object]) -> Mapping[str, object]:
        return kept if self.resets in kept else {**earlier, **kept}


def _plain(written: object, empty: str = "") -> object:
    """A number or a boolean as it is, and all else as text."""
    if isinstance(written, str | int | float):
        return written
    return (",".join(map(str, written)) or empty) if isinstance(written, Iterable) else str(written)
