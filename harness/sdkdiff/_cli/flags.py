"""The arguments that commands share, and how settings and groups of flags become typer's options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperGroup

from sdkdiff._core.setting_kinds import Setting, Switch, Topic
from sdkdiff._core.settings import UserSettings, settings_about

ToolchainA = Annotated[str, Argument(metavar="A", help="The toolchain that you trust, such as v8.6.")]
ToolchainB = Annotated[str, Argument(metavar="B", help="The toolchain in question, such as onnxruntime@1.22.1.")]
OneCase = Annotated[str, Argument(metavar="CASE", help="A built-in case, a model file or a case folder.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: a new folder in reports/.")]
Variant = Annotated[
    str | None, Option(metavar="KEY=VALUE,...", help="The swept options to use. Default: the first that regressed.")
]
_Command = Callable[..., None]
_SHORT_FLAGS = {"jobs": ["-j"]}


def with_flags(*subjects: Topic | Setting[Any]) -> Callable[[_Command], _Command]:
    """Show typer a flag for each of these settings, which the command gets as one `UserSettings`.

    Any other dataclass among its parameters is a group too, with a flag for each field.
    """
    return functools.partial(_flattened, subjects)


def _flattened(subjects: Sequence[Topic | Setting[Any]], command: _Command) -> _Command:
    parameters = inspect.signature(command).parameters
    groups: dict[str, tuple[Callable[..., object], list[inspect.Parameter]]] = {}
    for name, item in parameters.items():
        if item.annotation is UserSettings:
            groups[name] = UserSettings.of, list(map(_parameter, settings_about(*subjects)))
        elif dataclasses.is_dataclass(item.annotation) and callable(item.annotation):
            groups[name] = item.annotation, list(inspect.signature(item.annotation).parameters.values())
    flat = [item for name, item in parameters.items() if name not in groups]
    flat += [item for _, members in groups.values() for item in members]

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, (make, members) in groups.items():
            values[name] = make(**{item.name: values.pop(item.name) for item in members})
        command(**values)

    signature = inspect.Signature([item.replace(kind=inspect.Parameter.KEYWORD_ONLY) for item in flat])
    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {item.name: item.annotation for item in flat}
    return call


def _parameter(setting: Setting[Any]) -> inspect.Parameter:
    """None stands for a flag that was not typed, so that a file's value can show through."""
    kind: Any = list[str] if setting.repeatable else str
    flag = f"--{setting.flag}"
    if isinstance(setting, Switch):
        kind, flag = bool, f"{flag}/--no-{setting.flag}"
    option = Option(flag, *_SHORT_FLAGS.get(setting.name, ()), metavar=setting.metavar or None, help=setting.help)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


class ListByDefault(TyperGroup):
    """Lets `sdkdiff cases tag:conv` stand for `sdkdiff cases list tag:conv`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or args[0] not in (*self.commands, "--help"):
            args = ["list", *args]
        return super().parse_args(ctx, args)
