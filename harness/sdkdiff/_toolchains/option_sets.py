"""Sets of options, from a name, a profile or an options file, checked against what a profile declares."""

import difflib
import functools
import logging
from collections.abc import Mapping
from pathlib import Path

from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.options import ARTEFACT_OPTIONS, Option, OptionValue
from sdkdiff._toolchains.options_file import FileValue, read_options_file
from sdkdiff._toolchains.profile import Profile

_LOG = logging.getLogger(__name__)
_OPEN_OPTION = Option()
_LIKENESS_OF_A_TYPO = 0.88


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
