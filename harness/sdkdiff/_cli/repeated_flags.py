"""The flags that a suggested next command must repeat to see the same failure."""

import dataclasses
from pathlib import Path

from sdkdiff._cli.check_flags import CheckFlags
from sdkdiff._cli.input_flags import InputFlags

_FLAGS_THAT_CHANGE_VERDICTS = ("reference", "exact", "atol", "rtol", "timeout")


def given(flags: InputFlags | CheckFlags) -> dict[str, object]:
    return {
        field.name: str(value) if isinstance(value, Path) else value
        for field in dataclasses.fields(flags)
        if (value := getattr(flags, field.name)) != field.default and value != []
    }


def repeated_flags(checks: CheckFlags, inputs: InputFlags | None = None) -> tuple[str, ...]:
    flags = given(inputs) if inputs else {}
    flags.update({name: value for name, value in given(checks).items() if name in _FLAGS_THAT_CHANGE_VERDICTS})
    words = []
    for name, value in flags.items():
        for item in value if isinstance(value, list) else [value]:
            words += [f"--{name.replace('_', '-')}", *([] if item is True else [str(item)])]
    return tuple(words)
