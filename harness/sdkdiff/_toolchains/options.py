"""A profile's options, and turning typed text into their values."""

import math
import re
from collections.abc import Mapping
from typing import Literal

from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.textfiles import Schema

OptionValue = int | float | str | tuple[str, ...]
Form = Literal["onnx", "static-onnx", "shaped-onnx", "qdq", "tflite", "linked-onnx"]
"""The last is for sdkdiff's own workers: a graph that refers to its weights wherever they are."""

# YAML, TOML and people spell a switch in several ways.
_ON, _OFF = ("1", "on", "true", "yes"), ("0", "off", "false", "no")
_SWITCH_WORDS = {word: words for words in (_ON, _OFF) for word in words}
LIBRARY = re.compile(r".*\.so(\.\d+)*")
SPACES = " \t\r\n"
_SPACE_CODE = "%(?:20|09|0[AD])"
_ESCAPE = re.compile(rf"%2[BC5]|\A{_SPACE_CODE}|{_SPACE_CODE}\Z", re.IGNORECASE)
_NEEDS_ESCAPE = rf"%(?=2[BC50]|0[9AD])|\A[{SPACES}]|[{SPACES}]\Z|,"
_IN_VALUE = re.compile(_NEEDS_ESCAPE, re.IGNORECASE)
_IN_ITEM = re.compile(rf"{_NEEDS_ESCAPE}|\+", re.IGNORECASE)


class Option(Schema):
    type: Literal["int", "float", "text", "path", "list", "table"] = "text"
    """A table is a list of `key=value` items, which files can write as a nested table."""
    members: tuple[str, ...] = ()
    """Keys of a table that may also stand by themselves, as if they were options."""
    known: tuple[str, ...] = ()
    """The items or keys that the SDK reads, if it passes over others in silence. A list also has `[diagnosis]`'s
    passes. `*` stands for any text."""
    default: OptionValue | None = None
    required: bool = False
    choices: tuple[int | str, ...] = ()
    """For a list, the choices for each item."""
    min: float | None = None
    max: float | None = None
    vendor: str = ""
    """The vendor's spelling, where it is not the option's name."""
    aliases: tuple[str, ...] = ()
    name_only: bool = False
    """An options file cannot set it, since a vendor's key of that name would mean something else."""
    form: Form | None = None
    """The form in which the driver takes the model when this option is not at its default."""
    packages: tuple[str, ...] = ()
    """Installed beside the SDK, in an environment of their own, for the runs that set this option."""
    ignored_with: dict[str, tuple[OptionValue, ...]] = {}
    """By option, the values under which the SDK would ignore this one. An empty text stands for no value."""
    shown: bool = False
    """Reports give its value beside the toolchain's name, since it decides which build is tested."""
    help: str = ""

    def parse(self, name: str, value: object) -> OptionValue:
        """`value`, as typed or as read from a file, in this option's type."""
        if self.type == "table" and isinstance(value, Mapping):
            return tuple(f"{key}={inner if isinstance(inner, str) else repr(inner)}" for key, inner in value.items())
        if self.type in ("list", "table"):
            return tuple(self._chosen(name, item) for item in _items(value) if item)
        if isinstance(value, Typed):
            value = unescape(value)
        text = str(value).lower() if isinstance(value, bool) else str(value)
        text = self._chosen(name, _plain_whole_number(text) if self.type == "int" else text)
        return self._number(name, text) if self.type in ("int", "float") else text

    def _chosen(self, name: str, text: str) -> str:
        if not self.choices:
            return text
        choices = {str(choice).casefold(): str(choice) for choice in self.choices}
        folded = text.strip().casefold()
        for spelling in (folded, *_SWITCH_WORDS.get(folded, ())):
            if spelling in choices:
                return choices[spelling]
        raise UsageError(f"{name} cannot be {text!r}. {suggest(text, choices.values())}")

    def _number(self, name: str, text: str) -> int | float:
        try:
            number = int(text) if self.type == "int" else float(text)
        except ValueError:
            number = math.nan
        if not -math.inf < number < math.inf:
            raise UsageError(f"{name} must be a {'whole ' if self.type == 'int' else ''}number, not {text!r}.")
        if self.min is not None and number < self.min:
            raise UsageError(f"{name} must be at least {self.min:g}, not {text}.")
        if self.max is not None and number > self.max:
            raise UsageError(f"{name} must be at most {self.max:g}, not {text}.")
        return number


def _items(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    if isinstance(value, Typed):
        return [unescape(item) for item in value.split("+")]
    return [item.strip() for part in split_at_commas(str(value)) for item in part.split("+")]


def split_at_commas(text: str) -> list[str]:
    """But for those within square brackets, as in `mean_values=[0,0,0]`."""
    parts: list[str] = []
    is_balanced = text.count("[") == text.count("]")
    for part in text.split(","):
        if is_balanced and parts and parts[-1].count("[") > parts[-1].count("]"):
            parts[-1] += f",{part}"
        else:
            parts.append(part)
    return parts


def _plain_whole_number(text: str) -> str:
    """Python and JSON writers save whole numbers as `8.0` and switches as `True`."""
    folded = text.strip().casefold()
    return _SWITCH_WORDS[folded][0] if folded in _SWITCH_WORDS else re.sub(r"(?<=\d)\.0*$", "", text.strip())


def option_text(value: OptionValue) -> str:
    """A value as it is typed in a toolchain's name."""
    return "+".join(escape(item, in_list=True) for item in value) if isinstance(value, tuple) else escape(str(value))


FILE_OPTION = {
    "options_file": Option(type="path", name_only=True, help="Read options from this YAML or JSON file."),
}
"""Every profile takes this."""

HOST_OPTIONS = {
    "python": Option(name_only=True, help="Run in this interpreter, which already has the SDK."),
    "image": Option(name_only=True, help="Run in this Docker image, which already has the SDK."),
    "mounts": Option(type="list", name_only=True, help="Paths that the container may read, at the same place."),
    "memory_mb": Option(type="int", min=64, name_only=True, help="End a run that takes more memory than this."),
}
"""Every profile with a driver takes these."""

ARTEFACT_OPTIONS = {
    "compiled_by": Option(name_only=True, help="Run what this release, or this .toml profile, compiles."),
    "artefact": Option(type="path", name_only=True, help="Run this compiled model. {case} stands for a case's name."),
}
"""Every profile that names its `artefact` takes these."""


class Typed(str):
    """Text from a toolchain's name or a flag, whose escapes are yet to be read."""

    __slots__ = ()


def escape(text: str, *, in_list: bool = False) -> str:
    """In a toolchain's name `,` ends an option and `+` an item, so they become `%2C` and `%2B`, which no shell changes.

    Only what would otherwise be lost is decoded, so a folder called `my%20runs` or a command with `%s` needs no care.
    """
    return (_IN_ITEM if in_list else _IN_VALUE).sub(lambda match: f"%{ord(match[0]):02X}", text)


def unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[0][1:], 16)), text.strip(SPACES))
