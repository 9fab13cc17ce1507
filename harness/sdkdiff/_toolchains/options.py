"""A profile's options, and turning typed text into their values."""

import math
from typing import Literal

from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.textfiles import Schema

OptionValue = int | float | str | tuple[str, ...]

# YAML, TOML and people spell a switch in several ways.
_SWITCH_WORDS = {"true": ("1", "on"), "false": ("0", "off"), "on": ("1", "true"), "off": ("0", "false")}


class Option(Schema):
    type: Literal["int", "float", "text", "path", "list"] = "text"
    default: OptionValue | None = None
    required: bool = False
    choices: tuple[int | str, ...] = ()
    """For a list, the choices for each item."""
    min: float | None = None
    max: float | None = None
    vendor: str = ""
    """The vendor's spelling, where it is not the option's name."""
    aliases: tuple[str, ...] = ()
    help: str = ""

    def parse(self, name: str, value: object) -> OptionValue:
        """`value`, as typed or as read from a file, in this option's type."""
        if self.type == "list":
            items = value if isinstance(value, list | tuple) else str(value).replace(",", "+").split("+")
            return tuple(self._chosen(name, str(item).strip()) for item in items if str(item).strip())
        text = self._chosen(name, str(value).lower() if isinstance(value, bool) else str(value).strip())
        return self._number(name, text) if self.type in ("int", "float") else text

    def _chosen(self, name: str, text: str) -> str:
        if not self.choices:
            return text
        choices = {str(choice).casefold(): str(choice) for choice in self.choices}
        for spelling in (text.casefold(), *_SWITCH_WORDS.get(text.casefold(), ())):
            if spelling in choices:
                return choices[spelling]
        raise UsageError(f"{name} cannot be {text!r}. {suggest(text, choices.values())}")

    def _number(self, name: str, text: str) -> int | float:
        try:
            number = int(text) if self.type == "int" else float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise UsageError(f"{name} must be a {'whole ' * (self.type == 'int')}number, not {text!r}.")
        if self.min is not None and number < self.min:
            raise UsageError(f"{name} must be at least {self.min:g}, not {text}.")
        if self.max is not None and number > self.max:
            raise UsageError(f"{name} must be at most {self.max:g}, not {text}.")
        return number


def option_text(value: OptionValue) -> str:
    """A value as it is typed in a toolchain's name."""
    return "+".join(value) if isinstance(value, tuple) else str(value)


HOST_OPTIONS = {
    "python": Option(type="text", help="Run in this interpreter, which already has the SDK."),
    "image": Option(type="text", help="Run in this Docker image, which already has the SDK."),
    "memory_mb": Option(type="int", min=64, help="End a run that takes more memory than this."),
}
"""Every profile with a driver takes these."""
