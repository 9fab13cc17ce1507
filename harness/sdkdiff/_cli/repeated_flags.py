"""The flags that a suggested next command must repeat to see the same failure."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from sdkdiff._cli.check_flags import CheckFlags
from sdkdiff._cli.input_flags import InputFlags
from sdkdiff._core.arguments import as_argument, flag_words

_FLAGS_THAT_CHANGE_VERDICTS = ("reference", "exact", "atol", "rtol", "timeout")


def given(flags: InputFlags | CheckFlags) -> dict[str, object]:
    return {
        field.name: as_argument(value) if isinstance(value, Path) else value
        for field in dataclasses.fields(flags)
        if (value := getattr(flags, field.name)) != field.default and value != []
    }


def repeated_flags(checks: CheckFlags, inputs: InputFlags | None = None) -> tuple[str, ...]:
    flags = given(inputs) if inputs else {}
    flags.update({name: value for name, value in given(checks).items() if name in _FLAGS_THAT_CHANGE_VERDICTS})
    return flag_words(flags)


def checks_in(words: Iterable[str]) -> CheckFlags:
    """The rules among the words that `repeated_flags` gave, which is how a run folder stores them."""
    values: dict[str, list[str]] = defaultdict(list)
    unread = iter(words)
    for flag in unread:
        values[flag].append("" if flag == "--exact" else next(unread, ""))
    return CheckFlags(
        timeout=next(map(float, values["--timeout"]), None),
        reference=next(iter(values["--reference"]), None),
        exact=bool(values["--exact"]),
        atol=values["--atol"] or None,
        rtol=values["--rtol"] or None,
    )
