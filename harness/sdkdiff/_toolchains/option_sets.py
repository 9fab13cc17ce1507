"""Sets of options, from a name, a profile, a case or an options file, checked against what a profile declares."""

import difflib
import fnmatch
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sdkdiff._cases import rockchip
from sdkdiff._cases.case import NOT_USED, OptionTables
from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.textfiles import read_yaml
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.options import ARTEFACT_OPTIONS, LIBRARY, Option, OptionValue, Typed, unescape
from sdkdiff._toolchains.profile import Profile
from sdkdiff._worker.job import python_value

_LOG = logging.getLogger(__name__)
_OPEN_OPTION = Option()
_LIKENESS_OF_A_TYPO = 0.88
_LIKENESS_OF_A_LONG_TYPO = 0.92
"""The names of passes and session keys share long beginnings and endings."""

# Where TI's scripts, its benchmark and edgeai-tidlrunner keep the options, among settings that are not the compiler's.
_SECTIONS = ("runtime_options", "compile_options", "delegate_options", "provider_options")
_NO_VALUE = ("", "~", "null", "none")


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
            one = profile.options[name].parse(name, value)
        elif member := _table_of(profile, key):
            name = member[0]
            one = profile.options[name].parse(name, {member[1]: unescape(value) if isinstance(value, Typed) else value})
        elif profile.open_options and not (profile.open_options == "warn" and _looks_like_a_typo(profile, key)):
            name = key
            one = _OPEN_OPTION.parse(key, "+".join(map(str, value)) if isinstance(value, list | tuple) else value)
        else:
            raise UsageError(_lacking(profile, key) or _unknown(profile, key))
        parsed = layered(profile, parsed, {name: one})
    return parsed


