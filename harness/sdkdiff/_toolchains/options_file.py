"""Reading a vendor's compile options from a YAML or JSON file, flat (`advanced_options:x`) or as nested tables."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from sdkdiff._core.errors import UsageError
from sdkdiff._core.textfiles import read_text

FileValue = str | list[str]

# Where TI's scripts, its benchmark and edgeai-tidlrunner keep the options, among settings that are not the compiler's.
_SECTIONS = ("runtime_options", "compile_options", "delegate_options", "provider_options")
_NO_VALUE = ("", "~", "null", "none")
_MOST_BYTES = 4 << 20
_MOST_ENTRIES = 100_000


def read_options_file(path: Path) -> dict[str, FileValue]:
    """The options that have a value, with nested keys joined by colons. Values stay text, as they were written."""
    if os.path.isfile(path) and path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path}: is over {_MOST_BYTES >> 20} MB, too big for an options file. Check the path.")
    found: dict[str, FileValue] = {}
    try:
        table = _load(path)
        if not isinstance(table, dict) or not table:
            raise UsageError(f"{path}: holds no options. Write one `name: value` a line, or a JSON object.")
        for count, (key, value) in enumerate(_flatten(path, _section(table), "")):
            if count > _MOST_ENTRIES:
                raise UsageError(f"{path}: expands to over {_MOST_ENTRIES} entries. Keep only the compile options.")
            if value is not None and found.setdefault(key, value) != value:
                raise UsageError(f"{path}: {key} is given twice, with different values. Keep one.")
    except RecursionError:
        raise UsageError(f"{path}: is nested without end. Keep only the compile options.") from None
    return found


def _load(path: Path) -> object:
    import yaml

    # Text copied from a web page has no-break spaces, and editors allow // comments in JSON.
    text = re.sub(r"(?m)^[ \t]*//.*", "", read_text(path).replace("\N{NO-BREAK SPACE}", " "))
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except ValueError:
        pass
    try:
        # The base loader guesses no types: the firmware version 10_01_00_01 would become a number.
        return yaml.load(text.expandtabs(2), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it is not text")
        where = f"line {mark.line + 1}: " if mark else ""
        raise UsageError(f"{path}: is neither YAML nor JSON: {where}{problem}.") from error


def _section(table: Mapping[str, object]) -> Mapping[str, object]:
    session = table.get("session")
    for outer in (table, session, session.get("runtime_settings") if isinstance(session, dict) else None):
        for name in _SECTIONS:
            if isinstance(outer, dict) and isinstance(inner := outer.get(name), dict):
                return inner
    return table


def _flatten(path: Path, table: Mapping[str, object], prefix: str) -> Iterator[tuple[str, FileValue | None]]:
    for key, value in table.items():
        name = prefix + key.strip()
        if isinstance(value, dict):
            yield name, None
            yield from _flatten(path, value, f"{name}:")
        elif isinstance(value, list):
            if any(isinstance(item, dict | list) for item in value):
                raise UsageError(f"{path}: {name} must be one value or a plain list of values.")
            yield name, [str(item).strip() for item in value]
        else:
            text = str(value).strip()
            yield name, None if text.casefold() in _NO_VALUE else text
