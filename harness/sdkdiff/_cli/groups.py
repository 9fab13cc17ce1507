"""Lets commands share a group of flags as one dataclass parameter, which typer cannot do by itself."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as flags, and call `command` with the dataclasses built."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: item.annotation for name, item in parameters.items() if dataclasses.is_dataclass(item.annotation)
    }
    flat = [item for name, item in parameters.items() if name not in groups]
    flat += [field for group in groups.values() for field in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in inspect.signature(group).parameters})
        command(**values)

    signature = inspect.Signature([item.replace(kind=inspect.Parameter.KEYWORD_ONLY) for item in flat])
    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {item.name: item.annotation for item in flat}
    return call