def layered(profile: Profile, *layers: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    """A later layer wins. In a table it replaces only its own keys, unless it is empty."""
    options: dict[str, OptionValue] = {}
    for name, value in (item for layer in layers for item in layer.items()):
        declared, earlier = profile.options.get(name), options.get(name)
        if declared and declared.type == "table" and value and isinstance(value, tuple) and isinstance(earlier, tuple):
            value = tuple({item.partition("=")[0].strip(): item for item in (*earlier, *value)}.values())
        options[name] = value
    return options


def options_of_case(profile: Profile, tables: OptionTables) -> dict[str, OptionValue]:
    """From `[options.NAME]`. A case may come from someone else, so it chooses no program and no library to load."""
    layers, known = [], spellings(profile) if tables else {}
    for name in filter(tables.__contains__, profile.known_as):
        try:
            given = dict(_flatten(profile, tables[name]))
            if name == profile.options_of and unused_in_case(profile, tables):
                given = {key: value for key, value in given.items() if key.casefold() in known}
            layers.append(options := parse_options(profile, given))
            for key, value in options.items():
                declared, items = profile.options.get(key), value if isinstance(value, tuple) else [str(value)]
                if (declared and declared.name_only) or any(map(LIBRARY.fullmatch, items)):
                    raise UsageError(f"{key} says what is run or loaded. Give it in the toolchain's name.")
        except UsageError as error:
            raise UsageError(f"the case's [options.{name}]: {error}") from error
    return layered(profile, *layers)


def options_from_file(profile: Profile, path: Path) -> tuple[dict[str, OptionValue], list[str]]:
    """With a note on the paths and settings in a vendor's file that mean nothing here. A typo is refused."""
    table, known = read_yaml(path), spellings(profile)
    if not isinstance(table, dict) or not table:
        raise UsageError(f"{path}: holds no options. Write one `name: value` a line, or a JSON object.")
    sections, ignored = _sections(profile, table)
    if profile.driver == "rknn" and rockchip.is_conversion_file(table):
        section, ignored = rockchip.options_in(table, path)
        sections = [section]
    found: dict[str, OptionValue] = {}
    for key, value in (item for section in sections for item in _flatten(profile, section)):
        option = profile.options.get(known.get(key.casefold(), ""))
        if option.name_only if option else _means_nothing(profile, key):
            ignored.append(key)
            continue
        is_nested = (option and option.type == "table") or _table_of(profile, key)
        try:
            written = _with_types(value) if is_nested else _vendor_value(key, option, value, path.parent)
            ((name, parsed),) = parse_options(profile, {key: written}).items()
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
        if not is_nested and found.get(name, parsed) != parsed:
            raise UsageError(f"{path}: {name} is given twice, with different values. Keep one.")
        found = layered(profile, found, {name: parsed})
    return found, _not_used(profile, ignored, str(path))


def unused_in_case(profile: Profile, tables: OptionTables) -> list[str]:
    """A note on what the real SDK's table has and its emulation lacks."""
    given, known = _flatten(profile, tables.get(profile.options_of, {})), spellings(profile) if tables else {}
    lacking = [key for key, _ in given if key.casefold() not in known]
    return _not_used(profile, lacking, f"[options.{profile.options_of}]")


def _not_used(profile: Profile, keys: Sequence[str], where: str) -> list[str]:
    """It is logged too, for the commands that write no report."""
    if not keys:
        return []
    _warn_once(note := f"{NOT_USED}{', '.join(keys)} in {where}. {profile.name} has no such option.")
    return [note]


def unknown_names(profile: Profile, options: Mapping[str, OptionValue]) -> Iterator[str]:
    """A note on each item that the SDK would pass over. An unlisted build may know more, so only typos count."""
    is_listed = profile.version in profile.releases and options.keys().isdisjoint(("python", "image"))
    for name, value in options.items():
        if not ((option := profile.options.get(name)) and option.known and isinstance(value, tuple)):
            continue
        known = (*option.known, *(profile.diagnosis.passes if option.type == "list" else ()))
        folded = {each.casefold(): each for each in known}
        for item in (key for item in value if (key := item.partition("=")[0].strip()) not in known):
            alike = difflib.get_close_matches(item.casefold(), folded, 1, _LIKENESS_OF_A_LONG_TYPO)
            if alike or (is_listed and not any(fnmatch.fnmatchcase(item, pattern) for pattern in known)):
                hint = f" Did you mean {folded[alike[0]]}?" if alike else ""
                yield f"{NOT_USED}{item} in {name}. {profile.name} ignores a name that it does not know.{hint}"


def _vendor_value(key: str, option: Option | None, value: object, folder: Path) -> str | list[str]:
    """Vendors write a list as one text, with commas, and a path from the file's own folder."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise UsageError(f"{key} must be one value or a plain list of values.")
    text = ",".join(str(item).strip() for item in items)
    if option and option.type == "path":
        beside = folder / text.replace("\\", "/")
        # TI's scripts, unlike its model zoo, give paths from the folder in which they run.
        return str(beside.absolute()) if beside.exists() else text
    if option and option.type == "list":
        return [str(item).strip() for item in (value if isinstance(value, list) else text.split(","))]
    return text


def _with_types(value: object) -> object:
    """A file's values are read as text, and an SDK wants the numbers within its lists and tables as numbers."""
    if isinstance(value, dict):
        return {key: _with_types(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_types, value))
    return python_value(value) if isinstance(value, str) else value


def _table_of(profile: Profile, key: str) -> tuple[str, str] | None:
    """The table that has a member of this name, and the member's own spelling."""
    members = ((name, member) for name, option in profile.options.items() for member in option.members)
    return next((found for found in members if found[1].casefold() == key.casefold()), None)


def _means_nothing(profile: Profile, key: str) -> bool:
    is_taken = profile.open_options or _table_of(profile, key)
    return not (is_taken or _lacking(profile, key) or _looks_like_a_typo(profile, key))


def _looks_like_a_typo(profile: Profile, key: str) -> bool:
    last_parts = [spelling.rpartition(":")[2] for spelling in spellings(profile)]
    last_parts += [member.casefold() for option in profile.options.values() for member in option.members]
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
    aliases += [member for option in profile.options.values() for member in option.members]
    # A prefix such as `advanced_options:` makes all the names that carry it look alike.
    alike = [name for name in (*profile.options, *aliases) if (":" in name) == (":" in key)]
    return f"unknown option {key!r}. {suggest(key, alike or profile.options)}"


def _sections(profile: Profile, table: Mapping[str, object]) -> tuple[list[Mapping[str, object]], list[str]]:
    """The tables of options, and the keys beside them that are none."""
    session = table.get("session")
    nested = (table, session, session.get("runtime_settings") if isinstance(session, dict) else None)
    levels = [level for level in nested if isinstance(level, dict)]
    found = [(name, inner) for level in levels for name in _SECTIONS if isinstance(inner := level.get(name), dict)]
    if not found:
        return [table], []
    known = spellings(profile)
    sections: list[Mapping[str, object]] = []
    for name, inner in found:
        # Where the toolchain has such a table too, it takes the keys that are not options by themselves.
        its_own = (key for key in inner if name in profile.options and key.casefold() not in known)
        members = {key: inner[key] for key in its_own if not LIBRARY.fullmatch(str(inner[key]))}
        sections += [{key: inner[key] for key in inner if key not in members}, {name: members} if members else {}]
    read, others = {id(each) for each in (*levels, *(inner for _, inner in found))}, []
    for level in levels:
        for key, value in _flatten(profile, {key: it for key, it in level.items() if id(it) not in read}):
            if key.casefold() in known or _table_of(profile, key):
                sections.append({key: value})
            else:
                others.append(key)
    return sections, others


def _flatten(profile: Profile, table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """The options that have a value, with nested keys joined by colons, as in TI's `advanced_options:x`."""
    for key, value in table.items():
        name = prefix + key.strip()
        option = profile.options.get(spellings(profile).get(name.casefold(), ""))
        if isinstance(value, dict) and not (option and option.type == "table") and not _table_of(profile, name):
            yield from _flatten(profile, value, f"{name}:")
        elif isinstance(value, dict | list) or str(value).strip().casefold() not in _NO_VALUE:
            yield name, value if isinstance(value, dict | list) else str(value).strip()
