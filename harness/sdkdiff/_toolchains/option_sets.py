"""Sets of options, from a name, a profile or an options file, checked against what a profile declares."""

import difflib
import functools
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.textfiles import read_text
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.options import ARTEFACT_OPTIONS, Option, OptionValue
from sdkdiff._toolchains.profile import Profile

_LOG = logging.getLogger(__name__)
_OPEN_OPTION = Option()
_LIKENESS_OF_A_TYPO = 0.88
FileValue = str | list[str]

# Where TI's scripts, its benchmark and edgeai-tidlrunner keep the options, among settings that are not the compiler's.
_SECTIONS = ("runtime_options", "compile_options", "delegate_options", "provider_options")
_NO_VALUE = ("", "~", "null", "none")
_MOST_BYTES = 4 << 20
_MOST_ENTRIES = 100_000


def spellings(profile: Profile) -> dict[str, str]:
    """Every way to spell each option, in lower case, with its canonical name."""
    return {
        spelling.casefold(): name
        for name, option in profile.options.items()
        for spelling in (name, option.vendor, *option.aliases)
        if spelling
    }


def parse_options(profile: Profile, given: Mapping[str, object]) -> dict[str, OptionValue]:
    known = spellings(profile) if given else {}
    parsed: dict[str, OptionValue] = {}
    for key, value in given.items():
        if name := known.get(key.casefold()):
            parsed[name] = profile.options[name].parse(name, value)
        elif profile.open_options and not (profile.open_options == "warn" and _looks_like_a_typo(profile, key)):
            parsed[key] = _OPEN_OPTION.parse(
                key, "+".join(map(str, value)) if isinstance(value, list | tuple) else value
            )
        else:
            raise UsageError(_lacking(profile, key) or _unknown(profile, key))
    return parsed


def options_from_file(profile: Profile, path: Path) -> dict[str, OptionValue]:
    """Vendors' files also hold paths and settings that mean nothing here. Those get a warning; a typo is refused."""
    known = spellings(profile)
    found: dict[str, OptionValue] = {}
    ignored = []
    for key, value in read_options_file(path).items():
        option = profile.options.get(known.get(key.casefold(), ""))
        if option.name_only if option else _means_nothing(profile, key):
            ignored.append(key)
            continue
        try:
            ((name, parsed),) = parse_options(profile, {key: _vendor_value(option, value, path.parent)}).items()
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
        if found.setdefault(name, parsed) != parsed:
            raise UsageError(f"{path}: {name} is given twice, with different values. Keep one.")
    if ignored:
        _warn_once(f"{path}: not used by {profile.name}: {', '.join(ignored)}.")
    return found


def _vendor_value(option: Option | None, value: FileValue, folder: Path) -> FileValue:
    """Vendors write a list as one text, with commas, and a path from the file's own folder."""
    if option and option.type == "path" and isinstance(value, str):
        beside = folder / value.replace("\\", "/")
        # TI's scripts, unlike its model zoo, give paths from the folder in which they run.
        return str(beside.absolute()) if beside.exists() else value
    if option and option.type == "list":
        return [item.strip() for item in value.split(",")] if isinstance(value, str) else value
    return value if isinstance(value, str) else ",".join(value)


def _means_nothing(profile: Profile, key: str) -> bool:
    return not (profile.open_options or _lacking(profile, key) or _looks_like_a_typo(profile, key))


def _looks_like_a_typo(profile: Profile, key: str) -> bool:
    last_parts = [spelling.rpartition(":")[2] for spelling in spellings(profile)]
    return bool(difflib.get_close_matches(key.rpartition(":")[2].casefold(), last_parts, cutoff=_LIKENESS_OF_A_TYPO))


@functools.cache
def _warn_once(message: str) -> None:
    _LOG.warning("%s", message)


def _lacking(profile: Profile, key: str) -> str | None:
    having = [
        release
        for release in catalogue.releases(profile.name)
        if key.casefold() in spellings(catalogue.shipped_profile(profile.name, release))
    ]
    return f"version {profile.version} has no option {key!r}. It is in {', '.join(having)}." if having else None


def _unknown(profile: Profile, key: str) -> str:
    if key.casefold() in ARTEFACT_OPTIONS:
        return f"it takes no {key}=, since it cannot run a model that was compiled elsewhere."
    aliases = [alias for option in profile.options.values() for alias in (option.vendor, *option.aliases) if alias]
    # A prefix such as `advanced_options:` makes all the names that carry it look alike.
    alike = [name for name in (*profile.options, *aliases) if (":" in name) == (":" in key)]
    return f"unknown option {key!r}. {suggest(key, alike or profile.options)}"


def read_options_file(path: Path) -> dict[str, FileValue]:
    """From YAML or JSON, flat (`advanced_options:x`) or nested.

    The options that have a value, with nested keys joined by colons. Values stay text, as they were written.
    """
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
